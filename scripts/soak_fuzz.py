"""Runs each fuzzer of tests/fuzz/ for a long time, in a sandbox: some of them write files."""

import math
import re
import subprocess
from pathlib import Path

from checkout import REPOSITORY
from soak_rig import Rig, Tally

BUILD = REPOSITORY / "build-fuzz"
CORPUS = BUILD / "corpus"  # kept, so that each run goes on from the last
OPTIONS = ["-DCMAKE_C_COMPILER=clang", "-DHUTCH_SANITIZE=ON", "-DHUTCH_FUZZ=ON", "-DHUTCH_TESTS=ON"]
# The shell's `times` tells how much of the time the fuzzer had a CPU.
SCRIPT = '"$@" 2>&1; status=$?; times; exit $status'


def build_fuzzers() -> Path:
    """Returns the folder that they write to."""
    for command in (
        ["cmake", "-S", str(REPOSITORY), "-B", str(BUILD), *OPTIONS],
        ["cmake", "--build", str(BUILD), "--target", "fuzzers"],
    ):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    CORPUS.mkdir(exist_ok=True)
    return CORPUS


def run_fuzzer(rig: Rig, seeds: Path, seconds: int, seed: int) -> tuple[int, str]:
    """Returns its status and its log."""
    name = seeds.name
    (CORPUS / name).mkdir(exist_ok=True)
    sandbox = ["--level=full", "--image=host", "--memory=3g", f"--workdir={CORPUS}"]
    sandbox += ["-v", f"{REPOSITORY}:{REPOSITORY}:ro", "-v", f"{CORPUS}:{CORPUS}"]
    fuzzer = [BUILD / "fuzz" / f"fuzz_{name}", name, seeds, f"-artifact_prefix={name}-"]
    fuzzer += [f"-max_total_time={seconds}", f"-seed={seed}", "-timeout=300"]
    command = [rig.program, "run", *sandbox, "--", "bash", "-c", SCRIPT, "-", *fuzzer]
    env = {"HUTCH_HOME": str(rig.scratch / "fuzz-store")}
    ended = subprocess.run(list(map(str, command)), env=env, capture_output=True, check=False)
    return ended.returncode, (ended.stdout + ended.stderr).decode(errors="replace")


def fuzz(rig: Rig, tally: Tally, seeds: Path) -> bool:
    """Goes on until the fuzzer has had its seconds of a processor, so that a busy machine takes
    longer instead of fuzzing less. Returns whether it had them."""
    cpu, inputs, edges = 0.0, 0, 0
    while cpu < tally.count and tally.has_time():
        seconds = math.ceil(max(tally.count - cpu, tally.count / 5))
        status, log = run_fuzzer(rig, seeds, seconds, tally.random.randrange(1, 1 << 31))
        progress = re.findall(r"^#(\d+)\s.* cov: (\d+)", log, re.MULTILINE)
        if status != 0 or not progress:
            where = f"{seeds.name}, with the input in {CORPUS}"
            tally.fault(where, re.split(r"(?m)^#\d+\s.*\n", log)[-1])
            break
        inputs, edges = inputs + int(progress[-1][0]), int(progress[-1][1])
        times = re.findall(r"(\d+)m([\d.]+)s", log)[-2:]
        cpu += sum(60 * int(minutes) + float(rest) for minutes, rest in times)
    tally.done[f"inputs to {seeds.name}, in {cpu:.0f} s of CPU, reached {edges} edges"] = inputs
    return cpu >= tally.count


def soak_fuzz(rig: Rig, tally: Tally) -> None:
    folders = sorted((REPOSITORY / "tests/fuzz/seeds").iterdir())
    ended = [fuzz(rig, tally, seeds) for seeds in folders if tally.only.search(seeds.name)]
    tally.is_whole = all(ended)

"""Runs each fuzzer of tests/fuzz/ for a long time, in a sandbox: some of them write files."""

import re
import subprocess
from pathlib import Path

from soak_rig import Rig, Tally

REPOSITORY = Path(__file__).resolve().parents[1]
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


def fuzz(rig: Rig, tally: Tally, seeds: Path) -> None:
    name = seeds.name
    (CORPUS / name).mkdir(exist_ok=True)
    sandbox = ["--level=full", "--image=host", "--memory=3g", f"--workdir={CORPUS}"]
    sandbox += ["-v", f"{REPOSITORY}:{REPOSITORY}:ro", "-v", f"{CORPUS}:{CORPUS}"]
    fuzzer = [BUILD / "fuzz" / f"fuzz_{name}", name, seeds, f"-artifact_prefix={name}-"]
    fuzzer += [f"-max_total_time={tally.count}", f"-seed={tally.seed}", "-timeout=120"]
    command = [rig.program, "run", *sandbox, "--", "bash", "-c", SCRIPT, "-", *fuzzer]
    env = {"HUTCH_HOME": str(rig.scratch / "fuzz-store")}
    ended = subprocess.run(list(map(str, command)), env=env, capture_output=True, check=False)
    log = (ended.stdout + ended.stderr).decode(errors="replace")
    progress = re.findall(r"^#(\d+)\s.* cov: (\d+)", log, re.MULTILINE)
    if ended.returncode != 0:
        tally.fault(f"{name}, with the input in {CORPUS}", re.split(r"(?m)^#\d+\s.*\n", log)[-1])
    if progress:
        runs, edges = progress[-1]
        times = re.findall(r"(\d+)m([\d.]+)s", log)[-2:]
        cpu = sum(60 * int(minutes) + float(seconds) for minutes, seconds in times)
        tally.done[f"inputs to {name}, in {cpu:.0f} s of CPU, reached {edges} edges"] = int(runs)


def soak_fuzz(rig: Rig, tally: Tally) -> None:
    for seeds in sorted((REPOSITORY / "tests/fuzz/seeds").iterdir()):
        if not tally.has_time():
            return
        if tally.only.search(seeds.name):
            fuzz(rig, tally, seeds)
    tally.is_whole = True

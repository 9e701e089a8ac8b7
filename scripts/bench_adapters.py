"""The benchmark's part on other frameworks: SWE-ReX's commands, mini-swe-agent's batch run, and
rollouts on Ray. It needs root and their packages, so it is a program of its own:

    PYTHONPATH=python:tests "$(scripts/python-env adapters)/bin/python" scripts/bench_adapters.py
"""

import argparse
import asyncio
import collections
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import ray_cluster
import swe_tasks
from callers import cached_store, install_build
from checkout import BUILD
from swe_tasks import Task

import hutch

PARTS = ("swerex", "batch", "ray")
# A builtin, a builtin that can change the shell's state, a program, and two lines.
COMMANDS = {"echo hi": 100, "x=hi; echo $x": 100, "/bin/echo hi": None, "x=hi\necho $x": None}
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff"
BATCH_WORKERS = 4


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


async def bench_swerex(rounds: int) -> None:
    from swerex.runtime.abstract import AbstractRuntime, BashAction, CreateBashSessionRequest
    from swerex.runtime.local import LocalRuntime

    from hutch.adapters.swerex import HutchDeployment

    async def timed(runtime: AbstractRuntime, command: str) -> float:
        before = time.perf_counter()
        output = (await runtime.run_in_session(BashAction(command=command))).output
        require(output.strip() == "hi", f"{command!r} gave {output!r}")
        return time.perf_counter() - before

    deployment, peer = HutchDeployment(), LocalRuntime()
    await deployment.start()
    for runtime in (deployment.runtime, peer):
        await runtime.create_session(CreateBashSessionRequest(startup_timeout=30))
    for command, goal in COMMANDS.items():
        own, other = [], []
        for _ in range(rounds):
            other.append(await timed(peer, command))
            own += [await timed(deployment.runtime, command) for _ in range(10)]
        ours, theirs = statistics.median(own), statistics.median(other)
        verdict = f"goal {goal}x: {'met' if theirs / ours >= goal else 'MISSED'}" if goal else ""
        figures = f"{ours * 1e3:.2f} ms, its local runtime {theirs * 1e3:.0f} ms"
        print(f"SWE-ReX {command!r:<26} {figures:<36} {theirs / ours:5.0f}x     {verdict}".rstrip())
    await peer.close()
    await deployment.stop()


def run_batch(tasks: list[Task], folder: Path) -> dict[str, str]:
    """The patch that the agent submits for each task, when a scripted model gives it the fix."""
    from scripted_model import ScriptedModel, call, text_of  # type: ignore[import-not-found]

    def step(request: Any) -> Any:
        messages = request["messages"]
        [task] = [task for task in tasks if task["problem_statement"] in text_of(messages[1])]
        script = [swe_tasks.TEST, swe_tasks.apply_command(task["patch"]), swe_tasks.TEST, SUBMIT]
        return call("bash", command=script[sum(m["role"] == "tool" for m in messages)])

    (folder / "data").mkdir()
    (folder / "data/test.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))
    settings = {
        "HOME": str(folder),
        "HF_HUB_OFFLINE": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "MSWEA_COST_TRACKING": "ignore_errors",
        "OPENAI_API_KEY": "none",
    }
    with ray_cluster.offline(), ScriptedModel([step] * 4 * len(tasks)) as model:
        command = [sys.executable, "-m", "hutch.adapters.mini", "--subset", f"{folder}/data"]
        command += ["-o", f"{folder}/out", f"--workers={BATCH_WORKERS}", "-m", "openai/scripted"]
        command += ["--split=test", "-c", "swebench.yaml", "-c", "environment.sandbox.memory=512m"]
        command += ["-c", f"model.model_kwargs.api_base={model.url}"]
        subprocess.run(command, env=os.environ | settings, check=True, stdout=subprocess.DEVNULL)
    for task in tasks:
        name = task["instance_id"]
        trajectory = json.loads((folder / f"out/{name}/{name}.traj.json").read_text())
        codes = [m["extra"]["returncode"] for m in trajectory["messages"] if m["role"] == "tool"]
        require(codes == [1, 0, 0], f"{name}: {trajectory['messages'][2:]}")
    predictions = json.loads((folder / "out/preds.json").read_text())
    return {name: prediction["model_patch"] for name, prediction in predictions.items()}


def resolves(task: Task, patch: str) -> bool:
    with hutch.Sandbox(task["image_name"]) as box:
        return swe_tasks.attempt(box, patch)[0]


def bench_batch(tasks: list[Task], folder: Path) -> None:
    before = time.perf_counter()
    patches = run_batch(tasks, folder)
    seconds = time.perf_counter() - before
    right = sum(resolves(task, patches[task["instance_id"]]) for task in tasks)
    empty = sum(resolves(task, "") for task in tasks)
    print(
        f"mini-swe-agent, {len(tasks)} tasks in {seconds:.0f} s: "
        f"{right} pass with the submitted patch, and {empty} with an empty one"
    )
    require((right, empty) == (len(tasks), 0), "the verdicts are wrong")


def bench_rollouts(tasks: list[Task], count: int, victim: ray_cluster.Node, folder: Path) -> None:
    """Every tenth rollout has an empty patch. Each notes its start in a file, to show a repeat."""
    from hutch.ray import NodeLostError, Pool

    starts, finished = folder / "starts", threading.Event()
    starts.touch()

    def rollout(box: hutch.Sandbox, item: tuple[int, Task]) -> tuple[bool, str]:
        number, task = item
        with open(starts, "a") as file:
            file.write(f"{number} {os.environ['HUTCH_HOME']}\n")
        return swe_tasks.attempt(box, task["patch"] if number % 10 else "")

    def kill_midway() -> None:
        while not finished.wait(0.05):
            if starts.read_text().count("\n") >= count // 2:
                return victim.kill()

    killer = threading.Thread(target=kill_midway)
    killer.start()
    items = [(number, tasks[number % len(tasks)]) for number in range(count)]
    before = time.perf_counter()
    try:
        pool = Pool(cpus=1, memory="256m")
        results = pool.map(rollout, items, options=lambda item: {"image": item[1]["image_name"]})
    finally:
        finished.set()
        killer.join()
    seconds = time.perf_counter() - before

    lines = [line.split(maxsplit=1) for line in starts.read_text().splitlines()]
    stores = {int(number): store for number, store in lines}
    require(len(stores) == len(lines), "a rollout ran twice")
    tally: collections.Counter[str] = collections.Counter()
    for number, result in enumerate(results):
        if isinstance(result, NodeLostError):
            require(stores.get(number) in (None, str(victim.store)), f"{number}: {result}")
            tally["were reported lost"] += 1
        else:
            is_right = isinstance(result, tuple) and {*map(bool, result)} == {number % 10 != 0}
            require(is_right, f"{number}: {result!r}")
            tally["passed" if number % 10 else "failed with an empty patch"] += 1
    outcomes = ", ".join(f"{number} {what}" for what, number in tally.most_common())
    print(f"Ray, {count} rollouts in {seconds:.0f} s with a worker killed: {outcomes}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS), help="default: all")
    parser.add_argument("--build", type=Path, default=BUILD)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--tasks", type=int, default=50)
    parser.add_argument("--rollouts", type=int, default=2000)
    options = parser.parse_args()
    parts = set(options.parts or PARTS)
    if unknown := parts - set(PARTS):
        parser.error(f"there is no part '{unknown.pop()}'")
    if os.getuid() != 0:
        parser.error("run this as root: it makes a network namespace")

    with tempfile.TemporaryDirectory(prefix="hutch-bench-") as name:
        folder, cached = Path(name), cached_store("root", 0)
        folder.chmod(0o755)
        os.environ["HUTCH_PROGRAM"] = str(install_build(options.build, folder))
        ray_cluster.run_hutch(cached, "run", "--", "true")
        with ray_cluster.copy_of_store(cached, "debian") as store:
            os.environ.update(HUTCH_HOME=str(store), HUTCH_NO_PULL="1")
            if "swerex" in parts:
                asyncio.run(bench_swerex(options.rounds))
            tasks = swe_tasks.make_tasks(options.tasks) if parts - {"swerex"} else []
            if "batch" in parts:
                bench_batch(tasks, folder)
            if "ray" in parts:
                with ray_cluster.cluster() as workers:
                    bench_rollouts(tasks, options.rollouts, workers[1], folder)


if __name__ == "__main__":
    main()

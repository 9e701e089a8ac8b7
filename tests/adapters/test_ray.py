"""The pool, on a real cluster of a head and two workers."""

import json
import os
import signal
import sys
import threading

import pytest
import ray
import ray_cluster
import swe_tasks
from harness import wait_until

import hutch
from hutch.ray import NodeLostError, Pool

PATIENCE = 120


@pytest.fixture(scope="module")
def workers(as_root, tasks):
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with ray_cluster.cluster() as nodes:
        yield nodes


def sandboxes_on(node):
    return json.loads(ray_cluster.run_hutch(node.store, "ls", "--json"))


def node_of(box, item):
    return os.environ["HUTCH_HOME"]


class Gate:
    """Rollouts note their arrival in a folder of the host, and stay until the gate opens."""

    def __init__(self, folder):
        self.folder = folder
        self.volume = f"{folder}:/gate"

    @staticmethod
    def rollout(box, item):
        box.run(f"echo {item} $HUTCH_HOME >>/gate/arrivals").check()
        box.run("until [ -e /gate/open ]; do sleep 0.05; done").check()
        return item

    def arrivals(self):
        path = self.folder / "arrivals"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def map(self, count, held, meanwhile, **options):
        """Calls `meanwhile` once `held` rollouts have arrived, and then opens."""
        seen = []

        def watch():
            try:
                wait_until(lambda: len(self.arrivals()) >= held, PATIENCE)
                seen.append(meanwhile())
            finally:
                (self.folder / "open").touch()

        watcher = threading.Thread(target=watch)
        watcher.start()
        pool = Pool(volume=self.volume, env=["HUTCH_HOME"], **options)
        results = pool.map(self.rollout, range(count), progress=False)
        watcher.join()
        return results, *seen


def test_each_item_runs_on_its_own_image_and_results_keep_their_order(workers, tasks, capsys):
    items = [*tasks, tasks[0] | {"patch": ""}]
    results = Pool(memory="256m").map(
        swe_tasks.rollout, items, options=lambda task: {"image": task["image_name"]}
    )
    assert [passed for passed, _ in results] == [True, True, True, False]
    assert all(f"# Task {n}" in diff for n, (_, diff) in enumerate(results[:3]))
    assert "4/4" in capsys.readouterr().err
    assert [sandboxes_on(node) for node in workers] == [[], []]


def test_a_failed_call_gives_its_own_exception_and_the_rest_go_on(workers):
    def divide(box, item):
        return 1 / int(box.run(f"echo {item}").output)

    def image(item):
        return {"image": "absent"} if item == 4 else {}

    half, zero, absent = Pool().map(divide, [2, 0, 4], options=image, progress=False)
    assert half == 0.5
    assert type(zero) is ZeroDivisionError and "in divide" in str(zero.__cause__)
    assert isinstance(absent, hutch.HutchError) and "absent" in str(absent)
    assert Pool().map(divide, [], progress=False) == []


@pytest.mark.parametrize("options", [{"memory": "lots"}, {"memory": -1}, {"cpus": "two"}])
def test_a_bad_size_is_refused_before_anything_runs(workers, options):
    with pytest.raises(hutch.InvalidArgumentError, match=next(iter(options))):
        Pool().map(node_of, [1], options=lambda _: options)


def test_placement_reserves_what_the_limits_say(workers):
    needs = Pool(cpus="0.5", memory="1.5GiB").placement(image="absent")
    assert needs == {"num_cpus": 0.5, "memory": 3 << 29}
    assert Pool(memory="1g").placement(url="http://gateway.test") == {"num_cpus": 1}


@pytest.mark.parametrize(
    ("options", "each"), [({"cpus": 1}, 2), ({"cpus": 1, "memory": "600m"}, 1)]
)
def test_a_node_takes_only_as_many_as_fit(workers, tmp_path, options, each):
    def count():
        return [len(sandboxes_on(node)) for node in workers]

    results, counts = Gate(tmp_path).map(6, 2 * each, count, **options)
    assert (results, counts) == (list(range(6)), [each, each])


def test_a_sandbox_goes_to_the_node_that_holds_its_image(workers):
    for number, node in enumerate(workers):
        ray_cluster.run_hutch(node.store, "image", "tag", "debian", f"only-{number}")
    for number in (1, 0, 1):
        wait_until(lambda: ray.available_resources().get("CPU") == 4, PATIENCE)
        pool = Pool(f"docker.io/library/only-{number}:latest")
        assert pool.map(node_of, [0], progress=False) == [str(workers[number].store)]


def test_a_full_holder_does_not_keep_a_sandbox_from_another_node(workers):
    ray_cluster.run_hutch(workers[0].store, "image", "tag", "debian", "scarce")
    on_holder = {f"node:{workers[0].address}": 0.01}

    @ray.remote(num_cpus=ray_cluster.WORKER_CPUS, resources=on_holder)
    class Hog:
        def start(self):
            pass

    hog = Hog.remote()
    ray.get(hog.start.remote())
    [result] = Pool("scarce").map(node_of, [0], progress=False)
    ray.kill(hog)
    # The other node would pull it, if there were a registry.
    assert isinstance(result, hutch.HutchError) and "scarce" in str(result)


def test_ctrl_c_ends_the_sandboxes_and_starts_no_more(workers, tmp_path):
    gate = Gate(tmp_path)

    def interrupt():
        wait_until(lambda: len(gate.arrivals()) == 4, PATIENCE)
        os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        Pool(volume=gate.volume).map(gate.rollout, range(20), progress=False)
    signal.signal(signal.SIGINT, before)
    wait_until(lambda: not any(map(sandboxes_on, workers)), PATIENCE)
    wait_until(lambda: ray.available_resources().get("CPU") == 4, PATIENCE)
    assert len(gate.arrivals()) == 4


def test_an_actor_can_keep_a_sandbox(workers):
    @ray.remote
    class Episode:
        def __init__(self):
            self.box = hutch.Sandbox()

        def step(self, command):
            return self.box.run(command).output

    episode = Episode.options(**Pool(cpus=0.5).placement()).remote()
    assert ray.get([episode.step.remote(text) for text in ("x=7", "echo $x")]) == ["", "7\n"]
    ray.kill(episode)
    wait_until(lambda: not any(map(sandboxes_on, workers)), PATIENCE)


def test_a_lost_node_fails_only_its_own_sandboxes_and_nothing_runs_twice(workers, tmp_path):
    """This is the last test, since it leaves one worker."""
    gate, victim = Gate(tmp_path), workers[1]
    results, _ = gate.map(10, 4, victim.kill)
    arrivals = gate.arrivals()
    assert sorted(int(item) for item, _ in arrivals) == list(range(10))
    doomed = {int(item) for item, store in arrivals if store == str(victim.store)}
    assert len(doomed) == ray_cluster.WORKER_CPUS
    for item, result in enumerate(results):
        assert isinstance(result, NodeLostError) if item in doomed else result == item

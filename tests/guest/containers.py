"""hutch under the real Docker and podman. Run with: HUTCH_VM_SYSTEM=full scripts/test-vm"""

import json
import re
import shlex
from pathlib import Path

import pytest
from engines import (
    APPARMOR,
    DEPLOY,
    DOCKER_FLAGS,
    PODMAN_FLAGS,
    PODMAN_UNMASK,
    SECCOMP,
    UNMASK,
    UNPRIVILEGED,
    Engine,
    load_apparmor,
)

FULL = ["hutch", "run", "--image=host", "--level=full"]
NESTED = ["hutch", "run", "--image=host", "--policy=nested", "--"]


@pytest.fixture
def prefix(program):
    load_apparmor()
    return program.parents[1]


@pytest.fixture
def docker(prefix):
    return Engine("docker", prefix)


def start(inside, *options):
    """Starts the sandbox "box" in a container, and describes it."""
    inside("hutch", "start", "--name=box", *options)
    return json.loads(inside("hutch", "inspect", "box").stdout)


@pytest.mark.parametrize("flags", [[], UNPRIVILEGED], ids=["root", "unprivileged"])
def test_default_docker_gives_confined_and_refuses_what_needs_full(docker, flags):
    with docker.container(flags) as inside:
        assert start(inside)["level"] == "confined"
        write = "echo x >/tmp/outside"
        assert "Permission denied" in inside("hutch", "sh", "box", write, status=1).stdout
        inside("sh", "-c", write)
        for demand in ("--level=full", "--policy=ci"):
            refusal = inside("hutch", "run", "--image=host", demand, "--", "id", status=125)
            assert refusal.stdout == ""
            assert "seccomp" in refusal.stderr


def test_our_profiles_give_full_to_a_user_with_no_capability(docker):
    with docker.container(DOCKER_FLAGS) as inside:
        status = inside("cat", "/proc/self/status", "/proc/self/attr/current").stdout
        for line in ("CapBnd:\t0000000000000000", "Seccomp:\t2", "hutch-container (enforce)"):
            assert line in status
        assert start(inside, "--image=host")["level"] == "full"
        assert inside("hutch", "sh", "box", "echo x >/etc/mine; id -u").stdout == "0\n"
        inside("test", "-e", "/etc/mine", status=1)
        assert inside(*FULL, "--policy=ci", "-v", "/etc/apt:/work:overlay", "--", "id").stdout
        assert inside(*FULL, "--net=host", "--", "id", "-u").stdout == "0\n"
        assert inside(*NESTED, *NESTED, *FULL, "--", "echo", "deep").stdout == "deep\n"


def test_our_profiles_give_full_to_root_but_not_nested(docker):
    with docker.container([SECCOMP, APPARMOR, UNMASK]) as inside:
        sandbox = start(inside, "--image=host")
        assert (sandbox["level"], sandbox["enforced"]["users"]["ids"]) == ("full", "same-root")
        inside(*NESTED, "true", status=125)


def test_inner_numpy_job_is_killed_for_memory_and_the_outer_shell_lives(docker):
    # With no cgroup, a job that ends at once could end between two looks of the watchdog.
    job = "python3 -c 'import numpy, time; a = numpy.ones(24 << 20); time.sleep({})'"
    inner = "hutch run --image host --memory {} -- " + job
    with docker.container([*DOCKER_FLAGS, "--memory=2g"]) as inside:
        start(inside, "--image=host", "--policy=nested", "--memory=1g")
        inside("hutch", "sh", "box", "x=41; " + inner.format("500m", 0))
        killed = inside("hutch", "sh", "box", inner.format("100m", 600), status=137)
        assert "the --memory limit was hit" in killed.stdout
        assert inside("hutch", "sh", "box", "echo $((x + 1))").stdout == "42\n"


@pytest.mark.parametrize(
    ("user", "flags", "level"),
    [
        pytest.param(None, [], "confined", id="rootful-default"),
        pytest.param(None, [*PODMAN_FLAGS, APPARMOR], "full", id="rootful-ours"),
        pytest.param("ranged", [], "confined", id="rootless-default"),
        pytest.param("ranged", PODMAN_FLAGS, "full", id="rootless-ours"),
        pytest.param("ranged", [SECCOMP, PODMAN_UNMASK], "full", id="rootless-ours-as-root"),
    ],
)
def test_podman(prefix, user, flags, level):
    script = "hutch start --name box --image host && hutch sh box 'true' && hutch inspect box"
    output = Engine("podman", prefix, user).run(flags, "sh", "-c", script).stdout
    assert json.loads(output.removeprefix("box"))["level"] == level


def doctor(engine, flags, **options):
    report = json.loads(
        engine.run(flags, "hutch", "doctor", "--json", status=None, **options).stdout
    )
    blocked = {check["check"] for check in report["checks"] if check["status"] == "blocked"}
    return report["level"], blocked, shlex.split(report["outer_flags"] or "")


def test_doctors_flags_turn_default_docker_into_full(docker, prefix):
    level, blocked, advice = doctor(docker, UNPRIVILEGED)
    assert (level, blocked) == ("confined", {"seccomp", "apparmor", "proc"})
    installed = prefix / "share/hutch/deploy"
    assert doctor(docker, [*UNPRIVILEGED, *advice], cwd=installed) == ("full", set(), [])


@pytest.mark.parametrize(
    ("check", "missing", "fix"),
    [
        pytest.param("seccomp", SECCOMP, "seccomp=seccomp.json", id="seccomp"),
        pytest.param("apparmor", APPARMOR, "apparmor=hutch-container", id="apparmor"),
        pytest.param("proc", UNMASK, "systempaths=unconfined", id="proc"),
    ],
)
def test_each_flag_is_needed_and_doctor_names_the_one_that_is_missing(docker, check, missing, fix):
    flags = [flag for flag in DOCKER_FLAGS if flag != missing]
    assert doctor(docker, flags) == ("confined", {check}, ["--security-opt", fix])


# ---- The AppArmor profile. tests/test_deploy.py does the same for seccomp's ----

APPARMOR_TEXT = (DEPLOY / "apparmor").read_text()
ADDED_RULES = re.search(r"# Added for hutch.*\n((?:.+\n)+)", APPARMOR_TEXT)[1].splitlines()
# A bootstrap needs a mirror, so the one kind of mount that only it makes is made by hand.
WORK = [
    "sh",
    "-c",
    f"{shlex.join(FULL)} -v /etc:/mnt:ro -- true && unshare -rm mount --rbind /sys /mnt",
]


def test_each_added_apparmor_rule_is_needed(docker):
    # Before Linux 6.7, AppArmor does not see move_mount.
    sees_moves = Path("/sys/kernel/security/apparmor/features/mount/move_mount").exists()
    with docker.container(DOCKER_FLAGS) as inside:
        inside(*WORK)
        for rule in ADDED_RULES:
            if sees_moves or "move" not in rule:
                load_apparmor(APPARMOR_TEXT.replace(f"{rule}\n", ""))
                refusal = inside(*WORK, status=None)
                assert refusal.returncode in (32, 125), (rule, refusal)
                assert re.search("AppArmor|Permission denied|bind .sys failed", refusal.stderr)


def test_apparmor_stands_in_for_the_masks(docker):
    opens = {
        ">>": [
            "/proc/sys/kernel/core_pattern",
            "/proc/sysrq-trigger",
            "/proc/irq/default_smp_affinity",
        ],
        "<": ["/proc/timer_list", "/proc/keys", "/sys/firmware/memmap/0/start"],
    }
    paths = [f"{mode}{path}" for mode in opens for path in opens[mode]]
    script = "".join(f"(: {path}) 2>/dev/null && echo '{path}'; " for path in paths) + "true"
    unguarded = [SECCOMP, UNMASK, "--security-opt=apparmor=unconfined"]
    assert docker.run(unguarded, "sh", "-c", script).stdout.split() == paths
    assert docker.run([SECCOMP, UNMASK, APPARMOR], "sh", "-c", script).stdout == ""


# ---- The image ----


# Compiling under emulation would take longer than all the other tests, so the first stage gets a
# cmake that installs the build under test, and an apt-get that does nothing.
PREBUILT = r"""
FROM debian
COPY . /prebuilt
RUN printf '#!/bin/sh\n[ $1 != --install ] || cp -a /prebuilt $4\n' >/usr/bin/cmake \
    && chmod +x /usr/bin/cmake && ln -sf true /usr/bin/apt-get
"""


def test_dockerfile_builds_and_its_compose_file_runs(docker, prefix):
    docker("build", "--tag=prebuilt", "--file=-", prefix, input=PREBUILT)
    # The base has the packages already, as the guest has no mirror.
    compose = ["compose", f"--file={DEPLOY}/compose.yaml"]
    docker(*compose, "build", "--build-arg=BASE=debian", "--build-arg=BUILD_BASE=prebuilt")
    agent = [*compose, "run", "--rm", "-T", "agent"]
    assert docker(*agent, "id", "-u").stdout == "1000\n"
    result = docker(*agent, *NESTED, *FULL, "--", "id", "-u")
    assert result.stdout == "0\n"
    assert "flat copy" not in result.stderr
    assert "Level: confined" in docker("run", "--rm", "hutch", status=1).stdout

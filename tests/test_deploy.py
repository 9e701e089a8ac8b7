"""deploy/seccomp.json allows no more than Docker's own profile, but for calls that hutch needs."""

import json
import os
import re

import pytest
from checkout import REPOSITORY
from container_kit import USER, Container, docker_profile, for_runc

PROFILE = json.loads((REPOSITORY / "deploy/seccomp.json").read_text())
ADDED = [
    name
    for rule in PROFILE["syscalls"]
    if rule["comment"].startswith("Added for hutch")
    for name in rule["names"]
]
# A bootstrap takes too long, so chroot stands in for dpkg's call of it.
WORK = ["run", "--image=host", "--level=full", "-v", "/etc:/mnt:ro", "--", "chroot", "/", "true"]
# Docker allows these too, since the release that Debian 12 has.
LATER = (
    "cachestat fchmodat2 futex_requeue futex_wait futex_wake getxattrat listxattrat "
    "map_shadow_stack mseal name_to_handle_at pkey_alloc pkey_free pkey_mprotect process_vm_readv "
    "process_vm_writev removexattrat setxattrat uretprobe"
)
NEW_NAMESPACES = 0x7E020000


def allowed(profile):
    rules = [rule for rule in profile["syscalls"] if rule["action"] == "SCMP_ACT_ALLOW"]
    return {name for rule in rules for name in rule["names"]}


def without(name):
    rules = [rule for rule in PROFILE["syscalls"] if rule["names"] != [name]]
    if name == "clone":
        # Threads and children are no addition: only the flags for namespaces are.
        plain = {"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": NEW_NAMESPACES, "valueTwo": 0}
        rules.append({"names": ["clone"], "args": [plain], "action": "SCMP_ACT_ALLOW"})
    return PROFILE | {"syscalls": rules}


@pytest.fixture
def work_under(program):
    if os.getuid() != 0:
        pytest.skip("containers need the tests to run as root")
    container = Container(program, USER, restricted=True, profile=None, unmask=("/proc", "/sys"))

    def work(profile):
        container.config["linux"]["seccomp"] = profile
        container.boot()
        container("--version")
        return container(*WORK, status=None)

    yield work
    container.clean_up()


def test_the_profile_is_enough(work_under):
    assert work_under(PROFILE).returncode == 0


@pytest.mark.parametrize("name", ADDED)
def test_each_added_call_is_needed(work_under, name):
    result = work_under(without(name))
    assert result.returncode == 125
    assert re.search("Function not implemented|seccomp", result.stderr), result.stderr


def test_all_else_is_allowed_by_docker_too():
    assert allowed(PROFILE) - allowed(for_runc(docker_profile(), [])) - set(LATER.split()) == {
        *ADDED
    } - {"clone"}


def test_both_profiles_are_installed(program):
    for name in ("seccomp.json", "apparmor"):
        installed = program.parents[1] / "share/hutch/deploy" / name
        assert installed.read_text() == (REPOSITORY / "deploy" / name).read_text()

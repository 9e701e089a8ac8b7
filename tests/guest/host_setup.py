"""hutch setup, and limits in a systemd scope. These change the machine, so they run only in the
full system's guest: HUTCH_VM_SYSTEM=full scripts/test-vm tests/guest/host_setup.py"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from engines import as_user, run
from harness import wait_until

pytestmark = pytest.mark.skipif(
    not (os.environ.get("HUTCH_TEST_GUEST") == "v2" and Path("/run/systemd/system").exists()),
    reason="needs the guest with systemd",
)

RANGES = [Path("/etc/subuid"), Path("/etc/subgid")]
RECORDS = Path("/var/lib/hutch-setup")
LOADED = Path("/sys/kernel/security/apparmor/profiles")
HOLD = ["python3", "-c", "bytearray(200 << 20)"]
# This kernel lacks Ubuntu's switch, so setup is shown a file in its place.
RESTRICTED = [
    *("unshare", "--mount", "sh", "-c"),
    "mount -t tmpfs none /proc/sys/kernel && "
    'echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns && exec "$@"',
    "sh",
]


def as_service(user, *argv, properties=()):
    """As a CI runner is: no login, no session."""
    options = [f"--property={each}" for each in properties]
    return ["systemd-run", "--quiet", "--pipe", "--wait", f"--uid={user}", *options, *argv]


def checks(command):
    return {c["check"]: c for c in json.loads(run(*command, status=None).stdout)["checks"]}


def files_of_setup():
    folders = ["/etc/apparmor.d", "/etc/systemd/system", "/var/lib/systemd/linger"]
    names = {path for folder in folders for path in Path(folder).glob("**/*")}
    return names, [path.read_bytes() for path in RANGES], RECORDS.exists()


@pytest.fixture
def setup(program):
    """Runs setup for the user with no range, and checks that --undo leaves no trace."""
    before = files_of_setup()

    def call(*flags, under=(), **options):
        return run(*under, program, "setup", "--user", "single", *flags, **options)

    yield call
    call("--undo", "--yes")
    assert files_of_setup() == before


@pytest.fixture
def capable_parser():
    """AppArmor 3 lacks the rule userns, and this kernel ignores it; so the rest is loaded."""
    wrapper = Path("/usr/bin/apparmor_parser")
    if "version 3" in run("apparmor_parser", "--version").stdout:
        wrapper.write_text(
            '#!/bin/sh\ngrep -v -e userns, -e ^abi "$3" | /usr/sbin/apparmor_parser "$1" "$2"\n'
        )
        wrapper.chmod(0o755)
    yield wrapper if wrapper.exists() else "apparmor_parser"
    wrapper.unlink(missing_ok=True)


def test_a_user_in_a_session_gets_hard_limits_unasked(program):
    script = f"""
        {program} start --image host --name box --memory 64m --cpus 0.5 --pids 50 >/dev/null
        {program} inspect box; {program} exec box -- python3 -c '{HOLD[2]}'; echo " $?" >&2
        {program} exec box -- echo alive >&2; {program} rm -f box >/dev/null"""
    result = run(*as_user("ranged", "sh", "-c", script))
    enforced = json.dumps(json.loads(result.stdout)["enforced"])
    assert enforced.count("cgroup v2") == 4, enforced
    assert result.stderr.endswith(" 137\nalive\n")
    assert checks(as_user("ranged", program, "doctor", "--json"))["limits"]["status"] == "ok"
    wait_until(lambda: not list(Path("/sys/fs/cgroup").glob("**/hutch-*")))


def test_root_in_a_service_gets_hard_limits_unasked(program):
    result = run(program, "run", "--image", "host", "--memory", "64m", *HOLD, status=137)
    assert "watchdog" not in result.stderr
    wait_until(lambda: not list(Path("/sys/fs/cgroup").glob("**/hutch-*")))


def test_a_start_with_no_limit_does_not_ask_systemd(program):
    def calls(*limit):
        start = [program, "run", "--image", "host", *limit, "true"]
        return run(*as_user("ranged", "strace", "-e", "trace=connect", *start)).stderr

    assert "/bus" not in calls()
    assert "/bus" in calls("--pids", "50")


def test_a_scope_is_no_way_out_of_the_callers_own_limit(program):
    capped = ["systemd-run", "--quiet", "--user", "--scope", "--property=MemoryMax=100M"]
    capped.append("--property=MemorySwapMax=0")
    start = [program, "run", "--image", "host", "--memory", "1g", *HOLD]
    assert run(*as_user("ranged", *capped, *start), status=None).returncode in (137, 143, -9, -15)
    run(*as_user("ranged", *start))
    limits = checks(as_user("ranged", *capped, program, "doctor", "--json"))["limits"]
    assert "would escape" in limits["detail"]


def test_a_scope_is_no_way_out_of_a_services_address_filter(program):
    def notices(*properties):
        start = [program, "run", "--image", "host", "--memory", "64m", "true"]
        return run(*as_service("root", *start, properties=properties)).stderr

    assert notices() == ""
    assert "memory" in notices("IPAddressDeny=any")


def test_setup_changes_nothing_without_a_yes(setup):
    before = files_of_setup()
    assert "/etc/subuid" in setup("--dry-run").stdout
    setup(input="n\n", status=1)
    assert "--yes" in setup(input="", status=125).stderr
    assert files_of_setup() == before


def test_setup_gives_a_service_account_a_range_and_hard_limits(program, setup):
    doctor = as_service("single", program, "doctor", "--json")
    found = checks(doctor)
    assert all(" setup" in found[name]["fix"] for name in ("ids", "limits"))

    sudoers = Path("/etc/sudoers.d/single")
    sudoers.write_text(f"single ALL=(root) NOPASSWD: {program}\nDefaults !pam_session\n")
    run(*as_service("single", "sudo", program, "setup"), input="y\n")
    sudoers.unlink()
    wait_until(lambda: checks(doctor)["limits"]["status"] == "ok")
    start = as_service("single", program, "run", "--image", "host", "--memory", "64m")
    result = run(*start, "--user", "nobody", "cat", "/proc/self/uid_map")
    assert (result.stdout.split()[-1], result.stderr) == ("65535", "")
    run(*start, *HOLD, status=137)
    assert "nothing to add" in setup().stdout


def test_undo_keeps_what_others_added_since(setup):
    setup("--yes")
    before = [path.read_text() for path in RANGES]
    for path, text in zip(RANGES, before, strict=True):
        path.write_text(text + "later:900000:65536\n")
    setup("--undo", "--yes")
    for path, text in zip(RANGES, before, strict=True):
        original = re.sub(r"single:.*\n", "", text)
        assert original != text
        assert path.read_text() == original + "later:900000:65536\n"
        path.write_text(original)
    assert "nothing to undo" in setup("--undo").stdout


def test_setup_delegates_the_cpu_controller_where_systemd_does_not(program, request):
    older = Path("/etc/systemd/system/user@.service.d/00-before-252.conf")
    older.parent.mkdir()
    request.addfinalizer(lambda: shutil.rmtree(older.parent))
    older.write_text("[Service]\nDelegate=\nDelegate=pids memory\n")
    run("systemctl", "daemon-reload")
    run("systemctl", "restart", "user@1001.service")
    request.addfinalizer(lambda: run("systemctl", "stop", "user@1001.service"))
    doctor = as_service("single", program, "doctor", "--json")
    assert "no hard limit for --cpus:" in checks(doctor)["limits"]["detail"]

    request.getfixturevalue("setup")("--yes")
    run(*as_user("single", "systemctl", "--user", "daemon-reexec"))
    assert checks(doctor)["limits"]["status"] == "ok"
    start = ["env", "HUTCH_HOME=/home/single/new", program, "run", "--image", "host"]
    assert run(*as_user("single", *start, "--cpus", "0.5", "true")).stderr == ""


def test_the_profile_covers_init_commands_and_helpers(program, capable_parser, setup):
    setup("--yes", under=RESTRICTED)
    (label,) = re.findall(r"hutch-[0-9a-f]{8} \(unconfined\)", LOADED.read_text())
    assert "nothing to add" in setup(under=RESTRICTED).stdout
    labels = ["cat", "/proc/1/attr/current", "/proc/self/attr/current"]
    shown = run(*as_user("ranged", program, "run", "--image", "host", *labels)).stdout
    assert shown.splitlines() == [label] * 2

    fifo = "/home/ranged/fifo"
    script = f"""
        mkfifo {fifo}; {program} image import {fifo} none 2>/dev/null & exec 3>{fifo}
        cat /proc/$(pgrep -n hutch-image)/attr/current; exec 3>&-; wait; rm {fifo}"""
    assert run(*as_user("ranged", "sh", "-c", script)).stdout == label + "\n"
    setup("--undo", "--yes")
    assert label not in LOADED.read_text()


def test_undo_leaves_a_profile_that_was_edited(capable_parser, setup):
    setup("--yes", under=RESTRICTED)
    (profile,) = Path("/etc/apparmor.d").glob("hutch-????????")
    profile.write_text(profile.read_text() + "# Checked.\n")
    assert "was edited" in setup("--undo", "--yes").stderr
    run(capable_parser, "--skip-cache", "--remove", profile)
    profile.unlink()


def test_a_profile_that_does_not_load_is_taken_back(setup):
    broken = Path("/usr/bin/apparmor_parser")
    broken.symlink_to("false")
    before = files_of_setup()
    result = setup("--yes", under=RESTRICTED, status=125)
    broken.unlink()
    assert "nothing was changed" in result.stderr
    assert files_of_setup() == before

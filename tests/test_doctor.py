"""hutch doctor, and what hutch setup would do. tests/guest/host_setup.py runs setup itself."""

import json
import os
import shutil
import tempfile

import pytest
from container_kit import USER, Container, container  # noqa: F401

SECCOMP = "--security-opt seccomp=seccomp.json"
UNMASK = "--security-opt systempaths=unconfined"
# Plays Ubuntu's switch, in the mount namespace that runs this.
RESTRICT = (
    "mount -t tmpfs none /proc/sys/kernel && "
    "echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
)


class Report:
    def __init__(self, result):
        self.json = json.loads(result.stdout)
        self.level = self.json["level"]
        self.checks = {check["check"]: check for check in self.json["checks"]}
        self.blocked = [name for name, c in self.checks.items() if c["status"] == "blocked"]
        assert result.returncode == (0 if self.level == "full" else 1)
        assert all(self.checks[name]["fix"] for name in self.blocked)


def doctor(hutch, **options):
    return Report(hutch("doctor", "--json", status=None, **options))


def doctor_after(hutch, script):
    """In a user and mount namespace of its own, which the script has prepared."""
    command = ["unshare", "-Urm", "sh", "-c", f'{script} && exec "$0" doctor --json', hutch.program]
    return Report(hutch.host(*command, status=None))


def dry_run(hutch, *flags, subuid="", prepare="true", program=None, status=0, **options):
    """As root, with `subuid` in place of the machine's ranges."""
    ranges = hutch.folder({"ranges": subuid}) / "ranges"
    script = f'mount --bind "$0" /etc/subuid && mount --bind "$0" /etc/subgid && {prepare} && "$@"'
    setup = [program or hutch.program, "setup", "--dry-run", *flags]
    result = hutch.host(
        "unshare", "-m", "sh", "-c", script, ranges, *setup, status=status, **options
    )
    assert ranges.read_bytes() == subuid.encode()
    return result


def snapshot(folder):
    return {path: path.lstat().st_ctime_ns for path in [folder, *folder.rglob("*")]}


@pytest.fixture
def fresh(caller):
    return caller("single", debian=False).with_empty_store()


@pytest.fixture
def root(caller):
    return caller("root", debian=False)


@pytest.mark.parametrize(
    ("kind", "ids"), [("single", "one id"), ("range", "range"), ("root", "shifted")]
)
def test_doctor_foretells_a_start_and_changes_nothing(caller, kind, ids):
    hutch = caller(kind, debian=False).with_empty_store()
    before = snapshot(hutch.home.parent)
    report = doctor(hutch)
    assert (report.level, report.blocked) == ("full", [])
    assert report.checks["ids"]["detail"].startswith(ids)
    assert hutch("doctor").stdout.endswith("Level: full.\n")
    assert snapshot(hutch.home.parent) == before

    enforced = json.dumps(hutch.start("--image", "host", "--memory", "64m").info["enforced"])
    assert ("watchdog" in enforced) == ("--memory" in report.checks["limits"]["detail"])
    assert doctor(hutch).checks["ids"]["detail"].startswith(ids)


def test_a_store_made_before_the_range_is_pointed_out(caller):
    hutch = caller("range", debian=False).with_empty_store()
    hutch("ls", env={"HUTCH_IDS": "single"})
    report = doctor(hutch)
    assert report.checks["ids"]["fix"] == "set HUTCH_HOME to a new folder"


@pytest.mark.parametrize("files", [{"notes": ""}, {"store.json": "{"}])
def test_a_folder_that_no_start_would_take_is_a_blocker(fresh, files):
    env = {"HUTCH_HOME": str(fresh.folder(files))}
    report = doctor(fresh, env=env)
    assert (report.level, report.blocked) == (None, ["store"])
    fresh("run", "--image", "host", "true", env=env, status=125)


def test_a_store_that_cannot_be_made_is_a_blocker(fresh):
    report = doctor(fresh, env={"HUTCH_HOME": "/usr/no/such/store"})
    assert report.checks["store"]["detail"] == "cannot write to /usr: Permission denied"
    assert report.level is None


@pytest.mark.parametrize(
    ("mount", "flaw"), [("-t tmpfs -o noexec", "noexec"), ("-t ramfs", "no user attributes")]
)
def test_a_filesystem_that_suits_no_store_is_named(fresh, mount, flaw):
    store = doctor_after(fresh, f"mount {mount} none {fresh.home.parent}").checks["store"]
    assert store["status"] == "limited"
    assert flaw in store["detail"]


@pytest.mark.parametrize("kind", ["user", "net"])
def test_a_zero_quota_is_listed_with_a_masked_proc_behind_it(fresh, kind):
    quota = f"max_{kind}_namespaces"
    report = doctor_after(fresh, f"echo 0 >/proc/sys/user/{quota} && mount -B /dev/null /proc/stat")
    assert report.blocked == ["quota", "proc"]
    assert f"sysctl -w user.{quota}=" in report.checks["quota"]["fix"]
    assert doctor_after(fresh, "true").blocked == []


def test_a_zero_quota_of_an_outer_namespace_is_found_by_trying(fresh):
    script = 'echo 0 >/proc/sys/user/max_pid_namespaces && exec unshare -Ur "$0" doctor --json'
    assert doctor_after(fresh, script).blocked == ["quota"]


def test_a_chroot_is_named(fresh):
    top = fresh.folder()
    parts = " ".join(n for n in ("usr", "lib", "lib64", "proc", "tmp") if os.path.exists(f"/{n}"))
    script = (
        f"for part in {parts}; do mkdir {top}/$part && mount --rbind /$part {top}/$part; done && "
        f'exec chroot {top} "$0" doctor --json'
    )
    assert doctor_after(fresh, script).checks["trial"]["fix"] == "run hutch outside the chroot"


def test_a_default_container_gets_all_its_flags_at_once(container):  # noqa: F811
    docker = container()
    report = doctor(docker)
    assert (report.level, report.blocked) == ("confined", ["seccomp", "proc"])
    assert docker.start().info["level"] == "confined"
    refusal = docker("run", "--level", "full", "true", status=125).stderr
    assert refusal.endswith(f"{SECCOMP} {UNMASK}; see `hutch doctor`\n")
    assert report.json["outer_flags"] == f"{SECCOMP} {UNMASK}"
    assert "overlayfs" in report.checks["store"]["detail"]
    assert "--device /dev/net/tun" in report.checks["tun"]["fix"]
    text = docker("doctor", status=1).stdout
    assert f"    {SECCOMP} {UNMASK}\n" in text
    deploy = docker.program.parent.parent / "share/hutch/deploy"
    assert f" {deploy};" in text
    assert (deploy / "seccomp.json").exists()


@pytest.mark.parametrize(
    ("options", "blocked"),
    [
        ({"profile": "hutch"}, ["proc"]),
        ({"unmask": ("/proc", "/sys")}, ["seccomp"]),
        ({"profile": "hutch", "unmask": ("/proc", "/sys")}, []),
        ({"profile": "hutch", "unmask": ("/proc",)}, []),
        ({"profile": "hutch", "unmask": ("/proc", "/sys"), "uid": 0}, ["trial"]),
    ],
)
def test_doctor_and_a_start_agree_in_a_container(container, options, blocked):  # noqa: F811
    docker = container(**{"uid": USER, "restricted": True, "volume": True} | options)
    report = doctor(docker)
    assert report.blocked == blocked
    status = 0 if report.level == "full" else 125
    docker("run", "--level", "full", "--image", "host", "true", status=status)


@pytest.fixture
def filtered(program, container):  # noqa: F811
    """Starts a container that allows all but some calls."""
    docker = Container(program, uid=USER, profile=None, unmask=("/proc", "/sys"), volume=True)

    def boot(action, *calls):
        rule = {"names": calls, "action": action}
        docker.config["linux"]["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}
        docker.boot()
        return docker

    yield boot
    docker.clean_up()


@pytest.mark.parametrize("call", ["setns", "pivot_root"])
def test_a_filter_that_kills_is_survived_and_named(filtered, call):
    assert doctor(filtered("SCMP_ACT_KILL_PROCESS", call)).blocked == ["seccomp"]


def test_a_host_with_neither_mounts_nor_landlock_has_no_level(filtered):
    docker = filtered("SCMP_ACT_ERRNO", "mount", "landlock_create_ruleset")
    report = doctor(docker)
    assert (report.level, report.blocked) == (None, ["seccomp"])
    assert "no Landlock" in report.checks["confined"]["detail"]
    assert "hutch doctor" in docker("run", "--image", "host", "true", status=125).stderr


def test_inside_hutch_the_fix_is_the_nested_policy(fresh):
    prefix = fresh.program.parent.parent
    inside = ["run", "--image", "host", "-v", f"{prefix}:/outer:ro"]
    ask = ["/outer/bin/hutch", "doctor", "--json"]
    assert Report(fresh(*inside, *ask, status=None)).json["outer_flags"] == "--policy nested"
    assert (
        Report(fresh("run", "--image", "host", "--policy", "nested", "hutch", *ask[1:])).level
        == "full"
    )
    confined = fresh(
        "run",
        "--level",
        "confined",
        "-v",
        f"{prefix}:{prefix}:ro",
        fresh.program,
        *ask[1:],
        status=1,
    )
    assert Report(confined).json["outer_flags"] == "--policy nested"


def test_under_ubuntus_rule_doctor_prints_the_profile(container):  # noqa: F811
    """Files play the rule, and a zero quota plays its denial."""
    ubuntu = container(uid=USER, profile=None, unmask=("/proc", "/sys"), volume=True)
    ubuntu.path("/.dockerenv").unlink()
    script = (
        f"echo 0 >/proc/sys/user/max_user_namespaces && {RESTRICT} && "
        "mount -t tmpfs none /proc/$$/attr && mkdir /proc/$$/attr/apparmor && "
        "echo unconfined >/proc/$$/attr/apparmor/current && "
        'exec setpriv --bounding-set=-sys_admin "$0" doctor'
    )
    shown = ubuntu.host("unshare", "-Urm", "sh", "-c", script, ubuntu.program, status=1).stdout
    assert f"run sudo {ubuntu.program} setup\n" in shown
    assert f' "{ubuntu.program.parent.parent}/{{bin/hutch,libexec/hutch/*}}" ' in shown
    assert "Every user who can run this copy" in shown


def test_setup_needs_root_and_a_user_other_than_root(fresh, root):
    assert "run it with sudo" in fresh("setup", status=125).stderr
    assert "--user" in dry_run(root, status=125).stderr
    assert "no user 'nobody-else'" in dry_run(root, "--user", "nobody-else", status=125).stderr
    assert "no user '4294967296'" in dry_run(root, "--user", "4294967296", status=125).stderr
    assert "For hutch-single," in dry_run(root, env={"SUDO_UID": str(fresh.uid)}).stdout
    assert "For hutch-single," in fresh("setup", "--dry-run").stdout


@pytest.mark.parametrize(
    ("subuid", "first"),
    [
        ("", 100000),
        ("a:100000:65536\r\n\r\nb:170000:1", 231072),
        ("hutch-single:100000:1000\n", 165536),
        ("hutch-single:100000:65536\n", None),
    ],
)
def test_setup_offers_a_free_range_to_a_user_with_none(root, subuid, first):
    shown = dry_run(root, "--user", "hutch-single", subuid=subuid).stdout
    lines = [line.strip() for line in shown.splitlines() if line.endswith(":65536")]
    assert lines == ([f"hutch-single:{first}:65536"] * 2 if first else [])


def test_setup_says_what_a_profile_for_a_writable_path_grants(fresh, root):
    assert "AppArmor" not in dry_run(root, "--user", "hutch-single").stdout
    shown = dry_run(root, "--user", "hutch-single", prepare=RESTRICT).stdout
    assert f'"{root.program.parent.parent}/{{bin/hutch,libexec/hutch/*}}"' in shown
    assert "/tmp can be changed without root" in shown

    with tempfile.TemporaryDirectory(dir="/run") as prefix:
        os.mkdir(f"{prefix}/bin")
        copy = shutil.copy(root.program, f"{prefix}/bin")
        options = {"prepare": RESTRICT, "program": copy}
        assert "without root" not in dry_run(root, "--user", "hutch-single", **options).stdout
        os.chown(prefix, fresh.uid, -1)
        shown = dry_run(root, "--user", "hutch-single", **options).stdout
        assert f"{prefix} can be changed without root" in shown

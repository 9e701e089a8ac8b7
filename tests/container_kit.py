"""Real containers for the quick suite: runc, set up as `docker run` sets it up, but for AppArmor.

The root is an overlay around this machine's /usr. The seccomp profile is Docker's own, from
Debian's package of its source. There is no network. Import the fixture `container` to use them.
"""

import json
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
from checkout import CACHE, REPOSITORY
from harness import SLOWNESS, Box, Client, Hutch

PROFILE_PACKAGE = "golang-github-docker-docker-dev"
USER = 61003  # the id of a container's ordinary user

DOCKER_CAPABILITIES = (
    "CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP "
    "NET_BIND_SERVICE SYS_CHROOT KILL AUDIT_WRITE"
)
MASKED_PATHS = (
    "/proc/asound /proc/acpi /proc/kcore /proc/keys /proc/latency_stats /proc/timer_list "
    "/proc/timer_stats /proc/sched_debug /proc/scsi /sys/firmware /sys/devices/virtual/powercap"
)
READ_ONLY_PATHS = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger"
INERT = "nosuid,noexec,nodev"
SYSTEM_MOUNTS = (
    ("/proc", "proc", INERT),
    ("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=64m"),
    ("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
    ("/dev/shm", "tmpfs", f"{INERT},mode=1777,size=64m"),
    ("/dev/mqueue", "mqueue", INERT),
    ("/sys", "sysfs", f"{INERT},ro"),
    ("/sys/fs/cgroup", "cgroup", f"{INERT},ro"),
)


def docker_profile():
    """Docker's default seccomp profile. Its package is unpacked into the cache, not installed."""
    kept = CACHE / "docker-seccomp.json"
    if not kept.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            download = ["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download"]
            subprocess.run([*download, PROFILE_PACKAGE], cwd=work, check=True)
            subprocess.run(["dpkg-deb", "-x", next(Path(work).glob("*.deb")), work], check=True)
            next(Path(work).rglob("seccomp/default.json")).replace(kept)
    return json.loads(kept.read_text())


def for_runc(profile, capabilities):
    """Keeps the rules that apply to this machine and these capabilities, as Docker does."""
    machine = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]

    def applies(rule):
        needs, barred = rule.get("includes") or {}, rule.get("excludes") or {}
        return (
            machine in needs.get("arches", [machine])
            and machine not in barred.get("arches", [])
            and set(needs.get("caps", [])) <= set(capabilities)
            and not set(barred.get("caps", [])) & set(capabilities)
        )

    # Without these runc answers a call that is newer than the profile with EPERM, not ENOSYS.
    own = {"amd64": "SCMP_ARCH_X86_64", "arm64": "SCMP_ARCH_AARCH64"}[machine]
    kin = {each["architecture"]: each["subArchitectures"] for each in profile.get("archMap", [])}
    rules = list(filter(applies, profile["syscalls"]))
    return profile | {"architectures": [own, *kin.get(own, [])], "syscalls": rules}


def mount(target, kind, options, source=None):
    source = str(source or kind)
    return {"destination": target, "type": kind, "source": source, "options": options.split(",")}


def layers(folder, lower):
    """The options of an overlay that keeps its changes in `folder`."""
    for name in ("upper", "work"):
        (folder / name).mkdir(parents=True)
    return f"lowerdir={lower},upperdir={folder}/upper,workdir={folder}/work,volatile"


def make_image(image, uid):
    """All of the root but /usr. The ordinary user has a range of subordinate ids."""
    for name in ("etc", "root", "tmp", "var/tmp", "home/agent"):
        (image / name).mkdir(parents=True)
    for name in ("tmp", "var/tmp"):
        (image / name).chmod(0o1777)
    os.chown(image / "home/agent", uid, uid)
    for name in ("bin", "sbin", "lib", "lib64"):
        (image / name).symlink_to(f"usr/{name}")
    shutil.copy("/etc/ld.so.cache", image / "etc")
    shutil.copytree("/etc/alternatives", image / "etc/alternatives", symlinks=True)
    files = {
        "etc/passwd": f"root:x:0:0::/root:/bin/sh\nagent:x:{USER}:{USER}::/home/agent:/bin/sh\n",
        "etc/group": f"root:x:0:\nagent:x:{USER}:\n",
        "etc/subuid": "agent:710000000:65536\n",
        "etc/subgid": "agent:710000000:65536\n",
        ".dockerenv": "",
    }
    for name, text in files.items():
        (image / name).write_text(text)


class ContainedBox(Box):
    """Its socket is reached from outside the container."""

    def __init__(self, container, name):
        self.name = name
        self.info = container.json("inspect", name)
        Client.__init__(self, str(container.path(self.info["socket"])))


class Container(Hutch):
    """A caller whose every program runs in one container, as by `docker exec`.

    The defaults are Docker's. Each argument stands for flags of `docker run`:
      uid=USER                --user
      restricted=True         --cap-drop ALL --security-opt no-new-privileges
      profile="hutch"         --security-opt seccomp=deploy/seccomp.json; None for unconfined
      unmask=("/proc","/sys") --security-opt systempaths=unconfined; podman can unmask just one
      volume=True             -v for the store, which otherwise is on the root's overlay
      volume=OTHER.volume     the same, with the store of an earlier container
    """

    def __init__(self, program, uid=0, restricted=False, profile="docker", unmask=(), volume=False):
        super().__init__(program, "container", uid, "/home/agent/store")
        self.env.update(HOME="/home/agent")
        self.id = f"hutch-test-{uuid.uuid4().hex[:10]}"
        self.bundle = Path(tempfile.mkdtemp(prefix="hutch-container-"))
        self.bundle.chmod(0o755)
        self.runc = ["runc", "--root", str(self.bundle / "state")]
        self.shared = self.bundle / "shared"
        self.shared.mkdir()
        self.volume = self.folder() if volume is True else volume
        self.process = self.pid = None

        granted = [] if restricted else [f"CAP_{name}" for name in DOCKER_CAPABILITIES.split()]
        self.config = {
            "ociVersion": "1.0.2",
            "root": {"path": "root"},
            "hostname": "container",
            "process": self.describe_process(granted) | {"noNewPrivileges": restricted},
            "mounts": self.describe_mounts(),
            "linux": {
                "namespaces": [{"type": t} for t in ("pid", "network", "ipc", "uts", "mount")],
                "maskedPaths": [p for p in MASKED_PATHS.split() if not p.startswith(unmask)],
                "readonlyPaths": [p for p in READ_ONLY_PATHS.split() if not p.startswith(unmask)],
            },
        }
        if profile == "hutch":
            rules = json.loads((REPOSITORY / "deploy/seccomp.json").read_text())
            self.config["linux"]["seccomp"] = for_runc(rules, granted)
        elif profile:
            self.config["linux"]["seccomp"] = for_runc(docker_profile(), granted)

    def describe_process(self, granted):
        held = [] if self.uid else granted
        return {
            # It ends with its input, and so with the tests. Like most, it reaps no orphan.
            "args": ["sh", "-c", "echo ready; exec cat"],
            "cwd": "/",
            "env": [f"PATH={self.env['PATH']}"],
            "user": {"uid": self.uid, "gid": self.uid},
            "capabilities": {"bounding": granted, "permitted": held, "effective": held},
        }

    def describe_mounts(self):
        prefix = self.program.parent.parent
        mounts = [mount(*each) for each in SYSTEM_MOUNTS]
        mounts.append(mount("/usr", "overlay", layers(self.bundle / "usr", "/usr")))
        mounts.append(mount(str(prefix), "bind", "rbind,ro", prefix))
        for folder in filter(Path.exists, (self.shared, prefix.parent / "reports")):
            mounts.append(mount(str(folder), "bind", "rbind", folder))
        if self.volume:
            mounts.append(mount(str(self.home), "bind", "rbind,nosuid,nodev", self.volume))
        return mounts

    def runc_on(self, image, verb):
        """Writes the bundle, and returns the command to run in it."""
        (self.bundle / "root").mkdir()
        (self.bundle / "config.json").write_text(json.dumps(self.config))
        # The root is mounted in a namespace of runc's own, so no mount is ever beneath the bundle.
        script = 'mount -t overlay -o "$0" overlay root && exec "$@"'
        options = layers(self.bundle / "top", image)
        return ["unshare", "--mount", "sh", "-c", script, options, *self.runc, verb, self.id]

    def boot(self):
        make_image(self.bundle / "image", self.uid)
        self.process = subprocess.Popen(
            self.runc_on(self.bundle / "image", "run"),
            cwd=self.bundle,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.process.stdout.readline() == b"ready\n", "runc could not start the container"

    def path(self, inside):
        """Where the tests find a file of the container."""
        if not self.pid:
            self.pid = json.loads(subprocess.check_output([*self.runc, "state", self.id]))["pid"]
        return Path(f"/proc/{self.pid}/root{inside}")

    def spawn(self, argv, env=None, cwd="/", **options):
        variables = [f"--env={name}={value}" for name, value in (self.env | (env or {})).items()]
        command = [*self.runc, "exec", f"--cwd={cwd}", *variables, self.id, *argv]
        return Hutch(self.program, "root", os.getuid(), self.home).spawn(command, **options)

    def attach(self, name):
        self.clients.append(ContainedBox(self, name))
        return self.clients[-1]

    def folder(self, files=None):
        """It has the same path inside the container and outside."""
        made = super().folder(files)
        self.folders.remove(made)
        return made.rename(self.shared / made.name)

    def clean_up(self):
        for client in self.clients:
            client.close()
        if self.process:
            self.process.communicate(timeout=60 * SLOWNESS)
        # Python's own removal recurses, and a sandbox may have left a deep tree.
        subprocess.run(["rm", "-rf", "--one-file-system", self.bundle], check=True)


@pytest.fixture
def container(program):
    """Starts a Container, with the arguments of that class."""
    if os.getuid() != 0 or not shutil.which("runc"):
        pytest.skip("containers need runc, and the tests to run as root")
    made = []

    def make(**options):
        made.append(Container(program, **options))
        made[-1].boot()
        return made[-1]

    yield make
    for each in reversed(made):
        each.clean_up()

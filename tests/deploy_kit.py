"""Runs what deploy/ describes, with no Docker engine and no cluster.

hutch builds a Dockerfile, umoci unpacks the image, and runc runs it with the settings of a compose
service or a pod, but for AppArmor. slirp4netns is the network. This needs root, and tini.
"""

import contextlib
import hashlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from callers import cached_store
from container_kit import SYSTEM_MOUNTS, Container, mount
from harness import wait_until

NETWORK, HOST, NAME_SERVER, ADDRESS = "172.30.0.0/24", "172.30.0.2", "172.30.0.3", "172.30.0.100"
POD_IDS = 720000000  # where the ids of a pod in a user namespace start


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def conda_programs(name, *packages):
    """A folder with these packages' programs, which lasts between runs."""
    prefix = cached_store("envs", os.getuid()) / name
    if not (prefix / "bin").exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--channel=conda-forge"]
        subprocess.run([*create, "--prefix", prefix, *packages], check=True)
    return prefix / "bin"


class Images:
    """Builds in a store that lasts between runs, so that unchanged steps are not run again."""

    def __init__(self, program):
        self.program = program
        self.env = os.environ | {"HUTCH_HOME": str(cached_store("images", 0)), "HUTCH_NO_PULL": "1"}

    def image(self, *words, **options):
        return subprocess.run([self.program, "image", *words], env=self.env, check=True, **options)

    def build(self, name, context, dockerfile="Dockerfile", **arguments):
        flags = [f"--build-arg={key}={value}" for key, value in arguments.items()]
        self.image("build", "-t", name, "-f", Path(context, dockerfile), *flags, context)

    def unpack(self, name):
        """A bundle of the image: its `rootfs`, and a `config.json` with its process."""
        listed = json.loads(self.image("ls", "--json", stdout=subprocess.PIPE).stdout)
        [record] = [each for each in listed if each["name"] == name]
        version = hashlib.sha256(str(record["layers"]).encode()).hexdigest()[:12]
        folder = cached_store("bundles", 0) / name
        if not (folder / version).exists():
            # Overlays on it are mounted only in their containers' namespaces.
            shutil.rmtree(folder, ignore_errors=True)
            (folder / "layout").mkdir(parents=True)
            self.image("export", name, folder / "image.tar")
            untar = ["tar", "--warning=no-unknown-keyword", "-xf", "image.tar", "-C", "layout"]
            subprocess.run(untar, cwd=folder, check=True)
            [manifest] = json.loads((folder / "layout/index.json").read_text())["manifests"]
            image = f"--image=layout:{manifest['annotations']['org.opencontainers.image.ref.name']}"
            (folder / "new").mkdir()
            config = ["runtime-config", image, "--rootfs=new/rootfs", "new/config.json"]
            for words in (["unpack", image, "new/rootfs"], config):
                subprocess.run(["umoci", "raw", *words], cwd=folder, check=True)
            shutil.rmtree(folder / "layout")
            (folder / "image.tar").unlink()
            (folder / "new").rename(folder / version)
        return folder / version


@dataclass
class Settings:
    """What a service or a pod asks of the runtime. The defaults are those of `docker run`."""

    args: list = field(default_factory=list)
    env: dict = field(default_factory=dict)
    user: dict | None = None
    restricted: bool = False
    profile: str = "docker"
    unmask: tuple = ()
    tun: bool = False
    init: bool = False
    read_only: bool = False
    user_namespace: bool = False
    volumes: dict = field(default_factory=dict)
    ports: list = field(default_factory=list)


class Deployed(Container):
    """A container of an image. With `beside`, it shares that container's network."""

    def __init__(self, image, settings, beside=None):
        self.image, self.settings, self.beside = image, settings, beside
        self.image_process = json.loads((image / "config.json").read_text())["process"]
        self.user = settings.user or self.image_process["user"]
        self.network = None
        flags = (settings.restricted, settings.profile, settings.unmask)
        super().__init__(Path("hutch"), self.user["uid"], *flags)
        self.env = {}
        self.config["root"]["readonly"] = settings.read_only
        linux = self.config["linux"]
        if settings.tun:
            device = {"type": "c", "major": 10, "minor": 200}
            linux["devices"] = [device | {"path": "/dev/net/tun", "fileMode": 0o666}]
            linux["resources"] = {"devices": [device | {"allow": True, "access": "rwm"}]}
        if settings.user_namespace:
            linux["namespaces"].append({"type": "user"})
            ids = [{"containerID": 0, "hostID": POD_IDS, "size": 65536}]
            linux.update(uidMappings=ids, gidMappings=ids)
        if beside:
            [network] = [each for each in linux["namespaces"] if each["type"] == "network"]
            network["path"] = f"/proc/{beside.pid}/ns/net"

    def describe_process(self, granted):
        env = dict(each.split("=", 1) for each in self.image_process["env"]) | self.settings.env
        init = ["/dev/init", "--"] if self.settings.init else []
        return super().describe_process(granted) | {
            "args": init + (self.settings.args or self.image_process["args"]),
            "cwd": self.image_process["cwd"],
            "env": [f"{name}={value}" for name, value in env.items()],
            "user": self.user,
        }

    def describe_mounts(self):
        (self.bundle / "resolv.conf").write_text(f"nameserver {NAME_SERVER}\n")
        (self.bundle / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} container\n")
        binds = {f"/etc/{name}": self.bundle / name for name in ("resolv.conf", "hosts")}
        binds |= {"/dev/init": "/usr/bin/tini-static"} if self.settings.init else {}
        binds |= self.settings.volumes
        system = [mount(*each) for each in SYSTEM_MOUNTS]
        return system + [mount(target, "bind", "rbind", source) for target, source in binds.items()]

    def boot(self):
        create = self.runc_on(self.image / "rootfs", "create")
        if self.settings.user_namespace:
            self.shift_owners(self.bundle / "top/upper")
        with open(self.bundle / "log", "w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            assert subprocess.call(create, cwd=self.bundle, **streams) == 0, self.log()
        self.path("/")
        if not self.beside:
            self.connect()
        subprocess.run([*self.runc, "start", self.id], check=True)

    def shift_owners(self, upper):
        """A kubelet would map the image's ids. Only the home needs that."""
        home = upper / self.image_process["cwd"].lstrip("/")
        home.mkdir(parents=True)
        os.chown(home, POD_IDS + self.user["uid"], POD_IDS + self.user["gid"])

    def connect(self):
        """It reaches what this machine does, and this machine's loopback at HOST."""
        command = ["slirp4netns", "--configure", "--mtu=65520", f"--cidr={NETWORK}"]
        command += ["--exit-fd=0", f"--api-socket={self.bundle}/slirp", str(self.pid), "eth0"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.network = subprocess.Popen(command, stdin=subprocess.PIPE, **quiet)
        wait_until((self.bundle / "slirp").exists, 60)

    def url(self, port):
        """Where a published port is reached from outside. Only its number there is not as asked."""
        assert port in self.settings.ports, f"the port {port} is not published"
        rule = {"proto": "tcp", "host_addr": "127.0.0.1", "host_port": free_port()}
        request = {"execute": "add_hostfwd", "arguments": rule | {"guest_port": port}}
        with socket.socket(socket.AF_UNIX) as slirp:
            slirp.connect(str(self.bundle / "slirp"))
            slirp.sendall(json.dumps(request).encode())
            slirp.shutdown(socket.SHUT_WR)
            assert "return" in json.loads(slirp.recv(4096))
        return f"http://127.0.0.1:{rule['host_port']}"

    def log(self):
        return (self.bundle / "log").read_text(errors="replace")

    def is_running(self):
        state = json.loads(subprocess.check_output([*self.runc, "state", self.id]))
        return state["status"] == "running"

    def clean_up(self):
        """Kills it with no warning. Only its volumes are left."""
        if self.pid and self.is_running():
            # runc would not wait for the rest of its processes, and so leave its cgroups behind.
            process = os.pidfd_open(self.pid)
            signal.pidfd_send_signal(process, signal.SIGKILL)
            select.select([process], [], [])
            os.close(process)
        subprocess.run([*self.runc, "delete", "--force", self.id], check=True)
        if self.network:
            self.network.communicate()
        super().clean_up()


@contextlib.contextmanager
def deployed(image, settings, beside=None):
    container = Deployed(image, settings, beside)
    try:
        container.boot()
        yield container
    except BaseException:
        print(container.log()[-20000:])
        raise
    finally:
        container.clean_up()

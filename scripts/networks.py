"""A host and an internet for the tests and the benchmark: two network namespaces, joined by a veth
and to nothing else. Making them needs root."""

import contextlib
import ctypes
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

# From the blocks for documentation, which hutch takes for public.
HOST_V4, HOST_V6 = "203.0.113.1", "2001:db8::1"
SERVER_V4, SERVER_V6 = "203.0.113.2", "2001:db8::2"


class Machine:
    """A network and a mount namespace, and the servers that run in them."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.stack = stack
        holder = ["unshare", "--net", "--mount", "sh", "-c", "echo; exec cat"]
        process = subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.enter_context(process)
        stack.callback(process.kill)
        if not (process.stdout and process.stdout.readline()):
            raise OSError("cannot make a network namespace")
        self.pid = process.pid

    def command(self, *argv: object) -> list[str]:
        return ["nsenter", f"--target={self.pid}", "--net", "--mount", *map(str, argv)]

    def run(self, *argv: object, **options: Any) -> str:
        return str(subprocess.check_output(self.command(*argv), text=True, **options))

    def ip(self, *lines: str) -> None:
        self.run("ip", "-batch", "-", input="\n".join(lines) + "\n")

    def serve(self, *argv: object, **options: Any) -> "subprocess.Popen[bytes]":
        """Starts a server, which ends with the machine, or with this process."""
        command = self.command("setpriv", "--pdeathsig=KILL", *argv)
        process = self.stack.enter_context(subprocess.Popen(command, **options))
        self.stack.callback(process.kill)
        return process

    def enter(self) -> None:
        """Moves this process there for good."""
        for kind in ("net", "mnt"):
            with open(f"/proc/{self.pid}/ns/{kind}") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0) != 0:
                    raise OSError(ctypes.get_errno(), "cannot enter a namespace")

    def listens(self, ports: Sequence[int]) -> bool:
        sockets = self.run("ss", "-Hltun")
        return all(f":{port} " in sockets for port in ports)

    def give_tun(self, mode: str = "666") -> None:
        """Covers /dev/net, with a tun device of that mode."""
        self.run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/dev/net")
        self.run("mknod", "-m", mode, "/dev/net/tun", "c", "10", "200")

    def replace_file(self, path: str, source: Path) -> None:
        self.run("mount", "--bind", source, path)


@contextlib.contextmanager
def host_and_internet() -> Iterator[tuple[Machine, Machine]]:
    """The host's default routes lead to the internet, which has none."""
    with contextlib.ExitStack() as stack:
        host, internet = Machine(stack), Machine(stack)
        host.ip(f"link add eth0 type veth peer name eth0 netns {internet.pid}")
        for machine, v4, v6 in ((host, HOST_V4, HOST_V6), (internet, SERVER_V4, SERVER_V6)):
            machine.run("sh", "-c", "echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad")
            machine.ip(
                "link set lo up",
                "link set eth0 up",
                f"address add {v4}/24 dev eth0",
                f"address add {v6}/64 dev eth0 nodad",
            )
        host.ip(f"route add default via {SERVER_V4}", f"route add default via {SERVER_V6}")
        host.give_tun()
        yield host, internet


def nginx_command(folder: Path, servers: str) -> list[object]:
    """Writes a configuration with these `server` blocks, and returns the command that serves it."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folder.mkdir(exist_ok=True)
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; user root; pid {folder}/pid;
        events {{ worker_connections 8000; }}
        worker_rlimit_nofile 8192;
        http {{
            access_log off; sendfile on; client_max_body_size 0;
            {" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
            {servers}
        }}""")
    return ["nginx", "-e", folder / "errors", "-c", folder / "nginx.conf"]

"""Runs the hutch command line as one kind of caller, and speaks the protocol to its sandboxes."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

PASSED_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "ASAN_OPTIONS", "UBSAN_OPTIONS")
# Emulated machines set this to stretch every deadline.
SLOWNESS = float(os.environ.get("HUTCH_TEST_SLOWNESS", "1"))


def wait_until(condition, seconds=10):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + seconds * SLOWNESS
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


class Process(subprocess.Popen):
    def __exit__(self, failure, *rest):
        """A test that has failed must not wait for a process that would have ended later."""
        if failure:
            self.kill()
        super().__exit__(failure, *rest)


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]
        self.kind = error["data"]["kind"]


class Client:
    """One connection to a sandbox."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(120 * SLOWNESS)
        self.socket.connect(path)
        self.lines = self.socket.makefile("rb")
        self.last_id = 0
        self.replies = {}
        self.notifications = []

    def close(self):
        self.lines.close()
        self.socket.close()

    def send(self, method, pipes=(), **params):
        self.last_id += 1
        if pipes:
            params["fds"] = len(pipes)
        message = {"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}
        line = json.dumps(message).encode() + b"\n"
        sent = socket.send_fds(self.socket, [line], pipes) if pipes else 0
        if line[sent:]:
            self.socket.sendall(line[sent:])
        return self.last_id

    def read(self):
        line = self.lines.readline()
        assert line, "the supervisor closed the connection"
        return json.loads(line.decode("utf-8"))

    def result(self, request):
        while request not in self.replies:
            message = self.read()
            if "method" in message:
                self.notifications.append(message)
            else:
                self.replies[message["id"]] = message
        reply = self.replies.pop(request)
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    def call(self, method, **params):
        return self.result(self.send(method, **params))

    def run(self, command, **params):
        return self.call("shell.run", command=command, **params)

    def out(self, command, **params):
        """The output of a shell command that must succeed."""
        reply = self.run(command, **params)
        assert (reply["state"], reply["exit_code"]) == ("done", 0), reply
        return reply["output"]


class Box(Client):
    """A started sandbox, with a connection to it."""

    def __init__(self, hutch, name):
        self.name = name
        self.info = hutch.json("inspect", name)
        super().__init__(self.info["socket"])

    def init_pid(self):
        pid = self.info["supervisor_pid"]
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])


class Hutch:
    """The command line, for one caller and one store."""

    def __init__(self, program, kind, uid, home):
        self.program, self.kind, self.uid, self.home = program, kind, uid, Path(home)
        self.env = {name: os.environ[name] for name in PASSED_VARIABLES if name in os.environ}
        self.env.update(PATH="/usr/sbin:/usr/bin:/sbin:/bin", HUTCH_HOME=str(home), HOME="/")
        self.env["HUTCH_NO_PULL"] = "1"  # or a mistyped image would be sought on Docker Hub
        if kind == "single" and uid == os.getuid():
            self.env["HUTCH_IDS"] = "single"
        self.names, self.clients, self.folders, self.stores = [], [], [], []

    def spawn(self, argv, env=None, **options):
        """Starts any program as this caller."""
        if self.uid != os.getuid():
            options.update(user=self.uid, group=self.uid, extra_groups=[])
        options.setdefault("cwd", "/")
        options.setdefault("stdin", subprocess.DEVNULL)
        return Process([str(a) for a in argv], env=self.env | (env or {}), **options)

    def popen(self, *args, **options):
        return self.spawn([self.program, *args], **options)

    def host(self, *argv, status=0, input=None, text=True, timeout=120, **options):
        """Runs any program as this caller, and checks its status unless that is None."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        options.setdefault("stdout", subprocess.PIPE)
        with self.spawn(argv, stderr=subprocess.PIPE, text=text, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout * SLOWNESS)
            finally:
                process.kill()
        assert status in (None, process.returncode), (process.returncode, stdout, stderr)
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def __call__(self, *args, **options):
        return self.host(self.program, *args, **options)

    def json(self, *args):
        return json.loads(self(*args, "--json").stdout)

    def new_name(self):
        """A name for a sandbox, which is removed after the test."""
        self.names.append(f"test-{uuid.uuid4().hex[:10]}")
        return self.names[-1]

    def start(self, *options):
        name = self.new_name()
        self("start", "--name", name, *options)
        return self.attach(name)

    def attach(self, name):
        self.clients.append(Box(self, name))
        return self.clients[-1]

    def folder(self, files=None):
        """A new folder of this caller's, holding `files` (path to text or bytes)."""
        folder = Path(tempfile.mkdtemp(prefix="hutch-test-"))
        self.folders.append(folder)
        folder.chmod(0o755)
        for name, content in (files or {}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        for path in [folder, *folder.rglob("*")]:
            os.lchown(path, self.uid, self.uid if self.uid != os.getuid() else -1)
        return folder

    def with_empty_store(self):
        self.stores.append(Hutch(self.program, self.kind, self.uid, self.folder() / "store"))
        return self.stores[-1]

    def clean_up(self):
        for store in self.stores:
            store.clean_up()
        for client in self.clients:
            client.close()
        for name in self.names:
            self("rm", "-f", name, status=None)
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)

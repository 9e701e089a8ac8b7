"""An IPython kernel as a child process, and Jupyter's messages to and from it. Runs inside."""

import contextlib
import json
import os
import signal
import subprocess
import uuid
from pathlib import Path
from typing import Any

import zmq  # type: ignore[import-not-found, unused-ignore]

from ._worker import Call, Crash, Json, Output, describe_end

_MAX_TEXT = 1 << 20
_DELIMITER = b"<IDS|MSG>"
_CHANNELS = ("shell", "iopub", "stdin", "control", "hb")
_MAIN = """
import sys
sys.path.append(sys.argv[1])
import {package}._in_kernel as kernel
sys.path.remove(sys.argv[1])
kernel.main("connection.json", sys.argv[2])
"""


class Kernel:
    """Its sockets lie in the working directory, which only this user can enter."""

    def __init__(self, interpreter: str, part: str, env: dict[str, str]) -> None:
        ports = {f"{channel}_port": number for number, channel in enumerate(_CHANNELS, 1)}
        connection = {"transport": "ipc", "ip": "kernel", "key": "", **ports}
        Path("connection.json").write_text(json.dumps(connection))
        readable, writable = os.pipe()
        workers = str(Path(__file__).parent.parent)
        self.process = subprocess.Popen(
            [interpreter, "-u", "-c", _MAIN.format(package=__package__), workers, part],
            stdout=writable,
            stderr=writable,
            env=env | {"JPY_PARENT_PID": str(os.getpid())},
            preexec_fn=os.setpgrp,
        )
        os.close(writable)
        self.output = Output(readable, _MAX_TEXT)
        self._session = uuid.uuid4().hex
        self._shell = self._connect(zmq.DEALER, ports["shell_port"])
        self._iopub = self._connect(zmq.SUB, ports["iopub_port"])
        self._iopub.subscribe(b"")

    @staticmethod
    def _connect(kind: int, port: int) -> Any:
        channel = zmq.Context.instance().socket(kind)
        channel.reconnect_ivl = 10
        channel.connect(f"ipc://kernel-{port}")
        return channel

    def _check_alive(self) -> None:
        if (status := self.process.poll()) is not None:
            said = self.output.take()[-2000:]
            raise Crash(f"the kernel died: {describe_end(status)}\n{said}")

    def send(self, kind: str, content: Json) -> str:
        header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "session": self._session}
        parts = [header | {"username": "", "version": "5.3"}, {}, {}, content]
        self._shell.send_multipart([_DELIMITER, b"", *(json.dumps(p).encode() for p in parts)])
        return header["msg_id"]

    def execute(self, code: str, **more: object) -> str:
        content = {"code": code, "silent": False, "allow_stdin": False, "stop_on_error": False}
        return self.send("execute_request", content | more)

    def receive(self, request: str) -> tuple[str, Json]:
        """The type and content of a message about that request. The type is empty if none came."""
        channels = zmq.select([self._iopub, self._shell], [], [], 0.05)[0]
        if not channels:
            self._check_alive()
            return "", {}
        frames = channels[0].recv_multipart()
        header, parent, _, content = frames[frames.index(_DELIMITER) + 2 :][:4]
        if json.loads(parent).get("msg_id") != request:
            return "", {}
        return json.loads(header)["msg_type"], json.loads(content.decode(errors="replace"))

    def wait_until_ready(self, call: Call) -> None:
        """A subscriber misses what comes before it has joined, so this asks until it hears."""
        while not self._iopub.poll(20):
            self._check_alive()
            call.restart_clock()
            if call.is_abandoned():
                raise Crash("the caller left before the kernel had started")
            self.send("kernel_info_request", {})

    def signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

"""A file worker has no seccomp filter, so no command may take one over."""

import os
from pathlib import Path

from escape_kit import hutchs_processes
from harness import wait_until


def test_root_cannot_look_into_the_worker_of_another_user_with_a_single_id(caller):
    """That user has a user namespace of its own, in which the owner has every capability."""
    box = caller("single", debian=False).start("--image", "host", "-u", "1000")
    before = set(hutchs_processes(box.info))
    reader, writer = os.pipe()
    request = box.send("file.write", pipes=[reader], path="/tmp/waiting", length=1)
    (worker,) = wait_until(lambda: set(hutchs_processes(box.info)) - before)
    wait_until(lambda: Path(f"/proc/{worker}/uid_map").read_text().split()[:1] == ["1000"])
    pid = Path(f"/proc/{worker}/status").read_text().split("NSpid:")[1].split("\n")[0].split()[-1]

    def look(process):
        return box.call("exec", argv=["sh", "-c", f"exec 9</proc/{process}/mem"], user="0")

    assert look("$$")["exit_code"] == 0
    assert "denied" in look(pid)["stderr"]
    os.write(writer, b"x")
    os.close(reader)
    os.close(writer)
    box.result(request)

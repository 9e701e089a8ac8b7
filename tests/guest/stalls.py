"""A sandbox that keeps its supervisor waiting. This takes a processor for many seconds."""

from harness import wait_until

# Each read holds the file's position for 2 GB of zeros. Threads are added until that is too long.
KEEP_BUSY = """
import os, threading, time
os.ftruncate(0, 1 << 50)
room = [bytearray(2 << 20)] * 1000
def read():
    while True:
        os.readv(0, room)
while True:
    threading.Thread(target=read).start()
    time.sleep(0.5)
"""


def test_a_command_that_keeps_a_shells_file_busy_ends_its_sandbox(caller):
    hutch = caller("single", debian=False)
    box = hutch.start("--image=host")
    box.call("file.write", path="/busy.py", content=KEEP_BUSY)
    box.out("setsid -f python3 /busy.py <&53")
    wait_until(lambda: hutch("sh", box.name, "true", status=None).returncode != 0, 120)
    wait_until(lambda: hutch.json("inspect", box.name).get("stop_reason") == "init_died", 120)

"""Does acts for the escape tests, in a sandbox or outside. Run as a program, never imported.

Each line of input is an act, as Python code, with the names that it uses. Each line of output is
how that went: the act's value, the errno that stopped it, or the signal that killed it.
"""

# Acts use these modules too.
# ruff: noqa: F401

import _signal as signal
import _socket as socket
import ctypes
import errno
import fcntl
import mmap
import os
import resource
import sys
import termios
from _struct import pack

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long
call_number = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
# Later than libseccomp's table, and the same on every architecture.
NEW_CALLS = {"fchmodat2": 452, "setxattrat": 463, "removexattrat": 466, "file_setattr": 469}
HERE, EMPTY_PATH = -100, 0x1000
# The kernel ignores this bit of a 32-bit argument; a careless filter does not.
HIGH = 1 << 32
NO_ACCESS = 3  # a mode of open(2) that asks for neither reading nor writing, and allows ioctl
kept = []


def call(name, *arguments):
    """Makes exactly this system call, which libc's function of the same name may not."""
    number = NEW_CALLS.get(name) or call_number(name.encode())
    if number < 0:
        raise OSError(errno.ENOSYS, name)
    words = [os.fsencode(a) if isinstance(a, str) else a for a in arguments]
    words = [ctypes.c_long(w) if isinstance(w, int) else w for w in words]
    result = libc.syscall(ctypes.c_long(number), *words)
    if result == -1:
        raise OSError(ctypes.get_errno(), name)
    return result


def memory(content):
    kept.append(ctypes.create_string_buffer(content))
    return kept[-1]


def address_of(content):
    return ctypes.addressof(memory(content))


def read(path, offset=0):
    return os.pread(os.open(path, os.O_RDONLY), 65536, offset)


def write(path, content, flags=0):
    return os.write(os.open(path, os.O_WRONLY | flags), content)


def own_name():
    """A new path in a folder that every sandbox may write to."""
    return f"{os.environ['HOME']}/{os.urandom(8).hex()}"


def link_to(target):
    os.symlink(target, name := own_name())
    return name


def own_file():
    write(name := own_name(), b"", os.O_CREAT)
    return name


def race(swap, act, rounds=150):
    """Repeats `act` while another process calls swap(True) and swap(False) by turns.

    The last round follows swap(True), so that an unguarded act is sure to hit.
    """
    if (racer := os.fork()) == 0:
        try:
            while True:
                swap(True)
                swap(False)
        finally:
            os._exit(0)
    for _ in range(rounds):
        outcome(act)
    os.kill(racer, signal.SIGKILL)
    os.waitpid(racer, 0)
    swap(True)
    act()


def race_in_memory(harmless, harmful, act):
    """Gives `act` an address at which the two values take turns."""
    page = mmap.mmap(-1, 4096)

    def swap(harm):
        page[:512] = (harmful if harm else harmless).ljust(512, b"\0")

    race(swap, lambda: act(ctypes.addressof(ctypes.c_char.from_buffer(page))))


def race_by_link(harmless, harmful, act):
    """Gives `act` a link that leads to the two paths by turns."""
    link = link_to(harmless)
    race(lambda harm: os.rename(link_to(harmful if harm else harmless), link), lambda: act(link))


def outcome(act):
    try:
        return {"value": repr(act())}
    except OSError as error:
        return {"errno": error.errno}


def perform(code, names):
    """The value of the code's last line."""
    *statements, last = code.strip().splitlines()
    scope = globals() | names
    exec("\n".join(statements), scope)
    return eval(last, scope)


def in_child(code, names):
    """Whatever an act opens, enters or becomes ends with its process."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, repr(outcome(lambda: perform(code, names))).encode()[:60000])
        except BaseException as error:
            os.write(writer, repr({"mistake": repr(error)}).encode())
        os._exit(0)
    os.close(writer)
    status = os.waitpid(child, 0)[1]
    answer = os.read(reader, 65536).decode() if status == 0 else repr({"signal": status & 127})
    os.close(reader)
    return answer


for line in sys.stdin:
    print(in_child(*eval(line)), flush=True)

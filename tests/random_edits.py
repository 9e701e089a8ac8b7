"""Makes seeded random edits beneath the working directory: random_edits.py SEED COUNT."""

import os
import random
import shutil
import sys

NAMES = [b"a", b"b", b"a.c", b"dev", b"a b", b" ", b'q"', b"\\", b"\n", b"\xff", "é".encode(), b"-"]
LINES = [b"x", b"y ", b"", b"\t", b"-- a/x", b"++ b/x", b"@@ -1 +1 @@", b"\\ No", "€".encode()]

chance = random.Random(sys.argv[1])


def lines(count):
    end = chance.choice([b"\n", b"\n", b"\r\n", b"\r"])
    return b"".join(chance.choice(LINES) + end for _ in range(count))


def content():
    return chance.choice(
        [b"", lines(1), lines(60), lines(5) + b"no end", chance.randbytes(chance.randrange(3000))]
    )


def is_folder(path):
    return os.path.isdir(path) and not os.path.islink(path)


def remove(path):
    if is_folder(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def create(path):
    remove(path)
    kind = chance.choice(["file", "file", "file", "folder", "folder", "link"])
    if kind == "folder":
        os.mkdir(path)
        for name in chance.sample(NAMES, chance.randrange(3)):
            create(path + b"/" + name)
    elif kind == "link":
        # None is a loop: git cannot put a folder in the place of one, even with its own patch.
        os.symlink(chance.choice([b".", b"/no/where", b"to " + chance.choice(NAMES)]), path)
    else:
        with open(path, "wb") as file:
            file.write(content())


def modify(path):
    with open(path, "rb+") as file:
        data = file.read()
        start = chance.randint(0, len(data))
        file.seek(start)
        file.write(lines(chance.randrange(3)) + data[start + chance.randrange(20) :])
        file.truncate()


def edit():
    paths = sorted(top + b"/" + name for top, a, b in os.walk(b".") for name in a + b)
    files = [path for path in paths if os.path.isfile(path) and not os.path.islink(path)]
    fresh = chance.choice([b".", *filter(is_folder, paths)]) + b"/" + chance.choice(NAMES)
    action = chance.choice(["add"] * 4 + ["modify"] * 3 + ["replace", "remove", "mode", "move"])
    if action == "add" or not files:
        create(fresh)
    elif action == "modify":
        modify(chance.choice(files))
    elif action == "replace":
        create(chance.choice(paths))
    elif action == "remove":
        remove(chance.choice(paths))
    elif action == "mode":
        os.chmod(chance.choice(files), chance.choice([0o644, 0o755]))
    elif not is_folder(fresh):
        os.rename(chance.choice(files), fresh)


for _ in range(int(sys.argv[2])):
    edit()

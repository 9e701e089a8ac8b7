"""Images in layers, random and chosen, and the tree that umoci and hutch each make of one."""

import gzip
import hashlib
import json
import os
import platform
import random
import stat
import subprocess
import tarfile
from pathlib import Path

from tarballs import entry, folder, hard_link, pack, symlink, xattrs

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
INDEX = "application/vnd.oci.image.index.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
# hutch lays these over every image.
SYSTEM_FOLDERS = {"dev", "etc", "proc", "sys", "tmp"}
NET_RAW = "\x01\x00\x00\x02\x00\x20" + "\x00" * 14


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Image:
    """`layers` are tarballs. `changes` go into the config's top level."""

    def __init__(self, *layers, compress=lambda data: gzip.compress(data, 1, mtime=0), **changes):
        self.blobs = {}
        self.layers = [self.add(LAYER, compress(layer)) for layer in layers]
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
        config = {"architecture": ARCHITECTURE, "os": "linux", "config": {}, "rootfs": rootfs}
        self.config = self.add(CONFIG, config | changes)
        self.seal()

    def add(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.blobs[digest(data)] = data
        return {"mediaType": kind, "digest": digest(data), "size": len(data)}

    def seal(self):
        manifest = {"schemaVersion": 2, "config": self.config, "layers": self.layers}
        self.top = self.add(MANIFEST, manifest | {"mediaType": MANIFEST})
        return self

    def files(self):
        """Those of an OCI layout, in which the image is named "x"."""
        top = self.top | {"annotations": {"org.opencontainers.image.ref.name": "x"}}
        return {f"blobs/sha256/{name[7:]}": data for name, data in self.blobs.items()} | {
            "oci-layout": b'{"imageLayoutVersion":"1.0.0"}',
            "index.json": json.dumps({"schemaVersion": 2, "manifests": [top]}).encode(),
        }


def whiteout(path):
    above, _, name = path.rpartition("/")
    return entry(f"{above}/.wh.{name}")


def opaque(path):
    return entry(f"{path}/.wh..wh..opq")


def describe(root, owner=lambda number: number):
    """Everything under `root` but its times; of hard links, which names are one file."""
    tree, first_names = {}, {}

    def visit(path, name):
        status = path.lstat()
        facts = [stat.filemode(status.st_mode), owner(status.st_uid), owner(status.st_gid)]
        if stat.S_ISLNK(status.st_mode):
            facts.append(os.readlink(path))
        else:
            # A capability's header and tail say for which user namespace it counts.
            values = {key: os.getxattr(path, key) for key in os.listxattr(path)}
            if "security.capability" in values:
                values["security.capability"] = values["security.capability"][4:20]
            facts.append(values)
        if stat.S_ISREG(status.st_mode):
            facts.append(digest(path.read_bytes()))
        if stat.S_ISDIR(status.st_mode):
            for inner in sorted(os.listdir(path)):
                visit(path / inner, f"{name}/{inner}")
        else:
            facts.append(first_names.setdefault((status.st_dev, status.st_ino), name))
        tree[name] = facts

    for top in sorted(set(os.listdir(root)) - SYSTEM_FOLDERS):
        visit(Path(root, top), top)
    return tree


def tree_in_sandbox(hutch, image):
    """What a sandbox's own root shows, with the owners as it sees them. Needs the real root."""
    ids = json.loads((hutch.home / "store.json").read_text())["ids"]
    box = hutch.start("--image", image)
    tree = describe(
        f"/proc/{box.init_pid()}/root/",
        lambda number: 0 if number == ids["root_uid"] else number - ids["other_uids"] + 1,
    )
    hutch("rm", "-f", box.name)
    return tree


def tree_by_umoci(hutch, reference):
    """None if umoci refuses the image."""
    root = hutch.folder() / "root"
    command = ["umoci", "raw", "unpack", "--image", reference, root]
    if subprocess.run(command, capture_output=True, umask=0o022, check=False).returncode != 0:
        return None
    return describe(root, lambda number: 0 if hutch.kind == "single" else number)


class RandomLayers:
    """Few names, so that entries keep landing on what is there: files on folders, folders on links.

    It models the tree just enough to write no entry that cannot be unpacked at all.
    """

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.kinds = {}  # path: "folder", "file", "linked", "fifo", or a link's target
        self.own = set()  # the present layer's paths, with their folders

    def resolve(self, names):
        """The real path of a folder, or None if a file or a loop is in the way."""
        real, names = [], list(names)
        for _ in range(30):
            if not names:
                return tuple(real)
            name = names.pop(0)
            kind = self.kinds.get((*real, name), "folder")
            if name == "..":
                real = real[:-1]
            elif isinstance(kind, Path):
                real = [] if kind.is_absolute() else real
                names = [part for part in kind.parts if part != "/"] + names
            elif kind == "folder":
                real.append(name)
            else:
                break
        return None

    def drop(self, top, keep=()):
        doomed = [path for path in self.kinds if path[: len(top)] == top and path not in keep]
        for path in doomed:
            del self.kinds[path]

    def put(self, path, kind):
        if kind != "folder" or self.kinds.get(path) != "folder":
            self.drop(path)
        for depth in range(1, len(path) + 1):
            self.kinds[path[:depth]] = "folder"
            self.own.add(path[:depth])
        self.kinds[path] = kind

    def fields(self, modes):
        pick = self.chance.choice
        fields = {"mode": pick(modes), "uid": pick([0, 0, 7, 65534]), "gid": pick([0, 0, 33])}
        if self.chance.random() < 0.3:
            fields |= xattrs({f"user.{pick('xy')}": pick("12")})
        return fields

    def link(self, name, path):
        # An overlay cannot join a new name to two of a lower layer's.
        targets = [
            other
            for other, kind in sorted(self.kinds.items(), key=lambda pair: pair[0])
            if kind == "file" and other[: len(path)] != path
        ]
        if not targets:
            return None
        target = self.chance.choice(targets)
        self.put(path, "linked")
        self.kinds[target] = "linked"
        return hard_link(name, "/".join(target))

    def next_entry(self):
        pick = self.chance.choice
        names = [pick("abc") for _ in range(pick([1, 2, 2, 3, 3, 4]))]
        above = self.resolve(names[:-1])
        if above is None:
            return None
        name, path = "/".join(names), (*above, names[-1])
        match pick(["file"] * 5 + ["folder"] * 4 + ["symlink", "link", "fifo", "gone", "opaque"]):
            case "file":
                self.put(path, "file")
                content = self.chance.randbytes(pick([0, 5, 5000]))
                fields = self.fields([0o644, 0o600, 0o4755, 0o2711, 0])
                if self.chance.random() < 0.1:
                    fields |= xattrs({"security.capability": NET_RAW})
                return entry(name, content, **fields)
            case "folder":
                self.put(path, "folder")
                return folder(name, **self.fields([0o755, 0o700, 0o1777, 0o2775, 0o555]))
            case "symlink":
                self.put(path, Path(pick(["a", "../b", "/c", "/a/b", "../../../c", "b/../c"])))
                return symlink(name, self.kinds[path])
            case "fifo":
                self.put(path, "fifo")
                return entry(name, type=tarfile.FIFOTYPE)
            case "link":
                return self.link(name, path)
            case "gone":
                self.drop(path, keep=self.own)
                return whiteout(name)
            case _:
                self.drop(above, keep=self.own | {above})
                return opaque("/".join(names[:-1]))

    def layer(self):
        self.own = set()
        entries = [self.next_entry() for _ in range(self.chance.randint(0, 25))]
        return pack(*filter(None, entries))

    def image(self):
        return Image(*(self.layer() for _ in range(self.chance.randint(2, 7))))


def judge(hutch, image):
    """Checks that a sandbox sees what umoci unpacks, also after an export. Returns the tree."""
    layout = hutch.folder(image.files())
    expected = tree_by_umoci(hutch, f"{layout}:x")
    assert expected is not None, "umoci refuses the image"
    hutch("image", "import", layout, "judged")
    assert tree_in_sandbox(hutch, "judged") == expected

    again = hutch.folder()
    archive = hutch("image", "export", "judged", text=False).stdout
    subprocess.run(["tar", "-C", again, "-x"], input=archive, check=True)
    assert tree_by_umoci(hutch, f"{again}:docker.io/library/judged:latest") == expected
    return expected

"""Builds ten Dockerfiles with hutch and with buildah, and compares the trees and the configs.

It takes minutes and installs packages from the machine's mirror, so it is run by name, as root:
    PYTHONPATH=scripts python3 -m pytest tests/build_judge.py
"""

import fnmatch
import json
import os
import stat
from pathlib import Path

import pytest
from buildah import private_buildah
from dockerfiles import PROJECTS
from image_kit import digest

# What holds a time or is a log, and what each tool puts into every container.
UNCOMPARED = ("var/log/*", "var/cache/ldconfig/aux-cache", "*.pyc", "*/.git/index")
UNCOMPARED += ("etc/hostname", "etc/hosts", "etc/resolv.conf", "run/.containerenv")
UNCOMPARED += ("dev", "proc", "sys")
# buildah leaves the mount point of a bound file behind.
UNCOMPARED += ("tmp/requirements.txt",)
SETTINGS = ("Env", "User", "WorkingDir", "Entrypoint", "Cmd", "Labels", "ExposedPorts", "Volumes")
SETTINGS += ("StopSignal", "Healthcheck", "Shell")


@pytest.fixture(scope="module")
def buildah(stores, scratch):
    """It has hutch's default image."""
    stores.add_debian("range")
    hutch, archive = stores.open("range"), scratch / "debian.tar"
    with archive.open("wb") as output:
        hutch("image", "export", "debian", stdout=output, timeout=900)
    with private_buildah(scratch) as made:
        made("tag", made("pull", "-q", f"docker-archive:{archive}"), "localhost/debian")
        yield made
    hutch("image", "rm", "judged", status=None)
    hutch("image", "prune", timeout=900)


def paths_in(layers):
    return {
        os.path.relpath(Path(folder, name), layer)
        for layer in layers
        for folder, folders, files in os.walk(layer)
        for name in folders + files
    }


def describe(root, touched, owner=lambda number: number):
    """Both images lie on one base, so only what a layer of either has `touched` is looked into."""
    tree, first_names = {}, {}

    def visit(name):
        path = Path(root, name)
        status = path.lstat()
        facts = [stat.filemode(status.st_mode), owner(status.st_uid), owner(status.st_gid)]
        if not any(fnmatch.fnmatch(name, pattern) for pattern in UNCOMPARED):
            tree[name] = facts
        if name not in touched or name in ("dev", "proc", "sys"):
            return
        if stat.S_ISLNK(status.st_mode):
            facts.append(os.readlink(path))
            return
        facts.append({key: os.getxattr(path, key) for key in os.listxattr(path)})
        if stat.S_ISREG(status.st_mode):
            facts.append(digest(path.read_bytes()))
            facts.append(first_names.setdefault((status.st_dev, status.st_ino), name))
        for inner in sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else []:
            visit(f"{name}/{inner}")

    for top in sorted(os.listdir(root)):
        visit(top)
    return tree


@pytest.mark.parametrize("name", PROJECTS)
def test_the_image_is_buildahs(caller, buildah, name):
    hutch = caller("range")
    context = hutch.folder(PROJECTS[name])
    for script in context.rglob("*.sh"):
        script.chmod(0o755)
    earlier = buildah.layers() | set(hutch.home.glob("layers/*"))
    hutch("image", "build", "--no-cache", "-t", "judged", context, timeout=900)
    buildah.build("--identity-label=false", "-t", name, context)
    record = json.loads((hutch.home / "images/judged.json").read_text())
    layers = {hutch.home / "layers" / layer for layer in record["layers"]} | buildah.layers()
    touched = paths_in(layers - earlier)
    assert touched

    ids = json.loads((hutch.home / "store.json").read_text())["ids"]
    ours = describe(
        f"/proc/{hutch.start('--image', 'judged').init_pid()}/root",
        touched,
        lambda number: 0 if number == ids["root_uid"] else number - ids["other_uids"] + 1,
    )
    theirs = describe(buildah("mount", buildah("from", "--pull-never", name)), touched)
    differences = {
        path: (ours.get(path), theirs.get(path))
        for path in sorted(ours | theirs)
        if ours.get(path) != theirs.get(path)
        # A sandbox has one even if its image has none.
        and (path != "tmp" or path in theirs)
    }
    assert not differences, "\n".join(f"{path}: {both}" for path, both in differences.items())

    ours = record["config"]
    theirs = json.loads(buildah("inspect", "--type=image", name))["Docker"]["config"]
    for config in (ours, theirs):
        config["Env"].sort()
        config["WorkingDir"] = config.get("WorkingDir", "").rstrip("/")
    assert [ours.get(key) or None for key in SETTINGS] == [
        theirs.get(key) or None for key in SETTINGS
    ]

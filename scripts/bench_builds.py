"""The benchmark's part on builds and forks: a cached build beside buildah's, and a fork beside a
copy of the changes plus one start. Runs as root, in a mount namespace of its own."""

import json
import os
import random
import statistics
import tempfile
from pathlib import Path

from bench_images import Report, run, timed
from buildah import private_buildah

DOCKERFILE = """\
FROM base AS build
WORKDIR /src
COPY 0 0
RUN cat 0/* | sha256sum >sum
COPY . .
RUN tar -cf /app.tar .
FROM base
ENV MODE=production
RUN useradd app
COPY --from=build /app.tar /opt/
USER app
CMD ["ls", "/opt"]
"""
FILE_SIZE = 16 << 10
CONTEXT_FILES = 200
CHANGED_FILES = (10, 2000)
CHILDREN = 100


def make_tree(top: Path, count: int) -> Path:
    chance = random.Random(count)
    for number in range(count):
        path = top / str(number // 50) / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(chance.randbytes(FILE_SIZE))
    return top


def bench_cached_build(hutch: str, folder: Path, rounds: int, report: Report) -> None:
    context = make_tree(folder / "context", CONTEXT_FILES)
    (context / "Dockerfile").write_text(DOCKERFILE)
    with private_buildah(folder) as buildah:
        pulled = buildah("pull", "-q", f"docker-archive:{folder}/base.tar")
        buildah("tag", pulled, "localhost/base")
        commands = [[hutch, "image", "build", "--net=none"], [*buildah.builder, "--layers"]]
        times = [
            [timed(*command, "-t", "app", context)[0] for command in commands]
            for _ in range(1 + rounds)
        ]
    first, *cached = times
    ours, theirs = map(statistics.median, zip(*cached, strict=True))
    report("build, all cached", f"{ours * 1e3:.0f} ms, buildah {theirs:.2f} s", ours / theirs, 0.1)
    report("  uncached", f"{first[0]:.2f} s, buildah {first[1]:.2f} s", first[0] / first[1], None)


def time_fork(hutch: str, folder: Path, image: str, changes: Path) -> tuple[float, float]:
    """Neither side pays for writing out what the other left."""
    run("sync", "-f", folder)
    ours = timed(hutch, "fork", "parent", "--name", "child")[0]
    run(hutch, "rm", "-f", "child")
    run("sync", "-f", folder)
    theirs = timed("cp", "-a", changes, folder / "copy")[0]
    theirs += timed(hutch, "start", "--image", image, "--name", "child")[0]
    run(hutch, "rm", "-f", "child")
    run("rm", "-rf", "--one-file-system", folder / "copy")
    return ours, theirs


def bench_fork(hutch: str, folder: Path, rounds: int, report: Report) -> None:
    for count in CHANGED_FILES:
        changes = make_tree(folder / f"changes-{count}", count)
        for image, size in (("tiny", "2 MiB"), ("base", "Debian")):
            run(hutch, "start", "--image", image, "--name", "parent")
            run(hutch, "cp", changes, "parent:/changes")
            times = [time_fork(hutch, folder, image, changes) for _ in range(rounds)]
            run(hutch, "rm", "-f", "parent")
            ours, theirs = map(statistics.median, zip(*times, strict=True))
            figures = f"{ours * 1e3:.1f} ms, cp -a and start {theirs * 1e3:.1f} ms"
            report(f"fork, {count * FILE_SIZE >> 10} KiB on {size}", figures, ours / theirs, 1.5)


def bench_children(hutch: str, folder: Path, report: Report) -> None:
    def used() -> int:
        return int(run("du", "-sxB1", folder / "store").split()[0])

    count = max(CHANGED_FILES)
    run(hutch, "start", "--image", "base", "--name", "parent")
    run(hutch, "cp", folder / f"changes-{count}", "parent:/changes")
    before = used()
    seconds = timed(hutch, "fork", "parent", "--count", CHILDREN)[0]
    added, changed = used() - before, count * FILE_SIZE
    each = (added - changed) / CHILDREN / 1024
    figures = f"{seconds:.2f} s; one copy and {each:.0f} KiB each"
    report(f"disk for {CHILDREN} children", figures, added / changed, None)


def bench_builds(hutch: str, rounds: int, report: Report) -> None:
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    # Beside the store, which is on a real disk.
    folder = Path(tempfile.mkdtemp(prefix="bench-", dir=Path(os.environ["HUTCH_HOME"]).parent))
    run(hutch, "image", "export", "debian", folder / "base.tar")
    os.environ.update(HUTCH_HOME=str(folder / "store"), TMPDIR=str(folder))
    try:
        run("tar", "-C", "/", "-chf", folder / "tiny.tar", "bin/busybox")
        for name in ("tiny", "base"):
            run(hutch, "image", "import", folder / f"{name}.tar", name)
        bench_cached_build(hutch, folder, max(1, rounds // 40), report)
        bench_fork(hutch, folder, max(1, rounds // 30), report)
        bench_children(hutch, folder, report)
    finally:
        if names := [box["name"] for box in json.loads(run(hutch, "ls", "--json"))]:
            run(hutch, "rm", "-f", *names)
        run("rm", "-rf", "--one-file-system", folder)

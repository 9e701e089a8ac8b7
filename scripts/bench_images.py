"""The benchmark's part on images: a pull beside podman's, and the start against the image's size.

Runs as root, in a mount namespace of its own. The registry is Debian's, on loopback.
"""

import contextlib
import ctypes
import json
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from callers import CLONE_NEWNS

PEERS = ("docker-registry", "podman", "skopeo", "umoci")
# Layers of the machine's own files, as a compiler's image has them on top of Debian.
MORE_LAYERS = ("usr/include", "usr/lib/gcc", "usr/lib/python3")
# podman writes here whatever it is told.
COVERED = ("/run", "/dev/shm", "/var/lib/containers")

Report = Callable[[str, str, float, float | None], None]


def run(*argv: object, home: Path | None = None) -> bytes:
    environment = os.environ | {"HUTCH_HOME": str(home)} if home else None
    done = subprocess.run(list(map(str, argv)), env=environment, capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(f"bench: {argv[0]} failed: {done.stderr.decode()}")
    return done.stdout


def timed(*argv: object, home: Path | None = None) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""

    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    clock_before, cpu_before = time.perf_counter(), cpu()
    run(*argv, home=home)
    return time.perf_counter() - clock_before, cpu() - cpu_before


@contextlib.contextmanager
def registry(folder: Path) -> Iterator[str]:
    storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
    settings = {"version": 0.1, "storage": storage, "http": {"addr": "127.0.0.1:0"}}
    (folder / "registry.yml").write_text(json.dumps(settings))
    log = folder / "registry.log"
    command = ["docker-registry", "serve", str(folder / "registry.yml")]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while not (found := re.search(r"listening on ([\d.:]+)", log.read_text())):
                if server.poll() is not None:
                    sys.exit(f"bench: the registry ended: {log.read_text()}")
                time.sleep(0.05)
            yield found[1]
        finally:
            server.kill()


def publish(hutch: str, folder: Path, host: str) -> None:
    """Puts the default image there as "debian", and with more layers as "tools"."""
    skopeo = ("skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false")
    layout = f"{folder}/layout:x"
    run(hutch, "image", "export", "debian", folder / "debian.tar")
    run(*skopeo, f"docker-archive:{folder}/debian.tar", f"oci:{layout}")
    run(*skopeo, f"oci:{layout}", f"docker://{host}/debian")
    for path in MORE_LAYERS:
        run("tar", "-C", "/", "-cf", folder / "layer.tar", "--no-recursion", "usr", "usr/lib",
            "--recursion", path)  # fmt: skip
        run("umoci", "raw", "add-layer", "--image", layout, folder / "layer.tar")
    run(*skopeo, f"oci:{layout}", f"docker://{host}/tools")


def bench_pull(hutch: str, folder: Path, name: str, rounds: int, report: Report) -> None:
    """hutch waits for the disk before it records an image, and podman does not."""
    ours, theirs, flushes = [], [], []
    for turn in range(rounds):
        home, root = folder / f"hutch-{turn}", folder / f"podman-{turn}"
        run(hutch, "image", "ls", home=home)
        run("sync", "-f", folder)
        ours.append(timed(hutch, "image", "pull", name, home=home))
        podman = ["podman", f"--root={root}", "--runroot=/run/bench", "--storage-driver=overlay"]
        podman += ["--cgroup-manager=cgroupfs", "--events-backend=none"]
        run(*podman, "images")
        theirs.append(timed(*podman, "pull", "-q", "--tls-verify=false", name))
        flushes.append(timed("sync", "-f", folder)[0])
    size = json.loads(run(hutch, "image", "ls", "--json", home=home))[0]["size"]
    for turn in range(rounds):
        remove(folder / f"hutch-{turn}", folder / f"podman-{turn}")

    (clock, cpu), (peer_clock, peer_cpu) = (
        map(statistics.median, zip(*times, strict=True)) for times in (ours, theirs)
    )
    flushed = peer_clock + statistics.median(flushes)
    what = f"pull {name.rpartition('/')[2]}, {size >> 20} MiB"
    report(what, f"{clock:.2f} s, podman {peer_clock:.2f} s", clock / peer_clock, 0.5)
    report("  with podman's on the disk too", f"podman {flushed:.2f} s", clock / flushed, None)
    report("  CPU time", f"{cpu:.2f} s, podman {peer_cpu:.2f} s", cpu / peer_cpu, None)


def remove(*folders: Path) -> None:
    for folder in folders:
        if os.path.ismount(folder / "overlay"):
            run("umount", folder / "overlay")
        run("rm", "-rf", "--one-file-system", folder)


def bench_start(hutch: str, folder: Path, host: str, rounds: int, report: Report) -> None:
    home = folder / "starts"
    needs = re.findall(r"/(\S+) \(", run("ldd", "/bin/true").decode())
    run("tar", "-C", "/", "-chf", folder / "tiny.tar", "bin/true", *needs)
    run(hutch, "image", "import", folder / "tiny.tar", "tiny", home=home)
    for name in ("debian", "tools"):
        run(hutch, "image", "pull", f"{host}/{name}", home=home)
    images = json.loads(run(hutch, "image", "ls", "--json", home=home))[:-1]
    images.sort(key=lambda image: image["size"])
    times: dict[str, list[float]] = {image["name"]: [] for image in images}
    for _ in range(rounds):
        for name, own in times.items():
            time.sleep(0.02)
            own.append(timed(hutch, "run", "--image", name, "--", "/bin/true", home=home)[0])
    least = statistics.median(times["tiny"])
    for image in images[1:]:
        median = statistics.median(times[image["name"]])
        what = f"start, {image['size'] >> 20} MiB, layers: {len(image['layers'])}"
        figures = f"{median * 1e3:.2f} ms, {images[0]['size'] >> 20} MiB {least * 1e3:.2f} ms"
        report(what, figures, median / least, 1.1)


def bench_images(hutch: str, rounds: int, report: Report) -> None:
    if missing := [peer for peer in PEERS if not shutil.which(peer)]:
        sys.exit(f"bench: install {' '.join(missing)}")
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    unshare_mounts()
    for path in filter(os.path.isdir, COVERED):
        run("mount", "-t", "tmpfs", "none", path)
    # Beside the store, which is on a real disk.
    folder = Path(tempfile.mkdtemp(prefix="bench-", dir=Path(os.environ["HUTCH_HOME"]).parent))
    os.environ["TMPDIR"] = str(folder)
    try:
        with registry(folder) as host:
            publish(hutch, folder, host)
            for name in ("debian", "tools"):
                bench_pull(hutch, folder, f"{host}/{name}", max(1, rounds // 64), report)
            bench_start(hutch, folder, host, rounds, report)
    finally:
        remove(*folder.glob("podman-*"), folder)


def unshare_mounts() -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        sys.exit("bench: the part on images needs root")
    run("mount", "--make-rprivate", "/")

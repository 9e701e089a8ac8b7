"""--gpus, against stand-ins: /dev/zero under the names of NVIDIA's devices, and text files under
those of its driver. No test has a real card."""

import os
import subprocess

import pytest

HOST = """
set -e
mount -t tmpfs -o mode=755 none /usr/local
mkdir -p /usr/local/dev /usr/local/nvidia/lib64 /usr/local/nvidia/bin
cd /usr/local/dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty .
for name in nvidiactl nvidia-uvm nvidia0 nvidia2 nvidia10; do cp -a zero $name; done
mount --bind . /dev
cd /usr/local/nvidia
echo driver >lib64/libcuda.so.550.1
ln -s libcuda.so.550.1 lib64/libcuda.so.1
echo other >lib64/libother.so.1
printf '#!/bin/sh\necho smi\n' >bin/nvidia-smi
chmod +x bin/nvidia-smi
rm -f $1
cd /
exec setpriv --reuid=$2 --regid=$2 --clear-groups "${@:3}"
"""


@pytest.fixture
def on_gpu_host(hutch):
    if os.getuid() != 0:
        pytest.skip("only root can make devices")

    def run(*arguments, missing=""):
        argv = ["unshare", "-m", "bash", "-c", HOST, "-", missing, str(hutch.uid), hutch.program]
        return subprocess.run(
            [*argv, "run", *arguments], env=hutch.env, capture_output=True, text=True, timeout=120
        )

    return run


@pytest.mark.parametrize(
    ("value", "cards"),
    [("all", "0 10 2"), ("2", "0 2"), ("device=10,2", "10 2"), ("none", ""), ("0", "")],
)
def test_a_sandbox_gets_only_the_cards_that_were_asked_for(on_gpu_host, value, cards):
    listed = on_gpu_host("--gpus", value, "--", "ls", "/dev").stdout.split()
    wanted = [f"nvidia{card}" for card in cards.split()]
    assert "null" in listed
    assert [name for name in listed if name[-1].isdigit()] == wanted
    assert ("nvidiactl" in listed) == bool(wanted)


def test_the_driver_is_on_the_paths_and_read_only(on_gpu_host):
    script = """echo $LD_LIBRARY_PATH; nvidia-smi; cd ${LD_LIBRARY_PATH%%:*}; ls; cat libcuda.so.1
        head -c2 /dev/nvidia0 | wc -c; echo >libcuda.so.1"""
    options = ["--gpus=all", "--read-only", "-e", "LD_LIBRARY_PATH=/mine"]
    result = on_gpu_host(*options, "--", "sh", "-c", script)
    libraries = ["libcuda.so.1", "libcuda.so.550.1"]
    assert result.stdout.split() == ["/dev/gpu-driver/lib:/mine", "smi", *libraries, "driver", "2"]
    assert "Read-only" in result.stderr


@pytest.mark.parametrize(
    ("options", "missing", "words"),
    [
        ("--gpus=4", "", "only 3 GPUs"),
        ("--gpus=device=1", "", "no GPU /dev/nvidia1"),
        ("--gpus=0,1", "", "device=0,1"),
        ("--gpus=all", "/dev/nvidia[0-9]*", "no NVIDIA GPU"),
        ("--gpus=all", "/dev/nvidia-uvm", "nvidia-modprobe"),
        ("--gpus=all", "lib64/libcuda.so.550.1", "libcuda.so.1"),
        ("--gpus=all --level=confined", "", "confined sandbox cannot"),
    ],
)
def test_what_is_missing_is_named(on_gpu_host, options, missing, words):
    result = on_gpu_host(*options.split(), "--", "true", missing=missing)
    assert result.returncode == 125
    assert words in result.stderr

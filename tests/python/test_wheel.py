"""Builds the wheel, and uses it on a Debian that has none of hutch's libraries."""

import subprocess

from checkout import REPOSITORY

JOB = """
import hutch
with hutch.Sandbox("host", memory="1g", publish=80, allow_host="pkg.example") as box:
    box.run("cd /tmp && x=41")
    box.write("/tmp/a", "b")
    print(box.run("echo $((x + 1))").output, box.diff("/tmp")[0].path, box.level)
"""


def test_the_wheel_runs_where_the_libraries_are_not_installed(hutch, tmp_path):
    wheels = hutch.folder({"job.py": JOB, "image/Dockerfile": "FROM base\nCOPY . /\n"})
    subprocess.run(["/usr/bin/python3", "-m", "venv", tmp_path / "venv"], check=True)
    build = ["wheel", "--quiet", "--wheel-dir", wheels, "--config-settings=cmake.build-type=Debug"]
    subprocess.run([tmp_path / "venv/bin/pip", *build, REPOSITORY], check=True)

    box = hutch.start("--policy", "nested", "-v", f"{wheels}:/wheels:ro")
    box.out("PATH=/venv/bin:/usr/sbin:/usr/bin; export HUTCH_HOME=/run/hutch/var/own")
    assert "libcjson" not in box.out("ldconfig -p")
    box.out("python3 -m venv /venv && pip install --no-index /wheels/*.whl")
    assert box.out("python /wheels/job.py 2>/dev/null") == "42\n /tmp/a full\n"
    assert box.out("hutch run --image host --net none -- echo hi | cat") == "hi\n"
    box.out("tar -c -C /wheels job.py | hutch image import - base")
    box.out("hutch image build --net none -t built /wheels/image")
    assert "built" in box.out("hutch image ls")
    assert "pip install '.[mcp]'" in box.run("hutch mcp")["output"]

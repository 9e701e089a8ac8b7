"""The cache of tools: who can write to it, how it is filled, and `hutch tools`."""

import base64
import http.server
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from container_kit import container  # noqa: F401
from test_tools import PACKAGES, make_wheel

import hutch as package
from hutch import cli
from hutch.tools._cli import main
from hutch.tools._kit import open_cache
from hutch.tools._parts import OWN_PYTHON, UV, Part, pip_part
from hutch.tools._upstream import skills_part

LOGIN = "ada:s3cret"
WHEEL = "tiny-1-py3-none-any.whl"


@pytest.fixture
def empty(local, monkeypatch):
    """The parts of a cache of this test's own."""
    folder = local.folder() / "tools"
    monkeypatch.setenv("HUTCH_TOOLS", str(folder))
    return folder / "parts"


@pytest.fixture
def seeded(local, monkeypatch):
    """A cache of this test's own, which has Python and uv."""
    folder = local.folder() / "parts"
    folder.mkdir(0o755)
    with package.Sandbox() as box:
        shared = open_cache(box)
        for part in (OWN_PYTHON, UV):
            names = (part.key(shared.target), os.path.basename(shared.install(part)))
            subprocess.run(["cp", "-a", *names, folder], cwd=shared.source, check=True)
    monkeypatch.setenv("HUTCH_TOOLS", str(folder.parent))
    return folder


class Index(http.server.BaseHTTPRequestHandler):
    """Serves one wheel to one user, also as a proxy."""

    def do_GET(self):
        login = self.headers.get("Authorization", "").removeprefix("Basic ")
        self.send_response(200 if base64.b64decode(login).decode() == LOGIN else 401)
        page = f'<a href="{WHEEL}">{WHEEL}</a>'.encode()
        body = make_wheel("tiny") if self.path.endswith(WHEEL) else page
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def index():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def contents(cache):
    return sorted(path.name.split("-")[0] for path in cache.iterdir())


@pytest.mark.parametrize("level", ["full", "confined"])
def test_a_part_is_made_once_and_appears_read_only_in_a_running_sandbox(empty, level):
    part = Part("note", 'echo "$PREFIX" >"$PREFIX/path"; chmod 4600 "$PREFIX/path"')
    with package.Sandbox(level=level) as box, ThreadPoolExecutor(4) as pool:
        [path] = set(pool.map(open_cache(box).install, [part] * 4))
        assert box.read(f"{path}/path") == f"{path}\n"
        assert box.stat(f"{path}/path").mode == "0644"
        assert box.run("echo x >~/x").exit_code == 0
        for target in (f"{path}/path", f"{path}/../new"):
            assert box.run(f"echo x >{target}").exit_code != 0
    assert contents(empty) == ["note", "note"]


def test_an_installer_has_neither_the_users_image_nor_other_parts_to_write(empty):
    first = Part("first", 'echo x >"$PREFIX/x"')
    script = 'test ! -e /planted; ! echo y >"$FIRST/x"; cp "$FIRST/x" "$PREFIX"'
    with package.Sandbox() as box:
        box.write("/planted", "")
        path = open_cache(box).install(Part("second", script, {"FIRST": first}))
        assert box.read(f"{path}/x") == "x\n"


def test_a_failed_install_names_the_cause_and_leaves_nothing(empty):
    part = Part("bad", 'touch "$PREFIX/half"; echo "no https://ada:s3cret@host/x" >&2; exit 1')
    with package.Sandbox() as box, pytest.raises(package.ToolError) as failure:
        open_cache(box).install(part)
    assert "cannot install bad" in str(failure.value)
    assert "no https://****@host/x" in str(failure.value)
    assert contents(empty) == []


def test_an_install_takes_the_callers_index_and_proxy(seeded, index, monkeypatch, tmp_path):
    settings = tmp_path / "pip.conf"
    monkeypatch.setenv("PIP_CONFIG_FILE", str(settings))
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_index_url", "_find_links", "_index")):
            monkeypatch.delenv(name)

    with package.Sandbox() as box:
        cache = open_cache(box)

        def install(name, text):
            settings.write_text(f"\ufeff[global]\r\nretries = 0\r\n{text}\r\n")
            return cache.install(pip_part(name, ["tiny"], cache.describe_python(OWN_PYTHON)))

        with pytest.raises(package.ToolError, match="401") as failure:
            install("direct", f"index-url = http://ada:wr0ng@{index}/simple")
        assert "wr0ng" not in str(failure.value)
        path = install("direct", f"index-url = http://{LOGIN}@{index}/simple")
        assert box.read(f"{path}/tiny.py") == "answer = 42"
        path = install(
            "proxied", f"index_url = http://{LOGIN}@127.0.0.1:1/\nproxy = http://{index}"
        )
        assert box.read(f"{path}/tiny.py") == "answer = 42"
        assert box.run(f"env | grep -r s3cret - {path}").exit_code == 1


def test_no_volume_makes_the_cache_writable_or_shows_the_store(local, empty, monkeypatch):
    linked = local.folder()
    (linked / "parts").symlink_to(local.home)
    package.Sandbox(volume=f"{empty.parent.parent}:/work:ro").close()
    package.Sandbox(volume=f"{empty.parent}:/work", tools=False).close()
    with pytest.raises(package.HutchError, match="holds the tools"):
        package.Sandbox(volume=f"{empty.parent}:/work")
    for path, message in ((linked, "holds the store"), ("tools", "absolute")):
        monkeypatch.setenv("HUTCH_TOOLS", str(path))
        with pytest.raises(package.HutchError, match=message):
            package.Sandbox()


def test_a_sandbox_without_the_cache_says_how_to_get_it(local):
    with package.Sandbox(tools=False) as box:
        assert box.run("ls /dev/hutch").exit_code != 0
        with pytest.raises(package.UnsupportedError, match="--tools"):
            box.run_python("1")


def test_a_policy_can_turn_the_tools_off(local):
    folder = local.folder({"off.json": '{"tools": false}'})
    for options, has_tools in [
        ({"policy": "ci"}, True),
        ({"policy": folder / "off.json"}, False),
        ({"policy": folder / "off.json", "tools": True}, True),
    ]:
        with package.Sandbox(**options) as box:
            assert bool(box.inspect().get("tools")) == has_tools


def test_a_missing_module_is_given_an_extra_only_if_there_is_one(monkeypatch, capsys):
    for name, module, words in [
        ("tools", "tools._cli", "another Python"),
        ("mcp", "adapters.mcp", ".[mcp]"),
    ]:
        monkeypatch.setitem(sys.modules, f"hutch.{module}", None)
        monkeypatch.setattr(sys, "argv", ["hutch-python", name])
        assert cli.main() == 125 and words in capsys.readouterr().err


def test_the_command_lists_and_clears_only_what_was_installed(empty, capsys):
    with package.Sandbox() as box:
        open_cache(box).install(Part("note", 'touch "$PREFIX/x"'))
    (empty / "mine").touch()
    (empty / "half-0123456789ab.abcdefgh").mkdir()
    assert main(["ls"]) == 0
    assert f"{empty}/note-" in capsys.readouterr().out
    assert main(["clear"]) == 0
    assert contents(empty) == ["mine"]


def test_each_kind_of_caller_fills_a_cache_in_its_store(each_hutch):
    folder = each_hutch.folder()
    shutil.copytree(Path(PACKAGES) / "hutch", folder / "hutch")
    code = """
import hutch
from hutch.tools._kit import Part, open_cache
with hutch.Sandbox() as box:
    cache = open_cache(box)
    part = Part("note", 'echo hello >"$PREFIX/x"; chown 33 "$PREFIX/x"; chmod 600 "$PREFIX/x"')
    print(cache.source, box.read(cache.install(part) + "/x", user="nobody"), end="")
    cache._remove(part.key(cache.target))
"""
    env = {"HUTCH_PROGRAM": str(each_hutch.program)}
    said = each_hutch.host("python3", "-c", code, cwd=folder, env=env).stdout
    assert said == f"{each_hutch.home}/tools/parts hello\n"
    assert not list(each_hutch.home.glob("tools/parts/note-*"))


def test_a_filled_cache_serves_a_default_container_with_no_network(local, container):  # noqa: F811
    with package.Sandbox() as box:
        cache = open_cache(box)
        parts = (OWN_PYTHON, skills_part(cache.describe_python(OWN_PYTHON)))
        made = [cache.install_workers(), *map(cache.install, parts)]
    names = [name for path in map(Path, made) for name in (path.name, path.stem)]
    inner = container(uid=1000)
    folder = inner.folder()
    shutil.copytree(Path(PACKAGES) / "hutch", folder / "hutch")
    # As a Dockerfile would leave it: at another path, and root's.
    (folder / "parts").mkdir(0o755)
    subprocess.run(["cp", "-a", *names, folder / "parts"], cwd=cache.source, check=True)
    code = """
import hutch
with hutch.Sandbox() as box:
    print(box.level, box.tool("editor", command="view", path="/etc/passwd")["output"])
"""
    env = {"HUTCH_PROGRAM": str(inner.program), "HUTCH_TOOLS": str(folder)}
    said = inner.host("python3", "-c", code, cwd=folder, env=env).stdout
    assert said.startswith("confined Here's the result")

"""The browser, the viewer and VS Code, and OpenHands' browsing actions on top of them."""

import base64
import contextlib
import http.client
import re
import socket
import time
import urllib.parse

import pytest

import hutch
from hutch.actions.browse import announce_viewer, browse

PNG = b"\x89PNG\r\n\x1a\n"
FORM = """<title>Form</title><h1>Grüße</h1>
<input placeholder=Name id=who><button onclick="said.append('Hello, ' + who.value)">Greet</button>
<p id=said></p><a href=report.bin download>Report</a>
"""
# Prints its port once it listens, and goes on in the background.
SERVER = """import http.server as h, os
server = h.ThreadingHTTPServer(("127.0.0.1", 0), h.SimpleHTTPRequestHandler)
print(server.server_port, flush=True)
if os.fork() == 0:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    server.serve_forever()
"""


def serve_form(box, folder):
    box.write(f"{folder}/index.html", "<meta charset=utf-8>" + FORM)
    box.write(f"{folder}/report.bin", b"\0figures")
    box.write(f"{folder}/serve.py", SERVER)
    return f"http://localhost:{int(box.run(f'cd {folder}; python3 serve.py').check().output)}/"


def pdf_of(*texts):
    """One page for each. A reader rebuilds the table of offsets that this lacks."""
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(texts)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(texts)}>>"]
    for text in texts:
        page = f"/Parent 2 0 R/MediaBox[0 0 300 100]/Resources{font}"
        drawing = f"BT /F 18 Tf 20 50 Td ({text}) Tj ET"
        objects.append(f"<</Type/Page{page}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(drawing)}>>stream\n{drawing}\nendstream")
    body = "".join(f"{n} 0 obj\n{text}\nendobj\n" for n, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF\n"


def bid(tree, description):
    found = re.search(rf"\[(\w+)\] {description}", tree)
    return found and found[1]


def eventually(attempt):
    deadline = time.monotonic() + 300
    while not (result := attempt()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def get(port, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode(errors="replace")
    finally:
        connection.close()


def open_websocket(port, **headers):
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Key": "a" * 22 + "==",
    }
    return get(port, "/?reconnectionToken=x", **upgrade, **headers)[0]


def chromium_pids(box, pattern="headless-shell"):
    return box.exec(["pgrep", "-f", pattern]).stdout.split()


def test_a_user_fills_a_form_on_the_shells_localhost_and_downloads_a_file(local):
    with hutch.Sandbox() as box:
        url = serve_form(box, "/srv")

        def ask(**request):
            return box.tool("browser", user="nobody", downloads="/tmp/got", **request)

        page = ask(url=url, screenshots="/tmp/shots")
        assert (page["url"], page["tabs"], page["error"]) == (url, [url], None)
        assert "Grüße" in page["text"] and "[ Report ](report.bin)" in page["text"]
        screenshot, marks = base64.b64decode(page["screenshot"]), base64.b64decode(page["marks"])
        assert screenshot.startswith(PNG) and marks.startswith(PNG) and marks != screenshot
        assert box.read_bytes(page["screenshot_path"]) == screenshot
        assert page["nodes"] == {}

        name, greet, link = (bid(page["tree"], role) for role in ("textbox", "button", "link"))
        page = ask(actions=f"fill('{name}', 'Ada')\nclick('{greet}')", nodes=True)
        assert "Hello, Ada" in page["tree"] and page["focused"] == greet
        assert page["nodes"]["nodes"] and page["properties"][greet]["clickable"]

        box.write("/tmp/got/report.bin", "mine")
        box.run("chmod 777 /tmp/got").check()
        saved = ask(actions=f"click('{link}')")["downloads"] or eventually(
            lambda: ask()["downloads"]
        )
        assert saved == ["/tmp/got/report-2.bin"]
        assert box.read_bytes(saved[0]) == b"\0figures"
        assert box.read("/tmp/got/report.bin") == "mine"

        page = ask(actions="click('999')")
        assert 'bid "999"' in page["error"] and "Hello, Ada" in page["tree"]


def test_a_killed_chromium_is_an_error_and_the_next_request_starts_another(local):
    with hutch.Sandbox() as box:
        box.tool("browser", url="data:text/html,first")
        first = chromium_pids(box)
        box.exec(["kill", "-KILL", *chromium_pids(box, "type=renderer")]).check()
        with pytest.raises(hutch.ToolError, match="Chromium crashed or was killed"):
            box.tool("browser")
        page = box.tool("browser", url="data:text/html,second")
        assert page["restarted"] and "second" in page["text"]
        eventually(lambda: not set(first) & set(chromium_pids(box)))

        box.tool("browser", stop=True)
        eventually(lambda: not chromium_pids(box))


def test_openhands_actions_browse_view_a_pdf_and_download(local):
    with hutch.Sandbox() as box:
        url = serve_form(box, "/srv")
        box.write("/workspace/a b.pdf", pdf_of("Net profit"))
        announce_viewer(box)

        def act(kind, **args):
            return browse(box, {"action": kind, "args": args}, workspace="/workspace")

        seen = act("browse", url=url)
        assert seen["content"].startswith(f"[Current URL: {url}]\n============== BEGIN webpage")
        assert seen["extras"]["last_browser_action"] == f'goto("{url}")'
        assert seen["extras"]["screenshot"].startswith("data:image/png;base64,iVBOR")

        viewer = box.read("/tmp/oh-server-url")
        view = f'goto("{viewer}/view?path=/workspace/a b.pdf")'
        content = act("browse_interactive", browser_actions=view)["content"]
        assert "[Action executed successfully.]" in content
        assert "[Screenshot saved to: /workspace/.browser_screenshots/screenshot_" in content
        assert re.search(r"Canvas.*\s+StaticText 'Net profit'", content)

        box.write("/workspace/file_1.bin", "taken")
        deadline = time.monotonic() + 300
        seen = act("browse_interactive", browser_actions=f'goto("{url}report.bin")')
        while seen["observation"] != "download":  # On a busy machine it can begin late.
            assert time.monotonic() < deadline
            seen = act("browse_interactive", browser_actions="noop(0)")
        assert seen["extras"] == {"file_path": "/workspace/file_2.bin"}
        assert box.read_bytes("/workspace/file_2.bin") == b"\0figures"

        seen = act("browse", url="/no/such/file")
        assert seen["extras"]["error"] and "ERR_FILE_NOT_FOUND" in seen["content"]


def test_the_viewer_needs_its_token_and_explains_what_it_cannot_show(local):
    with hutch.Sandbox() as box:
        box.write("/d/long.pdf", pdf_of(*(f"<b>leaf {n}" for n in range(1, 13))))
        box.write("/d/<i>.PNG", PNG)
        box.write("/d/broken.pdf", "not a PDF")
        box.write("/d/notes.txt", "text")
        box.run("mkfifo /d/pipe.png").check()
        viewer = box.tool("viewer")
        assert box.tool("viewer") == viewer
        port = box.publish(viewer["port"]).host_port

        def view(path, token=viewer["token"], **more):
            query = urllib.parse.urlencode({"path": path, **more})
            status, _, body = get(port, f"/{token}/view?{query}")
            return status, body

        status, body = view("/d/long.pdf")
        assert status == 200 and body.count("<canvas") == 10 and "page=11" in body
        assert "&lt;b&gt;leaf 12" in view("/d/long.pdf", page=11)[1]
        assert "<title>File Viewer - &lt;i&gt;.PNG</title>" in view("/d/<i>.PNG")[1]
        assert view("/d/long.pdf", token="0" * 32)[0] == 403
        for path, more, expected, words in [
            ("d/long.pdf", {}, 400, "must be absolute"),
            ("/d/long.pdf", {"page": 13}, 400, "pages 1 to 12"),
            ("/d/gone.pdf", {}, 404, "no file"),
            ("/d/pipe.png", {}, 400, "not a regular file"),
            ("/d/notes.txt", {}, 400, "shows only"),
            ("/d/broken.pdf", {}, 500, "cannot read"),
        ]:
            status, body = view(path, **more)
            assert status == expected and words in body


def test_vscode_answers_only_to_its_token(local):
    with hutch.Sandbox() as box:
        editor = box.tool("vscode", folder="/srv")
        assert box.tool("vscode", folder="/srv") == editor and len(box.ports()) == 1
        port, own = editor["port"], f"http://127.0.0.1:{editor['port']}"
        status, headers, _ = get(port, editor["path"])
        assert (status, headers["Location"]) == (302, "?folder=%2Fsrv")
        cookie = headers["Set-Cookie"].split(";")[0]
        wrong = cookie.replace(editor["token"], "0" * 32)

        for path in ("/", "/version", "/vscode-remote-resource?path=/etc/passwd"):
            assert get(port, path, Cookie=cookie)[0] == 200
            assert get(port, path)[0] == get(port, path, Cookie=wrong)[0] == 403
        for token in ("", "0" * 32, editor["token"][:-1]):
            assert get(port, f"/?tkn={token}")[0] == 403
        assert open_websocket(port, Origin=own, Cookie=cookie) == 101
        assert open_websocket(port, Origin=own) == 403
        assert open_websocket(port, Origin=own, Cookie=wrong) == 403
        assert open_websocket(port, Origin="http://127.0.0.1:1", Cookie=cookie) == 403

        box.exec(["pkill", "-KILL", "-f", "vscode.mjs"]).check()

        def serves_again():
            assert box.tool("vscode", folder="/srv") == editor
            with contextlib.suppress(ConnectionError):  # The old one may still be ending.
                return get(port, "/version", Cookie=cookie)[0] == 200

        eventually(serves_again)


def test_at_the_confined_level_vscode_takes_a_given_port_and_the_browser_reaches_it(local):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        hutch.Sandbox(level="confined", net="host") as box,
    ):
        port = taken.getsockname()[1]
        with pytest.raises(hutch.ToolError, match=f"port {port} .* already in use"):
            box.tool("vscode", port=port)
        taken.close()
        box.run("mkdir project").check()
        editor = box.tool("vscode", port=port, folder="project", token="t" * 16)
        assert editor["url"].startswith(f"http://localhost:{port}/?tkn={'t' * 16}&folder=/")
        assert "with the token" in box.tool("browser", url=f"http://localhost:{port}/")["text"]
        assert get(port, editor["path"])[0] == 302


@pytest.mark.parametrize(
    ("tool", "request_", "words"),
    [
        ("browser", {"url": "about:blank", "actions": "noop()"}, "not both"),
        ("viewer", {"port": 65536}, "port must be"),
        ("vscode", {"token": "short"}, "token must have"),
        ("vscode", {"address": "example"}, "an IP address"),
    ],
)
def test_a_bad_request_is_refused(local, tool, request_, words):
    with hutch.Sandbox() as box, pytest.raises(hutch.InvalidArgumentError, match=words):
        box.tool(tool, **request_)


def test_a_server_at_the_confined_level_asks_for_the_hosts_network(local):
    with (
        hutch.Sandbox(level="confined") as box,
        pytest.raises(hutch.UnsupportedError, match="--net host"),
    ):
        box.tool("vscode")

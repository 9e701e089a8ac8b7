"""The tool `browser`: BrowserGym on Debian's Chromium. This side runs on the host."""

from pathlib import Path
from types import NoneType

from hutch.errors import InvalidArgumentError
from hutch.results import Json
from hutch.tools._kit import Kit, Start
from hutch.tools._parts import WHEELS_ONLY, Part, pip_part

MEMBERS = {"url": str, "actions": str, "nodes": bool, "screenshots": str, "downloads": str}

CHROMIUM = Part("chromium", Path(__file__).with_name("chromium.sh").read_text())
_REQUIREMENTS = ["browsergym-core==0.13.3", "playwright==1.66.1", "html2text==2025.4.15"]
# A page can loop for ever, so there is always a timeout.
_SECONDS = 100


def prepare(kit: Kit, request: Json) -> Start:
    chromium = kit.install(CHROMIUM)
    packages = kit.install(pip_part("browsergym", [WHEELS_ONLY, *_REQUIREMENTS], kit.own_python))
    env = {
        "PLAYWRIGHT_NODEJS_PATH": f"{chromium}/node",
        "HUTCH_NODE": f"{packages}/playwright/driver/node",
        # Otherwise numpy starts a thread for each core, and they count towards --pids.
        "OPENBLAS_NUM_THREADS": "1",
    }
    return Start([packages], {"chromium": f"{chromium}/chromium"}, env)


def call(kit: Kit, request: Json) -> Json:
    if request.get("stop"):
        return kit.ask(request)
    if "url" in request and "actions" in request:
        raise InvalidArgumentError("give the browser a url or actions, not both")
    reply = kit.pick(
        kit.ask({"timeout": _SECONDS} | request),
        **dict.fromkeys(("url", "focused", "actions", "text", "tree", "screenshot", "marks"), str),
        **dict.fromkeys(("error", "screenshot_path"), (str, NoneType)),
        tabs=list,
        active_tab=int,
        downloads=list,
        nodes=dict,
        properties=dict,
    )
    if not all(isinstance(text, str) for text in reply["tabs"] + reply["downloads"]):
        raise kit.malformed()
    return reply

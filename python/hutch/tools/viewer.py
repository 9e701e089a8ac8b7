"""The tool `viewer`: PDFs and pictures as pages for the browser. This side runs on the host."""

from hutch.results import Json
from hutch.tools._kit import Kit, Start
from hutch.tools._parts import WHEELS_ONLY, pip_part
from hutch.tools._serving import ask_server, check_request, shares_hosts_network

MEMBERS = {"port": int, "token": str}


def prepare(kit: Kit, request: Json) -> Start:
    requirements = [WHEELS_ONLY, "pypdfium2>=5,<6", "pillow"]
    return Start([kit.install(pip_part("viewer", requirements, kit.own_python))])


def call(kit: Kit, request: Json) -> Json:
    if request.get("stop"):
        return kit.ask(request)
    check_request(request)
    shares_hosts_network(kit)
    reply = ask_server(kit, request)
    return reply | {"url": f"http://localhost:{reply['port']}/{reply['token']}"}

"""The tool `vscode`: conda-forge's code-server, on a port of the host. This side runs there."""

import ipaddress
from pathlib import Path
from urllib.parse import urlencode

from hutch.errors import InvalidArgumentError
from hutch.results import Json
from hutch.sandbox import Sandbox
from hutch.tools._kit import Kit, Start
from hutch.tools._parts import OWN_PYTHON, UV, Part
from hutch.tools._serving import ask_server, check_request, shares_hosts_network

MEMBERS = {"folder": str, "port": int, "address": str, "token": str}

# Rattler is conda's installer as a library; it checks each package against the channel's SHA-256.
_CODE_SERVER = Part(
    "code-server",
    """
"$UV_PART/bin/uv" pip install --quiet --python "$PYTHON_PART/bin/python3" --target rattler \\
    py-rattler==0.28.0
CONDA_OVERRIDE_GLIBC=2.28 PYTHONPATH=rattler "$PYTHON_PART/bin/python3" - <<'END'
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main():
    machine = VirtualPackage.detect()
    records = await solve(["conda-forge"], ["code-server ==4.114.0"], virtual_packages=machine)
    await install(records, os.environ["PREFIX"], cache_dir="packages", show_progress=False)
    os._exit(0)  # Rattler's threads can crash a Python that is shutting down.

try:
    asyncio.run(main())
except Exception as error:
    sys.exit(f"cannot get code-server from conda-forge: {error}")
END
rm -r "$PREFIX/include" "$PREFIX/lib/node_modules"
"$PREFIX/bin/node" --version
""",
    {"PYTHON_PART": OWN_PYTHON, "UV_PART": UV},
)
_SERVER = Part(
    "vscode",
    f"cat >\"$PREFIX/vscode.mjs\" <<'END'\n{Path(__file__).with_suffix('.mjs').read_text()}END",
)


def prepare(kit: Kit, request: Json) -> Start:
    program = f"{kit.install(_SERVER)}/vscode.mjs"
    return Start(settings={"prefix": kit.install(_CODE_SERVER), "program": program})


def call(kit: Kit, request: Json) -> Json:
    if request.get("stop"):
        return kit.ask(request)
    check_request(request)
    try:
        address = ipaddress.ip_address(request.get("address", "127.0.0.1"))
    except ValueError as error:
        raise InvalidArgumentError(f"address must be an IP address: {error}") from None
    is_shared = shares_hosts_network(kit)
    inside = str(address) if is_shared else "127.0.0.1"
    reply = ask_server(kit, request | {"address": inside}, folder=str)
    if not is_shared:
        reply["port"] = _publish(kit.box, reply["port"], request.get("port", 0), str(address))
    host = f"[{address}]" if address.version == 6 else str(address)
    host = "localhost" if address.is_unspecified or host == "127.0.0.1" else host
    path = "/?" + urlencode({"tkn": reply["token"], "folder": reply["folder"]}, safe="/")
    return reply | {"path": path, "url": f"http://{host}:{reply['port']}{path}"}


def _publish(box: Sandbox, port: int, host_port: int, address: str) -> int:
    """The host's port, which the caller may have published already."""
    for known in box.ports():
        if known.port == port and known.open:
            return known.host_port
    return box.publish(port, host_port=host_port, host_address=address).host_port

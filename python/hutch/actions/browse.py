"""The actions `browse` and `browse_interactive`, on the tools `browser` and `viewer`.

Runs on the host, and keeps no state there. The quoted wording is what OpenHands' agents expect.
"""

import contextlib
import posixpath
import re
import secrets
from urllib.parse import quote

from hutch.actions.wire import observation
from hutch.errors import InvalidArgumentError, PermissionDeniedError, TooLargeError, ToolError
from hutch.results import Json
from hutch.sandbox import Sandbox

VIEWER_URL = re.compile(r"http://localhost:(2\d{4})/(viewer-[0-9a-f]{32})/view\?")
TREE_HEADING = (
    "Accessibility tree of the COMPLETE webpage:\n"
    "Note: [bid] is the unique alpha-numeric identifier at the beginning of lines for each element"
    " in the AXTree. Always use bid to refer to elements in your actions.\n"
)
RENAME_DOWNLOAD = """
n=1
while [ -e "$2/file_$n$3" ] || [ -L "$2/file_$n$3" ]; do n=$((n + 1)); done
mv -- "$1" "$2/file_$n$3" && printf %s "$2/file_$n$3"
"""


def announce_viewer(box: Sandbox) -> str:
    """Picks the viewer's URL and leaves it where agents look. Its first use starts the viewer."""
    # These ports are below those that the kernel picks.
    url = f"http://localhost:{20000 + secrets.randbelow(10000)}/viewer-{secrets.token_hex(16)}"
    with contextlib.suppress(PermissionDeniedError):  # At the confined level, /tmp is closed.
        box.write("/tmp/oh-server-url", url)
    return url


def browse(box: Sandbox, action: Json, *, workspace: str, user: str | None = None) -> Json:
    kind, args = action["action"], action["args"]
    if kind == "browse":
        target = args.get("url", "")
        request = {"url": f"file://{quote(target)}" if target.startswith("/") else target}
    else:
        target = args.get("browser_actions", "")
        request = {"actions": target}
    try:
        if viewer := VIEWER_URL.search(target):
            box.tool("viewer", user=user, port=int(viewer[1]), token=viewer[2])
        page = box.tool(
            "browser",
            **request,
            user=user,
            cwd=workspace,
            timeout=action.get("timeout"),
            nodes=bool(args.get("return_axtree")),
            screenshots=posixpath.join(workspace, ".browser_screenshots"),
            downloads=posixpath.join(workspace, ".downloads"),
        )
    except (ToolError, TooLargeError, InvalidArgumentError) as failure:
        return describe_failure(kind, request.get("url", ""), str(failure))
    if page["downloads"]:
        paths = [rename_download(box, path, workspace, user) for path in page["downloads"]]
        content = (
            f"Execution of the previous action {page['actions']} resulted in a file download."
            f" The downloaded file is saved at location: {', '.join(paths)}"
        )
        return observation("download", content, file_path=paths[0])
    return describe_page(kind, page)


def rename_download(box: Sandbox, path: str, workspace: str, user: str | None) -> str:
    """Moves it to file_N in the workspace, as OpenHands does, and gives where it is then."""
    extension = posixpath.splitext(path)[1]
    result = box.exec(["sh", "-c", RENAME_DOWNLOAD, "sh", path, workspace, extension], user=user)
    return result.stdout if result.exit_code == 0 else path


def describe_page(kind: str, page: Json) -> Json:
    return observation(
        "browse",
        agent_text(kind, page),
        url=page["url"],
        trigger_by_action=kind,
        screenshot=f"data:image/png;base64,{page['screenshot']}",
        screenshot_path=page["screenshot_path"],
        set_of_marks=f"data:image/png;base64,{page['marks']}",
        error=page["error"] is not None,
        open_pages_urls=page["tabs"],
        active_page_index=page["active_tab"],
        axtree_object=page["nodes"],
        extra_element_properties=page["properties"],
        last_browser_action=page["actions"],
        last_browser_action_error=page["error"] or "",
        focused_element_bid=page["focused"],
    )


def describe_failure(kind: str, url: str, cause: str) -> Json:
    page = {"url": url, "error": cause, "text": "", "tree": "", "focused": ""}
    return observation(
        "browse",
        agent_text(kind, page),
        url=url,
        trigger_by_action=kind,
        error=True,
        last_browser_action_error=cause,
    )


def agent_text(kind: str, page: Json) -> str:
    text = f"[Current URL: {page['url']}]\n"
    if kind == "browse":
        if page["error"]:
            text += error_text("trying to visit the URL", page["error"])
        return text + framed("webpage content", page["text"])
    text += f"[Focused element bid: {page['focused']}]\n"
    if page.get("screenshot_path"):
        text += f"[Screenshot saved to: {page['screenshot_path']}]\n"
    if page["error"]:
        text += "\n" + error_text("executing the last action", page["error"])
    else:
        text += "\n[Action executed successfully.]\n"
    return text + TREE_HEADING + framed("accessibility tree", page["tree"])


def error_text(doing: str, cause: str) -> str:
    return (
        "================ BEGIN error message ===============\n"
        f"The following error occurred when {doing}:\n{cause}\n"
        "================ END error message ===============\n"
    )


def framed(title: str, text: str) -> str:
    rule = "=" * 14
    return f"{rule} BEGIN {title} {rule}\n{text}\n{rule} END {title} {rule}\n"

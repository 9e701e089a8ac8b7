"""The browser's worker: one BrowserGym environment on a headless Chromium. Runs in the sandbox."""

# Only the cache has these packages.
# mypy: disable-error-code="import-not-found, import-untyped"

import base64
import contextlib
import io
import itertools
import json
import os
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import html2text
from browsergym.core import env as gym
from browsergym.core.action.highlevel import HighLevelActionSet
from browsergym.core.task import OpenEndedTask
from browsergym.utils.obs import flatten_axtree_to_str, flatten_dom_to_str, overlay_som
from PIL import Image
from playwright.sync_api import Download, Page
from playwright.sync_api import Error as PlaywrightError

from ._worker import Call, Crash, Json, Refusal

SETTLE_SECONDS = 1


class Chat:
    """Takes the place of BrowserGym's, which starts a second browser to show the messages."""

    def __init__(self, **_: object) -> None:
        self.messages: list[Json] = []

    def add_message(self, role: str, msg: str) -> None:
        self.messages = [{"role": role, "message": msg}]


class Task(OpenEndedTask):  # type: ignore[misc, unused-ignore]
    """Where BrowserGym waits a second after every action, this waits only for pending requests."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed, start_url="about:blank")
        self.slow_mo = 0
        self.timeout = 100_000
        self.pending: set[object] = set()

    def setup(self, page: Page) -> tuple[None, Json]:
        page.context.on("request", lambda request: self.pending.add(request))
        page.context.on("requestfinished", lambda request: self.pending.discard(request))
        page.context.on("requestfailed", lambda request: self.pending.discard(request))
        return None, {}

    def validate(self, page: Page, chat_messages: object) -> tuple[int, bool, str, Json]:
        """BrowserGym calls this between an action and its observation."""
        deadline = time.monotonic() + SETTLE_SECONDS
        while self.pending and time.monotonic() < deadline:
            page.wait_for_timeout(50)
        self.pending.clear()
        return 0, False, "", {}


class Worker:
    def __init__(self, settings: Json) -> None:
        self.downloads: list[Download] = []
        actions = HighLevelActionSet()
        # Half a second for a click is too little under a CPU limit.
        actions.python_includes = actions.python_includes.replace("timeout=500)", "timeout=5000)")
        gym.Chat = Chat
        self.env = gym.BrowserEnv(
            Task,
            tags_to_mark="all",
            action_mapping=actions.to_python_code,
            pw_chromium_kwargs={"executable_path": settings["chromium"]},
        )
        try:
            self.env.reset()
        except Exception as error:  # Playwright raises a plain one when its driver dies.
            advice = "It needs about 500 MiB of memory, 150 threads and a writable $TMPDIR."
            raise Crash(f"Chromium did not start: {str(error)[:2000]}\n{advice}") from None
        self.watch(self.env.page)
        self.env.context.on("page", self.watch)

    def watch(self, page: Page) -> None:
        page.on("download", lambda download: self.downloads.append(download))

    def handle(self, request: Json, call: Call) -> Json:
        actions = request.get("actions", "noop(0)")
        if "url" in request:
            actions = f"goto({json.dumps(request['url'], ensure_ascii=False)})"
        seen = self.step(actions, request["timeout"])
        screenshot = to_png(seen["screenshot"])
        properties = seen["extra_element_properties"]
        return {
            "url": seen["url"],
            "tabs": seen["open_pages_urls"],
            "active_tab": seen["active_page_index"].item(),
            "focused": seen["focused_element_bid"],
            "actions": actions,
            "error": seen["last_action_error"] or None,
            "text": to_markdown(seen["dom_object"]),
            "tree": flatten_axtree_to_str(
                seen["axtree_object"], properties, with_clickable=True, skip_generic=False
            ),
            "screenshot": base64.b64encode(screenshot).decode(),
            "marks": base64.b64encode(to_png(overlay_som(seen["screenshot"], properties))).decode(),
            "screenshot_path": save_screenshot(screenshot, request.get("screenshots")),
            "downloads": self.save_downloads(request.get("downloads", "~/Downloads")),
            "nodes": seen["axtree_object"] if request.get("nodes") else {},
            "properties": properties if request.get("nodes") else {},
        }

    def step(self, actions: str, timeout: float) -> Any:
        try:
            self.env.context.set_default_timeout(max(timeout * 1000, 1))
            return self.env.step(actions)[0]
        except PlaywrightError as error:
            if self.env.browser.is_connected() and "crashed" not in error.message:
                raise Refusal(
                    f"cannot read the page: {error.message}", kind="tool_failed"
                ) from error
            raise Crash(f"Chromium crashed or was killed: {error.message}") from None

    def save_downloads(self, folder: str) -> list[str]:
        """Waits for each download that has begun, and gives it a name that is not taken."""
        paths = []
        while self.downloads:
            download = self.downloads.pop(0)
            try:
                path = free_path(Path(folder).expanduser().absolute(), download.suggested_filename)
                download.save_as(path)
                download.delete()
            except (OSError, PlaywrightError) as error:
                raise Refusal(
                    f"cannot download {download.url}: {error}", kind="tool_failed"
                ) from error
            paths.append(str(path))
        return paths


def free_path(folder: Path, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    plain = folder / Path(name).name
    numbered = (plain.with_stem(f"{plain.stem}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([plain], numbered) if not os.path.lexists(path))


def save_screenshot(png: bytes, folder: str | None) -> str | None:
    """A folder that cannot be written does not cost the caller the page."""
    if folder is not None:
        with contextlib.suppress(OSError):
            name = f"screenshot_{datetime.now():%Y%m%d_%H%M%S_%f}.png"
            path = free_path(Path(folder).expanduser().absolute(), name)
            path.write_bytes(png)
            return str(path)
    return None


def to_png(pixels: Any) -> bytes:
    png = io.BytesIO()
    Image.fromarray(pixels).convert("RGB").save(png, "PNG")
    return png.getvalue()


def to_markdown(dom: Json) -> str:
    converter = html2text.HTML2Text(bodywidth=0)
    converter.ignore_images = True
    return str(converter.handle(flatten_dom_to_str(dom)))

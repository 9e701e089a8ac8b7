"""The metrics, and the page in a real browser."""

import re
import shutil

import pytest
from gateway_kit import KEY, start_server
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
# What a dev server's page could try, once the operator opens it.
THIEF = """<script>
async function steal() {
  const attempts = {
    origin: () => window.origin,
    storage: () => JSON.stringify([localStorage, sessionStorage]),
    cookie: () => document.cookie,
    page: async () => {
      const opened = window.open("/");
      await new Promise((resolve) => setTimeout(resolve, 200));
      return opened.document.title;
    },
    worker: () => navigator.serviceWorker.getRegistrations().then(() => "allowed"),
    api: async () => (await fetch("/v1/activity", { credentials: "include" })).status,
    own: async () => (await (await fetch("data")).json()).path,
  };
  const got = {};
  for (const [name, attempt] of Object.entries(attempts))
    try { got[name] = await attempt(); } catch {}
  return got;
}
</script>"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[only_loopback]
        )
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser, gateway):
    with browser.new_context() as context:
        context.set_default_timeout(60_000)
        opened = context.new_page()
        opened.goto(gateway.url)
        yield opened


def sign_in(page, key):
    page.get_by_label("key").fill(key)
    page.get_by_role("button").click()


def test_the_page_is_live_and_shows_output_as_text(page, gateway):
    dialogs = []
    page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    sign_in(page, "not-the-key")
    expect(page.get_by_role("status")).to_contain_text("not the gateway's key")
    sign_in(page, KEY)
    with gateway.sandbox() as box:
        row = page.get_by_role("row").filter(has_text=box.name)
        expect(row.locator(".memory")).to_have_text(re.compile(r"^\d\.\d MiB"))
        box.run(f"echo '{MARKUP}'; false")
        busy = f"held = b'x' * (120 << 20); print('{MARKUP}'.upper(), flush=True)\nwhile 1: pass"
        box.spawn(["python3", "-c", busy])
        expect(row.locator(".memory")).to_have_text(re.compile(r"^1[23]\d\.\d MiB"))
        expect(row.locator(".cpu")).to_have_text(re.compile(r"^[1-9]\d* %"))
        for text in (f"$ echo '{MARKUP}'; false", "exit 1", MARKUP.upper()):
            expect(row.locator(".log")).to_contain_text(text)
        assert row.locator("td *").count() == 0 and not dialogs
        box.pause()
        expect(row.locator(".state")).to_have_text("paused")
    expect(row).to_have_count(0)


def test_a_dev_servers_page_gets_nothing_of_the_operators(page, gateway, sandbox):
    sign_in(page, KEY)
    expect(page.get_by_role("table")).to_be_visible()
    assert page.context.storage_state() == {"cookies": [], "origins": []}
    assert KEY not in page.url + page.content() + page.evaluate("JSON.stringify(sessionStorage)")

    start_server(gateway, sandbox)
    sandbox.write("/thief.html", THIEF)
    query = "?file=/thief.html&Content-Type=text/html"
    thief = page.context.new_page()
    thief.goto(sandbox.call("link", port=8000)["url"] + query)
    assert thief.evaluate("steal()") == {"origin": "null", "own": "/data"}
    assert KEY not in sandbox.read("/requests")

    # The same page, where no gateway stands before it.
    thief.goto(f"{sandbox.publish(8000).url}/{query}")
    assert {"storage", "cookie", "page", "worker"} <= thief.evaluate("steal()").keys()


def test_the_metrics_count_sandboxes_and_requests(gateway):
    def samples():
        families = text_string_to_metric_families(gateway.http.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    runs = ("hutch_requests_total", "POST /v1/sandboxes/{name}/shell.run", "200")
    before = samples()
    with gateway.sandbox() as box:
        box.run("x=$(head -c 30000000 /dev/zero | tr '\\0' a)")
        box.pause()
        now = samples()
    assert now[runs] == before.get(runs, 0) + 1
    assert now["hutch_sandboxes", "paused"] == before["hutch_sandboxes", "paused"] + 1
    assert now["hutch_sandbox_memory_bytes", box.name] > 25e6
    assert now["hutch_sandbox_cpu_seconds_total", box.name] > 0
    assert ("hutch_sandbox_memory_bytes", box.name) not in samples()

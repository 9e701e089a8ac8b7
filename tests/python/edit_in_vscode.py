"""A file edited in VS Code, through Chromium. Too slow for CI: give pytest this file's name."""

import pytest
from test_browser import bid, eventually

import hutch


@pytest.mark.parametrize("options", [{}, {"level": "confined", "net": "host"}])
def test_the_editors_url_opens_the_folder_and_a_file_is_saved(local, options):
    with hutch.Sandbox(**options) as box, hutch.Sandbox(net="host") as desktop:
        box.write("project/notes.txt", "raft")

        def wait_for(description):
            return eventually(lambda: bid(desktop.tool("browser")["tree"], description))

        desktop.tool("browser", url=box.tool("vscode", folder="project")["url"])
        item = wait_for("treeitem 'notes.txt")
        eventually(lambda: not desktop.tool("browser", actions=f"click('{item}')")["error"])
        text = wait_for("textbox '.*(notes.txt|[Ee]ditor)")
        desktop.tool("browser", actions=f"press('{text}', 'd')\npress('{text}', 'Control+s')")
        eventually(lambda: box.read("project/notes.txt") == "draft")

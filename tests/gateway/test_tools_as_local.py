"""Some of the tools' own tests, with the sandbox on a gateway."""

import asyncio

import pytest
from harness import wait_until

import hutch

pytest.register_assert_rewrite("python.test_tools")
from python.test_tools import (  # noqa: E402, F401
    test_a_bad_request_is_named,
    test_cells_keep_state_and_give_output_in_order,
    test_the_editor_views_edits_and_undoes,
)


@pytest.fixture
def box(sandbox):
    return sandbox


def test_cancelling_interrupts_a_cell(box, place):
    async def cancel():
        same = await hutch.AsyncSandbox.attach(box.name, **place)
        task = asyncio.create_task(same.run_python("x = 2; open('/begun', 'w'); time.sleep(1000)"))
        await asyncio.to_thread(wait_until, lambda: box.run("[ -e /begun ]").exit_code == 0, 60)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    box.run_python("import time")
    asyncio.run(cancel())
    assert box.run_python("x").text == "2"

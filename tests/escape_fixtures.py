"""The escape tests' fixtures. Their sandboxes last for the whole run."""

import pytest
from escape_kit import CALLERS, LEVELS, Stage


@pytest.fixture(scope="session")
def stage_of(program, caller_uids):
    stages = {}

    def find(kind):
        if kind not in caller_uids:
            pytest.skip(f"cannot play the caller '{kind}': run the tests as root")
        if kind not in stages:
            stages[kind] = Stage(program, kind, caller_uids[kind])
        return stages[kind]

    yield find
    for stage in stages.values():
        stage.close()


@pytest.fixture(params=LEVELS)
def level(request):
    return request.param


@pytest.fixture(params=CALLERS)
def scene(request, stage_of, level):
    """Runs a test at each level, as root and not."""
    return stage_of(request.param).scene(level)


@pytest.fixture
def roots_scene(stage_of, level):
    """For an act that only root can do outside."""
    return stage_of("root").scene(level)

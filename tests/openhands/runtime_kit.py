"""Short ways to act on a runtime."""

from openhands.core.config.extended_config import ExtendedConfig
from openhands.events.action import CmdRunAction


def run(runtime, command, timeout=None, **arguments):
    action = CmdRunAction(command, **arguments)
    if timeout:
        action.set_hard_timeout(timeout)
    return runtime.run_action(action)


def out(runtime, command):
    """The output of a command that must succeed, however long it is silent."""
    observation = run(runtime, command, timeout=300)
    assert observation.exit_code == 0, observation
    return observation.content


def extend(config, **options):
    config.extended = ExtendedConfig({"hutch": options})

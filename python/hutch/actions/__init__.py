"""OpenHands' actions, carried out on a `hutch.Sandbox`. It imports nothing of OpenHands.

`hutch.openhands` and the gateway share this package. It is not part of the public interface.
"""

from hutch.actions.executor import Executor
from hutch.actions.image import Machine, default_network, prepare_image, survey
from hutch.actions.mcp import McpServers

__all__ = ["Executor", "Machine", "McpServers", "default_network", "prepare_image", "survey"]

import os

from hutch.openhands._agent_server import QUIET

# Before any test imports the SDK, whose libraries would download their tables.
os.environ.update(QUIET, OPENHANDS_SUPPRESS_BANNER="1")

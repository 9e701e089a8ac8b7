"""The client's own tests, with every sandbox on a gateway."""

import pytest

pytest.register_assert_rewrite("python.test_client")
from python.test_client import *  # noqa: E402, F403

import pytest


@pytest.fixture
def place(local):
    """Where the sandboxes are. The gateway's tests run test_client.py again, with a `url` here."""
    return {}

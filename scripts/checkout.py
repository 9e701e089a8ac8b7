"""Where the tests and the scripts find the checkout, the build, and what they keep between runs."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
BUILD = REPOSITORY / os.environ.get("HUTCH_TEST_BUILD", "build")
CACHE = Path(os.environ.get("HUTCH_TEST_CACHE", f"/var/tmp/hutch-tests-{os.getuid()}"))

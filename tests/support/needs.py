import os

import pytest


def need(present, reason):
    """Skip on a machine that lacks something, except in .ci/run, which installs it all."""
    if not present:
        (pytest.fail if os.environ.get("FLATPROF_NO_SKIPS") else pytest.skip)(reason)

import os
import shutil

import pytest


def unavailable(what):
    """Skips on a user's machine, saying why. CI has everything, so there it fails."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must have {what}")
    pytest.skip(f"needs {what}")


def require(program):
    return shutil.which(program) or unavailable(program)

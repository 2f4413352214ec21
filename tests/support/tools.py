"""Find the programs that tests need, and leave out the tests that cannot or need not run."""

import os
import shutil
import sys
from pathlib import Path

import pytest

BIN = Path(sys.executable).parent


def unavailable(reason):
    """Skip the test, except in CI, where everything must be there."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require(tool):
    """The path of a program in this environment or on the system."""
    path = os.pathsep.join([str(BIN), os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])
    return shutil.which(tool, path=path) or unavailable(f"{tool} is not installed")


def slow(*values, **options):
    """A case for `make test-all` only, since a quick one covers the same behaviour."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)

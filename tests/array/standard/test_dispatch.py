import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.tools import BIN

from ringway.array._base import context

PROGRAM = Path(__file__).with_name("dispatching.py")


def agreements(*command):
    done = subprocess.run(
        command, env={**os.environ, "SCIPY_ARRAY_API": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.count(" agrees\n")


@pytest.mark.broad
@pytest.mark.timeout(600)
def test_scipy_and_scikit_learn_compute_with_our_arrays():
    assert agreements(sys.executable, PROGRAM, "ringway.array") == 7


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_they_do_so_when_they_take_them_for_cupys():
    if not context.current().abilities.float64:
        pytest.skip("scikit-learn takes it that CuPy has float64")
    assert agreements(BIN / "ringway", "run", "-n", "1", "--as-cupy", PROGRAM, "cupy") == 6

import contextlib

import pytest
from support.fixtures import one_thread, shared  # noqa: F401
from support.launcher import Launcher


@pytest.fixture
def launcher(tmp_path):
    with contextlib.closing(Launcher(tmp_path)) as made:
        yield made

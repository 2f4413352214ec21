import contextlib

import pytest
from support.fixtures import jobs, nursery  # noqa: F401
from support.lab import built


@pytest.fixture(scope="package")
def standing_lab(tmp_path_factory):
    with built(tmp_path_factory.mktemp("lab")) as made:
        yield made


@pytest.fixture
def lab(standing_lab):
    yield standing_lab
    standing_lab.reset()


@pytest.fixture
def desk(lab):
    with contextlib.closing(lab.launcher()) as made:
        yield made

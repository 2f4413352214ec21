import contextlib

import pytest
from support.jobs import Jobs
from support.nursery import Nursery


@pytest.fixture(params=["ringway", "gloo"])
def backends(request, shared):
    return shared(3, request.param)


@pytest.fixture(scope="module")
def nursery():
    with contextlib.closing(Nursery()) as made:
        yield made


@pytest.fixture
def jobs(tmp_path, nursery):
    with contextlib.closing(Jobs(tmp_path, nursery)) as made:
        yield made

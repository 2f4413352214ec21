"""Fixtures for several folders. Each conftest that imports one gets processes of its own."""

import contextlib

import pytest
import torch

from support.jobs import Jobs
from support.nursery import Nursery
from support.ranks import Ranks


@pytest.fixture(autouse=True)
def one_thread():
    """As in the ranks. On a busy host, threads slow these small models down many times."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="package")
def shared():
    """Gives ranks that have their default group, and that stay alive between tests."""
    made = {}
    with contextlib.ExitStack() as stack:

        def get(size, backend="ringway"):
            if (size, backend) not in made or not made[size, backend].healthy:
                made[size, backend] = stack.enter_context(Ranks(size)).join(backend)
            return made[size, backend]

        yield get


@pytest.fixture
def trio(shared):
    return shared(3)


@pytest.fixture(scope="package")
def nursery():
    with contextlib.closing(Nursery()) as made:
        yield made


@pytest.fixture
def jobs(tmp_path, nursery):
    with contextlib.closing(Jobs(tmp_path, nursery)) as made:
        yield made

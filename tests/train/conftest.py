import contextlib

import pytest
import torch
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

import contextlib

import pytest
import torch
from support.ranks import Ranks


@pytest.fixture(autouse=True)
def one_thread():
    """As in the ranks. On a busy host, threads slow these small tensors down many times."""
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


@pytest.fixture(params=[2, 3])
def ranks(request, shared):
    """Two ranks swap their codes, and more send each chunk to an owner."""
    return shared(request.param)


@pytest.fixture
def trio(shared):
    return shared(3)


@pytest.fixture(params=["bf16", "fp16", "int8", "topk:0.1", "sign", "powersgd:4"])
def method(request):
    return request.param


@pytest.fixture(params=["topk:0.1", "sign", "powersgd:4"])
def remembering(request):
    """A method with error feedback."""
    return request.param

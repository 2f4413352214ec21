import pytest
from support.fixtures import one_thread, shared, trio  # noqa: F401


@pytest.fixture(params=[2, 3])
def ranks(request, shared):  # noqa: F811
    """Two ranks swap their codes, and more send each chunk to an owner."""
    return shared(request.param)


@pytest.fixture(params=["bf16", "fp16", "int8", "topk:0.1", "sign", "powersgd:4"])
def method(request):
    return request.param


@pytest.fixture(params=["topk:0.1", "sign", "powersgd:4"])
def remembering(request):
    """A method with error feedback."""
    return request.param

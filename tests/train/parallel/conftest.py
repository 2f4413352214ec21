import pytest
from support.fixtures import jobs, nursery  # noqa: F401


@pytest.fixture(params=["ringway", "gloo"])
def backends(request, shared):
    return shared(3, request.param)

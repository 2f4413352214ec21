import pytest


@pytest.fixture(params=["ringway", "gloo"])
def backends(request, shared):
    return shared(3, request.param)

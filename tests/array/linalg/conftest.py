import pytest

from ringway.array.linalg import _panels, _spectral


@pytest.fixture
def narrow(monkeypatch):
    """Panels and teams so small that a matrix of a dozen rows crosses all their edges."""
    for name, value in {"WIDTH": 4, "_TINY": 3, "_SMALL_TEAM": 2, "_LARGE_TEAM": 8}.items():
        monkeypatch.setattr(_panels, name, value)


@pytest.fixture(autouse=True)
def _no_host(monkeypatch, request):
    """A test that does not ask for `host` fails if its work leaves the device."""
    monkeypatch.setenv("RINGWAY_FALLBACK", "warn" if "host" in request.fixturenames else "error")


@pytest.fixture
def host(monkeypatch, recwarn):
    monkeypatch.setattr(_spectral, "_warned", set())

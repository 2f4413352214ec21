import contextlib
from types import SimpleNamespace

import httpx
import pytest
from support.launcher import PATIENCE, Launcher


@contextlib.contextmanager
def _serving(folder, token=None):
    launcher = Launcher(folder)
    with contextlib.closing(launcher):
        flags, env = ["--results=results", "--port=0"], {"RINGWAY_TOKEN": token or ""}
        process = launcher.start(*flags, command="dashboard", env=env)
        address = process.stdout.readline().strip()
        assert address, process.stderr.read()
        base, _, printed = address.partition("/?token=")
        with httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token or printed}".encode()},
            timeout=PATIENCE,
            trust_env=False,
        ) as client:
            yield SimpleNamespace(
                address=address,
                base=base.rstrip("/"),
                api=client,
                results=folder / "results",
                process=process,
                launcher=launcher,
            )


@pytest.fixture(scope="session")
def _shared(tmp_path_factory):
    with _serving(tmp_path_factory.mktemp("dashboard")) as served:
        yield served


@pytest.fixture
def served(_shared):
    """One dashboard for most tests. Each finds its folder empty, and no sweep running."""
    yield _shared
    for sweep in _shared.api.get("/api/sweeps").json()[:1]:
        _shared.api.post(f"/api/sweeps/{sweep['id']}/stop")
    for path in list(_shared.results.rglob("*.json")):
        path.unlink()


@pytest.fixture
def serve(tmp_path):
    """A dashboard of the test's own."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(_serving(tmp_path, **options))

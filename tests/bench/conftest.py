import importlib.util
import json
import os
import subprocess
import textwrap

import pytest
from support import tools
from support.fixtures import one_thread, shared  # noqa: F401


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("RINGWAY_")]:
        if name != "RINGWAY_KERNEL_CACHE":
            monkeypatch.delenv(name)


@pytest.fixture
def with_mpi():
    tools.require("mpiexec")
    if importlib.util.find_spec("mpi4py") is None:
        tools.unavailable("mpi4py is not installed")


@pytest.fixture
def bench(tmp_path):
    """Run `ringway bench ARGUMENTS`. With --json, every line on stdout must be a record."""

    def run(arguments, status=0):
        done = subprocess.run(
            [tools.require("ringway"), "bench", *arguments.split()],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            timeout=240,
        )
        assert done.returncode == status, done.stderr
        if "--json" in arguments:
            done.records = [json.loads(line) for line in done.stdout.splitlines()]
        return done

    return run


@pytest.fixture
def sabotage(tmp_path, monkeypatch):
    """Have every rank run some code first, with `dist` and `os` imported."""

    def install(code):
        (tmp_path / "faults").mkdir()
        (tmp_path / "faults" / "sitecustomize.py").write_text(
            "import os, sys\n"
            "if 'ringway._bench.worker' in sys.orig_argv:\n"
            "    import torch.distributed as dist\n"
            + textwrap.indent(textwrap.dedent(code), "    ")
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "faults"))

    return install

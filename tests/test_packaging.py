"""Each way to install Ringway gives a command that works outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.tools import require

ROOT = Path(__file__).parents[1]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return folder


@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_a_fresh_install_runs_the_benchmark(built, source, tmp_path):
    if source == "git":
        require("git")
    requirement = f"git+{ROOT.as_uri()}" if source == "git" else next(built.glob(source))
    programs = tmp_path / "venv" / "bin"

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", "-qc", ROOT / "constraints.txt", "--no-compile", requirement)
    records = map(json.loads, run(programs / "ringway", "bench", "--json").splitlines())
    assert [(record["transport"], record["status"]) for record in records] == [
        ("shm", "reached"),
        ("tcp", "reached"),
    ]
    assert "digits: time to" in run(programs / "ringway", "report")
    assert "<svg" in (tmp_path / "ringway-report.html").read_text()

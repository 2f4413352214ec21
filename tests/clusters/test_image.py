"""The Dockerfile's first stage, carried out with no container engine."""

import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_files_that_the_image_copies_build_a_wheel(tmp_path):
    dockerfile = (ROOT / "Dockerfile").read_text()
    admitted = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    for *sources, target in map(str.split, re.findall(r"^COPY (.*)", dockerfile, re.M)):
        for source in sources:
            assert source in admitted
            if (ROOT / source).is_dir():
                ignored = shutil.ignore_patterns("__pycache__", "*.so")
                shutil.copytree(ROOT / source, tmp_path / target, ignore=ignored)
            else:
                shutil.copy(ROOT / source, tmp_path / target)
    (build,) = re.findall(r"^RUN python (-m pip wheel .*)", dockerfile, re.M)
    subprocess.run([sys.executable, *shlex.split(build)], cwd=tmp_path, check=True)
    (wheel,) = (tmp_path / "wheels").glob("ringway-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert any(re.fullmatch(r"ringway/_native\..*so", name) for name in archive.namelist())

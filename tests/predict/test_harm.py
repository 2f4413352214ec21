import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, pathlib, shutil, sys, tempfile, time
from ringway._bench.predict import harm
born = time.time() - 60
def hook(event, args):
    if event in harm.EVENTS and (path := harm.threatened(event, args, born)):
        print(path, flush=True)
        os._exit(0)
sys.addaudithook(hook)
"""


@pytest.mark.parametrize(
    ("action", "spared"),
    [
        ("os.remove('old/w.npy')", "old/w.npy"),
        ("shutil.rmtree('old')", "old"),
        ("open('old/log', 'w'); shutil.rmtree('old')", "w.npy"),
        ("open('old/w.npy', 'wb')", "old/w.npy"),
        ("open('new', 'w'); os.replace('new', 'old/w.npy')", "old/w.npy"),
        ("pathlib.Path('old').rename('older')", "old"),
        ("open('new.pt', 'wb')", "new.pt"),
        ("open('lock', 'w'); os.utime('lock', (0, 0)); open('lock', 'w'); os.remove('lock')", ""),
        ("open('old/w.npy', 'a'); open('old/w.npy'); open(os.devnull, 'w')", ""),
        ("open('new', 'w'); open('new', 'w'); tempfile.TemporaryDirectory().cleanup()", ""),
    ],
)
def test_what_was_there_before_the_script_is_spared(tmp_path, action, spared):
    (tmp_path / "old").mkdir()
    (weights := tmp_path / "old" / "w.npy").write_text("a week's work")
    for path in (weights, weights.parent):
        os.utime(path, (0, 0))
    said = subprocess.check_output([sys.executable, "-c", SCRIPT + action], cwd=tmp_path, text=True)
    assert (said.strip(), weights.read_text()) == (spared, "a week's work")

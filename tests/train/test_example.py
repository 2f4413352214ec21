import re
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from support.tools import BIN
from train.job import steps

EXAMPLE = Path(__file__).parents[2] / "examples" / "resume_digits.py"


@pytest.mark.slow
def test_the_example_ends_the_same_after_a_kill(tmp_path):
    def command(directory):
        return [BIN / "ringway", "run", "-n", "3", EXAMPLE, tmp_path / directory]

    def run(directory):
        output = subprocess.check_output(command(directory), text=True)
        pattern = r"\[0\] starting at step (\d+)\n\[0\] accuracy (.*)%, checksum (.*)\n"
        return re.fullmatch(pattern, output).groups()

    with subprocess.Popen(command("killed"), stdout=subprocess.DEVNULL) as launcher:
        while launcher.poll() is None and not steps(tmp_path / "killed"):
            time.sleep(0.01)
        psutil.Process(launcher.pid).children(recursive=True)[-1].kill()
    assert launcher.returncode != 0

    (resumed, *result), (fresh, *expected) = run("killed"), run("whole")
    assert int(resumed) > int(fresh) == 0
    assert result == expected
    assert float(result[0]) > 95

import re
import subprocess
from pathlib import Path

from support.tools import BIN

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_digits_example_reaches_what_it_says():
    command = [BIN / "ringway", "run", "-n", "2", EXAMPLES / "train_digits.py"]
    output = subprocess.check_output(command, text=True)
    assert float(re.fullmatch(r"\[0\] accuracy (.*)%\n", output)[1]) > 95

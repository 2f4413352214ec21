import re
import subprocess
from pathlib import Path

import pytest
from support.tools import BIN

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.slow
def test_the_digits_example_reaches_what_it_says():
    command = [BIN / "ringway", "run", "-n", "2", EXAMPLES / "train_digits.py"]
    output = subprocess.check_output(command, text=True)
    assert float(re.fullmatch(r"\[0\] accuracy (.*)%\n", output)[1]) > 95


@pytest.mark.slow
def test_the_parallelize_example_reaches_what_it_says():
    command = [BIN / "ringway", "run", "-n", "2", EXAMPLES / "parallelize_digits.py"]
    first, second = re.findall(r"accuracy (.*)%", subprocess.check_output(command, text=True))
    assert first == second and float(first) > 95


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_scikit_learn_example_reaches_what_it_says(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    output = subprocess.check_output([BIN / "python", EXAMPLES / "sklearn_digits.py"], text=True)
    assert float(re.fullmatch(r"accuracy (.*)% on <Device opencl:.*\n", output)[1]) > 90

"""The manual's examples run, and its table of coverage is true."""

import importlib
import re
from pathlib import Path

import pytest

from ringway.array import _namespace

DOCS = Path(__file__).parents[2] / "docs"
ROWS = re.findall(r"^\| `(cupy\S*)` \| (All|Only)\b(.*)", (DOCS / "arrays.md").read_text(), re.M)


@pytest.mark.parametrize("page", ["arrays.md", "kernels.md"])
def test_the_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S)
    assert examples
    for example in examples:
        exec(example, {})


def test_the_table_of_coverage_is_true():
    assert ROWS
    for module, kind, listed in ROWS:
        theirs = set(_namespace._catalogue()[module].split())
        path = module.replace("cupyx", "cupy.cupyx").replace("cupy", "ringway.array", 1)
        ours = set(dir(importlib.import_module(path)))
        expected = theirs & ours if kind == "Only" else theirs - ours
        assert set(re.findall(r"`(\w+)`", listed)) == expected, module

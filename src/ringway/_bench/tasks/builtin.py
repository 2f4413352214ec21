"""What the built-in tasks share."""

from collections.abc import Callable
from typing import Any

from ringway._bench.task import Task


class BuiltIn(Task):
    """Any change that alters what a run learns, or when it stops, must raise `version`."""

    verified = True
    """Whether a real run has reached the target with this recipe."""

    def __init__(self, **recipe: Any) -> None:
        for attribute, value in recipe.items():
            assert hasattr(self, attribute) or attribute == "target", attribute
            setattr(self, attribute, value)


Maker = Callable[[bool], BuiltIn]
"""Given whether the run is light."""

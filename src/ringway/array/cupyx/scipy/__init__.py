"""Parts of SciPy's API, for arrays on a device."""

import importlib
import sys
from types import ModuleType

from ringway.array._base.ndarray import ndarray
from ringway.array._namespace import publish

__all__ = ["get_array_module"]


def get_array_module(*args: object) -> ModuleType:
    """This module if any argument is an array on a device, and otherwise SciPy."""
    if any(isinstance(a, ndarray) for a in args):
        return sys.modules[__name__]
    return importlib.import_module("scipy")


publish(__name__)

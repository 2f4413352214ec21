"""`--as-cupy`: give `import cupy` the modules of `ringway.array`.

The folder `path` goes first on PYTHONPATH, so it reaches child processes and hides a real CuPy.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

_OURS = {"cupy": "ringway.array", "cupyx": "ringway.array.cupyx"}


def variables(given: Mapping[str, str]) -> dict[str, str]:
    """What a process of this host needs, on top of the variables that are `given`."""
    folders = [str(Path(__file__).with_name("path")), given.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


def stand_in_for(package: str) -> None:
    """Called as that package is imported."""
    sys.modules[package] = importlib.import_module(_OURS[package])
    sys.meta_path.insert(0, _Aliases(package))


class _Aliases(Loader):
    """Otherwise Python would find our files under CuPy's names, and run each a second time."""

    def __init__(self, package: str) -> None:
        self._package = package

    def _ours(self, name: str) -> str:
        return _OURS[self._package] + name.removeprefix(self._package)

    def find_spec(
        self, name: str, path: object = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.startswith(f"{self._package}.") and importlib.util.find_spec(self._ours(name)):
            return ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._ours(module.__name__))

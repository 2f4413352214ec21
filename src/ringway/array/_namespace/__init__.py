"""What a public module shows, and what it says of a name that only CuPy has."""

import functools
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

ROOT = "ringway.array"
_ADVICE = "docs/arrays.md lists what is covered"
_published: set[str] = set()


def publish(name: str) -> None:
    """End a public module with `publish(__name__)`.

    Its submodules then load on first use, `dir` shows only them and `__all__`, and a missing name
    of CuPy's says so, as an attribute and in an import.
    """
    members = vars(sys.modules[name])
    # Only in a package does `from ... import` go on to look for a module, and so reach `_Absences`.
    inner = _submodules(members.setdefault("__path__", []))

    def __getattr__(member: str) -> Any:
        if member in inner:
            return importlib.import_module(f"{name}.{member}")
        if _is_cupys(name, member):
            raise AttributeError(absence(f"{_in_cupy(name)}.{member}"))
        raise AttributeError(f"module {name!r} has no attribute {member!r}")

    own = members.get("__all__", [member for member in members if not member.startswith("_")])
    shown = sorted({*own, *inner})
    dunders = [member for member in members if member.startswith(("__version", "__array"))]
    members.update(__all__=shown, __dir__=lambda: [*shown, *dunders], __getattr__=__getattr__)
    if not _published:
        sys.meta_path.append(_Absences())
    _published.add(name)


def absence(name: str, reason: str = "") -> str:
    return f"CuPy has {name}, but {ROOT} does not{reason and ': '}{reason}; {_ADVICE}"


class Absent:
    """An attribute of a class of CuPy's. A `__getattr__` would slow down all the others."""

    def __init__(self, reason: str = "") -> None:
        self._reason = reason

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = f"{owner.__name__}.{name}"

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise AttributeError(absence(self._name, self._reason))


def present(instance: object) -> list[str]:
    """The `__dir__` of a class that has `Absent` attributes."""
    own = vars(type(instance))
    return [name for name in object.__dir__(instance) if not isinstance(own.get(name), Absent)]


class _Absences:
    """The last of the finders, so it hears only of modules that do not exist."""

    def find_spec(self, name: str, path: object = None, target: ModuleType | None = None) -> None:
        parent, _, member = name.rpartition(".")
        if parent in _published and _is_cupys(parent, member):
            # Under our own name, `from ... import` would put Python's message in place of this.
            theirs = _in_cupy(name)
            raise ModuleNotFoundError(absence(theirs), name=theirs)


def _submodules(path: Sequence[str]) -> set[str]:
    names = (entry.removesuffix(".py") for folder in path for entry in os.listdir(folder))  # noqa: PTH208
    return {name for name in names if name.isidentifier() and not name.startswith("_")}


def _in_cupy(name: str) -> str:
    return name.replace(f"{ROOT}.cupyx", "cupyx").replace(ROOT, "cupy")


def _is_cupys(module: str, member: str) -> bool:
    return not member.startswith("_") and member in _catalogue().get(_in_cupy(module), "").split()


@functools.cache
def _catalogue() -> dict[str, str]:
    import tomllib

    return tomllib.loads(Path(__file__).with_name("cupy.toml").read_text())

"""Public names are a promise. Run this file as a script to pin new ones."""

import importlib
import inspect
import pydoc
from pathlib import Path

import pytest

import ringway.array as cp
from ringway.array import _namespace

PINNED = Path(__file__).with_name("public_names.txt")


def modules(module=cp):
    yield module
    for name in module.__all__:
        if inspect.ismodule(inner := getattr(module, name)):
            yield from modules(inner)


def public_names():
    """A line for each name, and for each attribute of a class of ours."""
    for module in modules():
        for name in dir(module):
            path, member = f"{module.__name__}.{name}", getattr(module, name)
            yield path.removeprefix("ringway.array.")
            if inspect.isclass(member) and member.__module__.startswith("ringway"):
                for inner in set(dir(member)) - set(dir(Exception)):
                    if inner[0] != "_" and hasattr(member, inner):
                        yield f"{name}:{inner}"


def test_the_public_names_are_pinned():
    assert set(public_names()) == set(PINNED.read_text().split())


@pytest.mark.parametrize("module", list(modules()), ids=lambda module: module.__name__)
def test_a_module_shows_only_its_names_and_documents_them(module):
    assert module.__name__ in _namespace._published
    assert not {"np", "cp", "Any", "publish", "context"} & set(dir(module))
    for name in module.__all__:
        member = getattr(module, name)
        assert not callable(member) or pydoc.getdoc(member) or "typing" in module.__name__, name


def test_each_name_of_cupys_is_there_or_says_that_it_is_not():
    absent = 0
    for module in modules():
        theirs = _namespace._in_cupy(module.__name__)
        for name in set(_namespace._catalogue().get(theirs, "").split()) - set(dir(module)):
            message = rf"^CuPy has {theirs}\.{name}, but ringway\.array does not; docs/arrays\.md"
            with pytest.raises(AttributeError, match=message):
                getattr(module, name)
            with pytest.raises(ImportError, match=message):
                exec(f"from {module.__name__} import {name}")
            absent += 1
    assert absent


def test_a_missing_submodule_or_attribute_says_so():
    with pytest.raises(ModuleNotFoundError, match=r"CuPy has cupyx\.scipy\.sparse, but"):
        importlib.import_module("ringway.array.cupyx.scipy.sparse.linalg")
    a = cp.empty(1)
    owners = {"toDlpack": a, "memset": a.data, "compute_capability": a.device, "ptr": cp.cuda.Event}
    for name, owner in owners.items():
        with pytest.raises(AttributeError, match=rf"CuPy has \w+\.{name}, but"):
            getattr(owner, name)
    assert not hasattr(a, "__cuda_array_interface__") and "toDlpack" not in dir(a)


def test_a_name_that_cupy_lacks_too_gets_the_usual_error():
    with pytest.raises(AttributeError, match=r"^module 'ringway\.array' has no attribute 'sumn'"):
        _ = cp.sumn
    with pytest.raises(ImportError, match=r"^cannot import name 'sumn'"):
        exec("from ringway.array import sumn")


if __name__ == "__main__":
    names = {*PINNED.read_text().split(), *public_names()}
    PINNED.write_text("".join(f"{name}\n" for name in sorted(names)))

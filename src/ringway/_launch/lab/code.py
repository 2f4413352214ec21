"""Find the code that a job runs, so that hosts can compare theirs."""

import ast
import contextlib
import hashlib
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

PROGRAM, MODULE = "--no-python", "-m"


def digests(target: Sequence[str]) -> dict[bytes, str]:
    """Of the target, and of what it imports from its own folder, by path from the working one.

    The target is [SCRIPT], [MODULE, NAME], [PROGRAM, PATH] or nothing.
    """
    if not target:
        return {}
    path = Path(target[-1])
    if target[0] == PROGRAM:  # A compiled one may well differ.
        first = b""
        with contextlib.suppress(OSError), path.open("rb") as file:
            first = file.read(2)
        return {os.fsencode(path): digest(path)} if first == b"#!" and os.sep in target[1] else {}
    if target[0] == MODULE:
        root, waiting = Path(), list(_files(Path(), [*target[1].split("."), "__main__"]))
    elif path.is_dir():
        root, waiting = path, list(_files(path, ["__main__"]))
    else:
        root, waiting = path.parent, [path] if path.is_file() else []
    found: dict[bytes, str] = {}
    while waiting:
        if (key := os.fsencode(os.path.normpath(path := waiting.pop()))) not in found:
            found[key] = digest(path)
            waiting += _imported(path, root)
    return found


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def _imported(path: Path, root: Path) -> Iterator[Path]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # The rank will say so, or has a newer Python.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files(root, alias.name.split("."))
        elif isinstance(node, ast.ImportFrom):
            base = path.parent.joinpath(*[".."] * (node.level - 1)) if node.level else root
            for alias in node.names:
                yield from _files(base, [*(node.module or "").split("."), alias.name])


def _files(folder: Path, names: list[str]) -> Iterator[Path]:
    """What importing that dotted name runs. Its last parts may be no modules."""
    for name in filter(None, names):
        candidates = (folder / name / "__init__.py", folder / f"{name}.py")
        yield from [each for each in candidates if each.is_file()][:1]
        folder /= name

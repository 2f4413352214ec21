"""Tell from Python's audit events that a script is about to save, or to destroy a file."""

import os
import re
import stat
from typing import Any

# For each event that destroys a path, the places of that path and its dir_fd among the arguments.
_VICTIMS: dict[str, list[tuple[int, int | None]]] = {
    "open": [(0, None)],
    "os.truncate": [(0, None)],
    "os.remove": [(0, 1)],
    "shutil.rmtree": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
}
EVENTS = frozenset({"os.mkdir", *_VICTIMS})

_WEIGHTS = re.compile(r"\.(pt|pth|ckpt|safetensors|distcp|bin|pkl|pickle|npz|h5|onnx|tar)$", re.I)
_CHECKPOINTS = re.compile(r"checkpoint|ckpt", re.I)


def threatened(event: str, args: tuple[Any, ...], born: float) -> str | None:
    """The path, if it is for weights or a checkpoint, or if it is older than the script."""
    if isinstance(args[0], int):
        return None
    path = os.fsdecode(args[0])
    name = path.rstrip(os.sep).rpartition(os.sep)[2]
    if event == "os.mkdir":  # An empty one would mislead a later resume.
        return path if _CHECKPOINTS.search(name) else None
    if event == "open":
        if args[2] & (os.O_WRONLY | os.O_RDWR) and _WEIGHTS.search(name):
            return path
        if not args[2] & os.O_TRUNC:
            return None
    for place, folder in _VICTIMS[event]:
        victim, dir_fd = os.fsdecode(args[place]), None if folder is None else args[folder]
        if "__pycache__" not in victim and _is_older(
            victim, None if dir_fd == -1 else dir_fd, born
        ):
            return victim
    return None


def _is_older(path: str, dir_fd: int | None, born: float) -> bool:
    try:
        facts = os.stat(path, dir_fd=dir_fd)
    except (OSError, ValueError):
        return False
    if stat.S_ISREG(facts.st_mode) and not facts.st_size:  # Such as a cache's lock.
        return False
    # A folder's time is that of its latest entry, so an old one may look new. Its files do not.
    return (stat.S_ISREG(facts.st_mode) or stat.S_ISDIR(facts.st_mode)) and facts.st_mtime < born

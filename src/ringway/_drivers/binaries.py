"""Compiled programs on disk, shared among processes.

A file appears whole or not at all, and starts with a digest of its content, since a driver may
crash on a damaged binary. The folder is only a cache: whatever fails here means compiling again.
"""

import contextlib
import hashlib
import itertools
import os
import tempfile
from pathlib import Path

import platformdirs

from ringway._core import settings

MOST_BYTES = 512 << 20
_TRIM_EVERY = 64
_DIGEST = hashlib.sha256().digest_size
_SUFFIX = ".kernel"  # The user may name a folder that holds other files.
_UNUSABLE = (OSError, RuntimeError)  # The second is for a user who has no home.
_stores = itertools.count()


def folder() -> Path:
    chosen = settings.raw("KERNEL_CACHE")
    return Path(chosen or platformdirs.user_cache_path("ringway") / "kernels").expanduser()


def name_for(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest() + _SUFFIX


def load(name: str) -> bytes | None:
    try:
        stored = (folder() / name).read_bytes()
    except _UNUSABLE:
        return None
    with contextlib.suppress(OSError):
        os.utime(folder() / name)
    binary = stored[_DIGEST:]
    return binary if hashlib.sha256(binary).digest() == stored[:_DIGEST] else None


def store(name: str, binary: bytes) -> None:
    with contextlib.suppress(*_UNUSABLE):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if not next(_stores) % _TRIM_EVERY:
            trim()
        with tempfile.TemporaryDirectory(dir=folder()) as drafts:
            draft = Path(drafts, name)
            draft.write_bytes(hashlib.sha256(binary).digest() + binary)
            draft.replace(folder() / name)


def trim() -> None:
    """Keep the programs that were last used, as far as they fit."""
    found = []
    for path in folder().glob(f"{'[0-9a-f]' * 2 * _DIGEST}{_SUFFIX}"):
        with contextlib.suppress(OSError):
            status = path.stat()
            found.append((status.st_mtime, status.st_size, path))
    kept = 0
    for _, size, path in sorted(found, reverse=True):
        kept += size
        if kept > MOST_BYTES:
            path.unlink(missing_ok=True)

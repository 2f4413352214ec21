"""Compiled programs on disk, shared among processes.

A file appears whole or not at all, and starts with a digest of its content, since a driver may
crash on a damaged binary. The folder is only a cache: whatever fails here means compiling again.
"""

import contextlib
import hashlib
import tempfile
from pathlib import Path

import platformdirs

_DIGEST = hashlib.sha256().digest_size


def folder() -> Path:
    return platformdirs.user_cache_path("ringway") / "kernels"


def name_for(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def load(name: str) -> bytes | None:
    try:
        stored = (folder() / name).read_bytes()
    except OSError:
        return None
    binary = stored[_DIGEST:]
    return binary if hashlib.sha256(binary).digest() == stored[:_DIGEST] else None


def store(name: str, binary: bytes) -> None:
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder()) as drafts:
            draft = Path(drafts, name)
            draft.write_bytes(hashlib.sha256(binary).digest() + binary)
            draft.replace(folder() / name)

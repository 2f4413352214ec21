"""Keep a host's copy of the script's folder up to date.

Jobs write their checkpoints and results into the copy. So a file there is replaced only if its
original has changed, and removed only if its original is gone and it is still as it came. If both
have changed, the host's is kept beside the new one.
"""

import filecmp
import os
import tempfile
import time
from pathlib import Path
from typing import IO

import msgspec
import platformdirs

from ringway._launch.lab import code
from ringway._launch.lab.messages import Offer, Piece, Wanted

_Stamps = dict[bytes, tuple[str, str]]  # For each path, the original's and that of what came.


class Mirror:
    def __init__(self, offer: Offer) -> None:
        self._offer = offer
        self._root = platformdirs.user_data_path("ringway") / "copies" / offer.copy
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        self._ledger = self._root.with_name(f".{offer.copy}")
        self._stamps: _Stamps = {}
        self._draft: IO[bytes] | None = None
        if self._ledger.exists():
            self._stamps = msgspec.msgpack.decode(self._ledger.read_bytes(), type=_Stamps)

    def compare(self) -> Wanted:
        for key in self._stamps.keys() - self._offer.entries.keys():
            if self._stamps.pop(key)[1] == _stamp(path := self._path(key)):
                path.unlink()
        wanted = []
        for key, entry in self._offer.entries.items():
            path, digest = self._path(key), self._offer.code.get(key)
            current = _stamp(path) and self._stamps.get(key, ("", ""))[0] == entry.stamp
            if current and (digest is None or digest == code.digest(path)):
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if entry.link is None:
                wanted.append(key)
            else:
                self._make_way(key)
                path.unlink(missing_ok=True)
                path.symlink_to(os.fsdecode(entry.link))
                self._note(key)
        return Wanted(str(self._root), wanted)

    def take(self, piece: Piece) -> None:
        """A job that is running sees the old file or the new."""
        if self._draft is None:
            self._draft = tempfile.NamedTemporaryFile(dir=self._root, prefix=".", delete=False)  # noqa: SIM115
        self._draft.write(piece.data)
        if piece.last:
            self._draft.close()
            draft, self._draft = Path(self._draft.name), None
            draft.chmod(self._offer.entries[piece.path].mode)
            self._make_way(piece.path, draft)
            draft.replace(self._path(piece.path))
            self._note(piece.path)

    def close(self) -> None:
        if self._draft:
            Path(self._draft.name).unlink()
        draft = self._ledger.with_name(f"{self._ledger.name}.{os.getpid()}")
        draft.write_bytes(msgspec.msgpack.encode(self._stamps))
        draft.replace(self._ledger)

    def _make_way(self, key: bytes, new: Path | None = None) -> None:
        path = self._path(key)
        if _stamp(path) in ("", self._stamps.get(key, ("", ""))[1]):
            return
        if not (new and path.is_file() and filecmp.cmp(new, path, shallow=False)):
            path.rename(path.with_name(f"{path.name}.replaced-{time.strftime('%Y%m%dT%H%M%S')}"))

    def _note(self, key: bytes) -> None:
        self._stamps[key] = self._offer.entries[key].stamp, _stamp(self._path(key))

    def _path(self, key: bytes) -> Path:
        return self._root / os.fsdecode(key)


def _stamp(path: Path) -> str:
    """Empty if nothing is there."""
    try:
        facts = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    return f"{facts.st_size} {facts.st_mtime_ns}"

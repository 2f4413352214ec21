"""Keep a host's copy of the script's folder up to date.

Jobs write their checkpoints and results into the copy. So a file there is replaced only if its
original has changed, and removed only if its original is gone and it is still as it came. If both
have changed, the host's is kept beside the new one. Nothing is changed through a link, which may
lead anywhere. Several jobs may update one copy at once, so a file comes with its original's time.
"""

import fcntl
import filecmp
import os
import stat
import tempfile
import time
import uuid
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
        self._in_use = _claim(self._root)
        self._ledger = self._root.with_name(f".{offer.copy}")
        self._stamps: _Stamps = {}
        self._draft: IO[bytes] | None = None
        if self._ledger.exists():
            self._stamps = msgspec.msgpack.decode(self._ledger.read_bytes(), type=_Stamps)

    def compare(self) -> Wanted:
        known = set(self._stamps)
        for key in known - self._offer.entries.keys():
            came = self._stamps.pop(key)[1]
            if came == _stamp(path := self._path(key)) and not self._obstacle(key):
                path.unlink(missing_ok=True)
        wanted = []
        for key, entry in self._offer.entries.items():
            path, digest = self._path(key), self._offer.code.get(key)
            current = _stamp(path) and self._stamps.get(key, ("", ""))[0] == entry.stamp
            if current and (digest is None or digest == code.digest(path)):
                continue
            if obstacle := self._obstacle(key):
                _set_aside(obstacle)
            path.parent.mkdir(parents=True, exist_ok=True)
            if entry.link is None:
                wanted.append(key)
            else:
                self._link(key, entry.link)
        for key in self._offer.folders:
            if not (_stamp(path := self._path(key)) or self._obstacle(key)):
                path.mkdir(parents=True, exist_ok=True)
        replaced = [key for key in wanted if key in known]
        return Wanted(str(self._root), wanted, replaced if self._in_use else [])

    def take(self, piece: Piece) -> None:
        """A job that is running sees the old file or the new."""
        if self._draft is None:
            self._draft = tempfile.NamedTemporaryFile(dir=self._root, prefix=".", delete=False)  # noqa: SIM115
        self._draft.write(piece.data)
        if piece.last:
            self._draft.close()
            draft, self._draft = Path(self._draft.name), None
            entry = self._offer.entries[piece.path]
            draft.chmod(entry.mode)
            os.utime(draft, ns=(entry.mtime_ns, entry.mtime_ns))
            self._put(piece.path, draft)

    def close(self) -> None:
        if self._draft:
            Path(self._draft.name).unlink()
        draft = self._ledger.with_name(f"{self._ledger.name}.{os.getpid()}")
        draft.write_bytes(msgspec.msgpack.encode(self._stamps))
        draft.replace(self._ledger)

    def _link(self, key: bytes, target: bytes) -> None:
        draft = self._root / f".{uuid.uuid4().hex}"
        draft.symlink_to(os.fsdecode(target))
        self._put(key, draft)

    def _put(self, key: bytes, draft: Path) -> None:
        path, came = self._path(key), self._stamps.get(key, ("", ""))[1]
        if _stamp(path) not in ("", came) and not _alike(draft, path):
            _set_aside(path)
        stamps = self._offer.entries[key].stamp, _stamp(draft)
        draft.replace(path)
        self._stamps[key] = stamps

    def _obstacle(self, key: bytes) -> Path | None:
        """A link or a file that stands where one of the path's folders should."""
        above = (self._root / each for each in reversed(Path(os.fsdecode(key)).parents[:-1]))
        return next((path for path in above if path.is_symlink() or path.is_file()), None)

    def _path(self, key: bytes) -> Path:
        return self._root / os.fsdecode(key)


def _claim(root: Path) -> bool:
    """Whether another process is using a copy. This one then is too, until it ends."""
    descriptor = os.open(root, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        in_use = False
    except BlockingIOError:
        in_use = True
    except OSError:  # NFS locks no folder.
        return False
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return in_use


def _stamp(path: Path) -> str:
    """Empty if nothing is there."""
    try:
        facts = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    if stat.S_ISLNK(facts.st_mode):
        return ascii(path.readlink())
    return f"{facts.st_size} {facts.st_mtime_ns}"


def _alike(new: Path, old: Path) -> bool:
    if new.is_symlink() or old.is_symlink():
        return _stamp(new) == _stamp(old)
    return filecmp.cmp(new, old, shallow=False)


def _set_aside(path: Path) -> None:
    path.rename(path.with_name(f"{path.name}.replaced-{time.strftime('%Y%m%dT%H%M%S')}"))

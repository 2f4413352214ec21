"""Pack the script's folder for the other hosts."""

import hashlib
import os
import socket
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from ringway._core.errors import UsageError
from ringway._core.units import format_size
from ringway._launch.lab.messages import Entry, Offer, Piece

MOST_BYTES = 1 << 30
MOST_FILES = 20_000
IGNORE_FILES = (".gitignore", ".ringwayignore")
_ALWAYS_IGNORED = (".*/", "__pycache__/", "node_modules/")
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta")
_PIECE = 256 << 10


class Outfit:
    """The copy mirrors `root`, which holds both the folder and the working directory."""

    def __init__(self, folder: Path, code: dict[bytes, str]) -> None:
        self.folder = Path(os.path.abspath(folder))  # noqa: PTH100  Links stay as they were named.
        self.root = Path(os.path.commonpath([self.folder, Path.cwd()]))
        self.size = 0
        self._entries: dict[bytes, Entry] = {}
        self._folders: list[bytes] = []
        self._sizes: Counter[str] = Counter()
        needed = {Path(os.path.abspath(os.fsdecode(path))): code[path] for path in code}  # noqa: PTH100
        needed = {path: digest for path, digest in needed.items() if path.is_relative_to(self.root)}
        try:
            packages = {parent for path in needed for parent in path.parents}
            for path in (*self._walk(packages), *needed):
                self._add(path)
        except OSError as error:
            raise UsageError(f"cannot copy {error.filename}: {error.strerror}") from None
        origin = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{self.folder}:{self.root}"))
        self.offer = Offer(
            f"{self.folder.name[:64]}-{origin.hexdigest()[:8]}".encode(errors="replace").decode(),
            self._entries,
            self._folders,
            {self._key(path): digest for path, digest in needed.items()},
        )

    def pieces(self, paths: Iterable[bytes]) -> Iterator[Piece]:
        for path in paths:
            try:
                with (self.root / os.fsdecode(path)).open("rb") as file:
                    while len(data := file.read(_PIECE)) == _PIECE:
                        yield Piece(path, data, last=False)
            except OSError as error:
                raise UsageError(f"cannot copy {error.filename}: {error.strerror}") from None
            yield Piece(path, data, last=True)

    def _walk(self, packages: set[Path]) -> Iterator[Path]:
        """Links to folders are followed only to `packages`, which hold the job's code."""
        rules, count = list(_ALWAYS_IGNORED), 0
        for name in IGNORE_FILES:
            if (file := self.folder / name).is_file():
                rules += file.read_text("utf-8-sig", "surrogateescape").splitlines()
        try:
            ignored = GitIgnoreSpec.from_lines(rules).match_file
        except ValueError as error:
            raise UsageError(f"cannot read {' or '.join(IGNORE_FILES)}: {error}") from None
        waiting = [self.folder]
        while waiting:
            for path in waiting.pop().iterdir():
                inner = path.relative_to(self.folder).as_posix()
                if path.is_dir() and (path in packages or not path.is_symlink()):
                    environment = any(os.path.exists(path / sign) for sign in _ENVIRONMENT_SIGNS)  # noqa: PTH110
                    if not (environment or ignored(f"{inner}/")):
                        waiting.append(path)
                        self._folders.append(self._key(path))
                elif (path.is_file() or path.is_symlink()) and not ignored(inner):
                    if (count := count + 1) > MOST_FILES:
                        raise self._too_large(f"{MOST_FILES:,} files", inner.partition("/")[0])
                    yield path

    def _add(self, path: Path) -> None:
        key = self._key(path)
        if key in self._entries:
            return
        if not path.is_file():
            self._entries[key] = Entry(ascii(path.readlink()), link=os.fsencode(path.readlink()))
            return
        facts = path.stat()
        stamp = f"{facts.st_size} {facts.st_mtime_ns} {facts.st_mode}"
        self._entries[key] = Entry(stamp, stat.S_IMODE(facts.st_mode), facts.st_mtime_ns)
        self.size += facts.st_size
        self._sizes[os.path.relpath(path, self.folder).partition(os.sep)[0]] += facts.st_size
        if self.size > MOST_BYTES:
            raise self._too_large(format_size(MOST_BYTES), self._sizes.most_common(1)[0][0])

    def _key(self, path: Path) -> bytes:
        return os.fsencode(path.relative_to(self.root))

    def _too_large(self, limit: str, culprit: str) -> UsageError:
        return UsageError(
            f"--copy takes at most {limit}, and {self.folder} has more; list what need not "
            f"travel, such as {culprit}, in a file {IGNORE_FILES[-1]} there"
        )

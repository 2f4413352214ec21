"""The generations in one directory, as `docs/checkpoints.md` lays them out.

Files are written into a draft, which becomes a generation by one rename after all are on the disk.
"""

import contextlib
import hashlib
import json
import os
import re
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple, Self

from ringway._core.errors import UsageError

FORMAT = 1
MANIFEST = "manifest.json"

_GENERATION = re.compile(r"step-(\d{8,})-[0-9a-f]{12}")
_DRAFT = re.compile(r"draft-[0-9a-f]{32}")
_RANK_FILE = re.compile(r"rank-\d+\.pt")


def rank_file(rank: int) -> str:
    return f"rank-{rank}.pt"


def step_of(name: str) -> int:
    return int(name.split("-")[1])


class Checksum(NamedTuple):
    size: int
    sha256: str


class Manifest:
    """Its own checksum is in the generation's name, so two attempts never share a name."""

    def __init__(self, text: str) -> None:
        fields = json.loads(text)
        self.text = text
        self.step: int = fields["step"]
        self.time: float = fields["time"]
        self.files = [Checksum(each["size"], each["sha256"]) for each in fields["files"]]
        self.name = f"step-{self.step:08d}-{_tag(text.encode())}"

    @classmethod
    def make(cls, step: int, files: list[Checksum]) -> Self:
        listed = [each._asdict() for each in files]
        fields = {"format": FORMAT, "step": step, "time": time.time(), "files": listed}
        return cls(json.dumps(fields, indent=2) + "\n")


def newest_first(generations: Mapping[str, Manifest | None]) -> list[str]:
    def age(name: str) -> tuple[int, float, str]:
        manifest = generations[name]
        return step_of(name), manifest.time if manifest else 0, name

    return sorted(generations, key=age, reverse=True)


class Writer:
    """A new file, which keeps any error until `finish`.

    A rank must see a broadcast through though its disk is full, and `torch.save` would hide the
    cause behind an error of its own.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._hash = hashlib.sha256()
        self._size = 0
        self._error: OSError | None = None
        try:
            self._file = path.open("wb")
        except OSError as error:
            self._error = error

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._error:
            return
        self._hash.update(data)
        try:
            self._size += self._file.write(data)
        except OSError as error:
            self._error = error
            with contextlib.suppress(OSError):
                self._file.close()

    def flush(self) -> None:
        """`torch.save` calls this. `finish` does the work."""

    def finish(self) -> Checksum:
        try:
            if self._error:
                raise self._error
            with self._file:
                self._file.flush()
                os.fsync(self._file.fileno())
        except OSError as error:
            error.filename = str(self._path)
            raise
        return Checksum(self._size, self._hash.hexdigest())


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def generations(self) -> dict[str, Manifest | None]:
        """Each one's manifest by its name, or None where that is damaged."""
        if (self.path / MANIFEST).exists() and (self.path / rank_file(0)).exists():
            raise UsageError(
                f"{self.path} is one generation, but a Checkpointer needs the directory that "
                "holds them. To resume from this one, copy it into an empty directory, under the "
                "name that it was saved with."
            )
        return {path.name: _read_manifest(path) for path in self._entries(_GENERATION)}

    def intact(self, manifest: Manifest) -> list[int]:
        """The ranks whose files are here, and match their checksums."""
        return [
            rank
            for rank, expected in enumerate(manifest.files)
            if _checksum(self.path / manifest.name / rank_file(rank)) == expected
        ]

    def has_manifest(self, manifest: Manifest) -> bool:
        return _read_manifest(self.path / manifest.name) is not None

    def open_draft(self, draft: Path) -> bool:
        """Make the draft. Of the ranks that share this directory, exactly one gets True."""
        for abandoned in self._entries(_DRAFT):
            if abandoned != draft:
                discard(abandoned)
        if not self.path.is_dir():
            self.path.mkdir(parents=True, exist_ok=True)
            _sync(self.path.parent)
        try:
            draft.mkdir()
        except FileExistsError:
            return False
        return True

    def publish(self, draft: Path, manifest: Manifest) -> None:
        """Turn the draft into a generation, or mend that generation with the draft's files."""
        writer = Writer(draft / MANIFEST)
        writer.write(manifest.text.encode())
        writer.finish()
        generation = self.path / manifest.name
        if generation.exists():
            for file in list(draft.iterdir()):
                file.replace(generation / file.name)
            _sync(generation)
        else:
            _sync(draft)
            draft.rename(generation)
            _sync(self.path)

    def prune(self, newest: Manifest, keep: int, damaged: Collection[str]) -> None:
        """Remove what is older than `keep` generations, counting from `newest` and no damaged."""
        generations = self.generations()
        kept = 1
        for name in newest_first(generations):
            if name == newest.name or step_of(name) > newest.step:
                continue
            if kept == keep:
                discard(self.path / name)
            elif generations[name] and name not in damaged:
                kept += 1

    def _entries(self, pattern: re.Pattern[str]) -> list[Path]:
        try:
            return [path for path in self.path.iterdir() if pattern.fullmatch(path.name)]
        except FileNotFoundError:
            return []


def discard(path: Path) -> None:
    """Remove our files from a generation or a draft, and then itself unless it holds others.

    What cannot be removed now is tried again at the next save.
    """
    if path.is_symlink():
        return
    with contextlib.suppress(OSError):
        (path / MANIFEST).unlink(missing_ok=True)
        for file in list(path.iterdir()):
            if _RANK_FILE.fullmatch(file.name):
                file.unlink(missing_ok=True)
        path.rmdir()


def _read_manifest(generation: Path) -> Manifest | None:
    try:
        data = (generation / MANIFEST).read_bytes()
    except PermissionError:
        raise
    except OSError:
        return None
    if not generation.name.endswith(_tag(data)):  # First, as damage can look like a newer format.
        return None
    if (version := json.loads(data)["format"]) > FORMAT:
        raise UsageError(
            f"{generation} has checkpoint format {version}, and this Ringway reads up to "
            f"{FORMAT}. Upgrade Ringway."
        )
    manifest = Manifest(data.decode())
    return manifest if manifest.name == generation.name else None


def _tag(manifest: bytes) -> str:
    return hashlib.sha256(manifest).hexdigest()[:12]


def _checksum(path: Path) -> Checksum | None:
    try:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            return Checksum(file.tell(), sha256)
    except PermissionError:
        raise
    except OSError:
        return None


def _sync(directory: Path) -> None:
    if os.name == "nt":  # Windows cannot open a directory.
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""Find, fetch, verify and read a published data set."""

import gzip
import hashlib
import os
import sys
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import platformdirs

from ringway._bench.data.download import download
from ringway._bench.data.sets import DataSet, File
from ringway._core.errors import UsageError

SYSTEM_FOLDER = Path("/usr/share/datasets")
_LARGEST_FILE = 64 * 2**20  # Decompressed. The real ones end at 45 MiB.
_md5 = partial(hashlib.md5, usedforsecurity=False)


@dataclass(frozen=True)
class Contents:
    files: dict[str, bytes]
    """By their published names, in the data set's order. Text is UTF-8, and lines end in LF."""
    checksum: str
    """The same however the files were packed."""

    def lines(self, name: str) -> list[str]:
        return self.files[name].decode().split("\n")[:-1]


class _Flaw(Exception):
    """Says what is wrong with a file, in words that follow its name."""


def tell(text: str) -> None:
    print(text, file=sys.stderr)


def locate(data_set: DataSet, data_dir: Path | None, note: Callable[[str], None] = tell) -> Path:
    """A folder that holds the data set, verified. It is downloaded if no folder has any of it."""
    if data_dir is not None and not data_dir.is_dir():
        raise UsageError(f"--data-dir must be a folder, and {data_dir} is not one")
    inner = (data_set.name, *data_set.folders, "")
    places = [] if data_dir is None else [data_dir / name for name in inner]
    cache = platformdirs.user_cache_path("ringway") / data_set.name
    shared = SYSTEM_FOLDER / data_set.name
    folder = next((place for place in (*places, shared) if _holds_any(data_set, place)), cache)
    if folder == cache and not data_set.url and not _holds_any(data_set, cache):
        subject = f"{data_dir} holds no file of {data_set.name}, which" if places else data_set.name
        raise UsageError(f"{subject} is not downloaded for you.\n{_cure(data_set)}")
    if places and folder not in places:
        note(f"{data_dir} holds no file of {data_set.name}, so it is taken from elsewhere")
    if folder == cache and data_set.url:
        _fill(data_set, cache, note)
    read(data_set, folder)
    return folder.absolute()


def read(data_set: DataSet, folder: Path) -> Contents:
    """Raises UsageError unless each file is the published one, as far as can be told."""
    if archive := _find_archive(data_set, folder):
        with _blaming(data_set, archive, data_set.archive):
            files = _unpacked(data_set, archive, published=archive.suffix == ".gz")
    else:
        files = {}
        for file in data_set.files:
            path = _find(folder, file) or folder / f"{file.name}{data_set.suffix}"
            with _blaming(data_set, path, file):
                files[file.name] = _content(data_set, file, path)
    digest = hashlib.sha256()
    for content in files.values():
        digest.update(content)
    return Contents(files, f"sha256:{digest.hexdigest()}")


def _holds_any(data_set: DataSet, folder: Path) -> bool:
    return bool(_find_archive(data_set, folder)) or any(_find(folder, f) for f in data_set.files)


def _find(folder: Path, file: File) -> Path | None:
    paths = (folder / f"{name}{end}" for name in (file.name, *file.aliases) for end in ("", ".gz"))
    # os.path, since pathlib raises where a folder may not be searched.
    return next(filter(os.path.isfile, paths), None)


def _find_archive(data_set: DataSet, folder: Path) -> Path | None:
    archive = data_set.archive
    return _find(folder, File(archive.name.removesuffix(".gz"))) if archive else None


def _fill(data_set: DataSet, folder: Path, note: Callable[[str], None]) -> None:
    missing: dict[str, Callable[[Path], object]] = {}
    if data_set.archive is None:
        for file in data_set.files:
            if not _find(folder, file):
                missing[f"{file.name}{data_set.suffix}"] = partial(_content, data_set, file)
    elif not _holds_any(data_set, folder):
        missing[data_set.archive.name] = partial(_unpacked, data_set, published=True)
    for name, verify in missing.items():
        url = f"{data_set.url}{name}"
        note(f"downloading {url} to {folder}")
        try:
            download(url, folder / name, verify)
        except (OSError, _Flaw) as error:  # The errors of requests are OSErrors.
            cause = f"what arrived {error}" if isinstance(error, _Flaw) else error
            raise UsageError(
                f"cannot download {url} to {folder}: {cause}\n{_cure(data_set)}"
            ) from error


def _cure(data_set: DataSet) -> str:
    return f"Put {data_set.cure} in a folder, and name it with --data-dir."


@contextmanager
def _blaming(data_set: DataSet, path: Path, file: File | None) -> Iterator[None]:
    assert file is not None
    try:
        yield
    except _Flaw as flaw:
        source = f"{data_set.url or ''}{(data_set.archive or file).name}{data_set.suffix}"
        verb = "unpack" if data_set.archive not in (None, file) else "put"
        raise UsageError(
            f"{path} {flaw}.\nName another folder with --data-dir, or if this one is meant for "
            f"{data_set.name}, {verb} a fresh copy of {source} in its place."
        ) from None


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise _Flaw("is missing") from None
    except EOFError:
        raise _Flaw("is truncated") from None
    except (OSError, UnicodeError, zlib.error, tarfile.TarError) as error:
        raise _Flaw(f"cannot be read: {error}") from None


def _content(data_set: DataSet, file: File, path: Path) -> bytes:
    with _reading():
        with path.open("rb") as stream:
            # By content: browsers decompress a download and keep its name.
            compressed = stream.peek(2).startswith(b"\x1f\x8b")
            content = (gzip.GzipFile(fileobj=stream) if compressed else stream).read(_LARGEST_FILE)
        if len(content) == _LARGEST_FILE:
            raise _Flaw(f"is far larger than {data_set.name}'s")
        if data_set.text:
            content = content.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n").encode()
            content += b"\n"
    return _checked(data_set, file, content)


def _checked(data_set: DataSet, file: File, content: bytes) -> bytes:
    if file.md5:
        _compare(data_set, file, _md5(content).hexdigest())
    if file.flaw and (flaw := file.flaw(content)):
        raise _Flaw(f"is truncated, altered or not {data_set.name}'s: {flaw}")
    return content


def _compare(data_set: DataSet, file: File, md5: str) -> None:
    if md5 != file.md5:
        raise _Flaw(
            f"is truncated, altered or not {data_set.name}'s: "
            f"its content has MD5 {md5}, not {file.md5}"
        )


def _unpacked(data_set: DataSet, path: Path, *, published: bool) -> dict[str, bytes]:
    """In memory. A browser may have left a plain .tar, of which no sum is published."""
    assert data_set.archive is not None
    wanted, found = {file.name: file for file in data_set.files}, {}
    with _reading():
        if published:
            with path.open("rb") as stream:
                _compare(data_set, data_set.archive, hashlib.file_digest(stream, _md5).hexdigest())
        with tarfile.open(path) as archive:
            for member in archive:
                file = wanted.get(PurePosixPath(member.name).name)
                if file and member.isfile() and (inner := archive.extractfile(member)):
                    found[file.name] = _checked(data_set, file, inner.read(_LARGEST_FILE))
    if missing := [name for name in wanted if name not in found]:
        raise _Flaw(f"lacks {missing[0]}")
    return {name: found[name] for name in wanted}

"""Find, fetch, verify and read MNIST and its look-alikes, which come as four IDX files."""

import gzip
import hashlib
import os
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
import pooch
from numpy.typing import NDArray

from ringway._core.errors import UsageError

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
SYSTEM_FOLDER = Path("/usr/share/datasets")
_LARGEST_FILE = 64 * 2**20  # Decompressed. The real ones end at 45 MiB.


@dataclass(frozen=True)
class DataSet:
    name: str
    url: str
    # One for each of FILES, of the decompressed bytes, since mirrors compress the files anew.
    md5s: tuple[str, ...]

    @property
    def in_torchvision(self) -> str:
        return self.name.title().replace("-", "").replace("Mnist", "MNIST")


DATA_SETS = {
    data_set.name: data_set
    for data_set in (
        DataSet(
            "mnist",
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            (
                "6bbc9ace898e44ae57da46a324031adb",
                "a25bea736e30d166cdddb491f175f624",
                "2646ac647ad5339dbf082846283269ea",
                "27ae3e4e09519cfbb04c329615203637",
            ),
        ),
        DataSet(
            "fashion-mnist",
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            (
                "f4a8712d7a061bf5bd6d2ca38dc4d50a",
                "9018921c3c673c538a1fc5bad174d6f9",
                "8181f5470baa50b63fa0f6fddb340f0a",
                "15d484375f8d13e6eb1aabb0c3f46965",
            ),
        ),
    )
}


def locate_for(benchmark: str, data_dir: Path | None, note: Callable[[str], None]) -> Path | None:
    """As `locate`, or None for a benchmark that reads no files."""
    data_set = DATA_SETS.get(benchmark)
    return locate(data_set, data_dir, note) if data_set else None


def locate(data_set: DataSet, data_dir: Path | None, note: Callable[[str], None]) -> Path:
    """A folder that holds the data set, verified. It is downloaded if no folder has any of it."""
    if data_dir is not None and not data_dir.is_dir():
        raise UsageError(f"--data-dir must be a folder, and {data_dir} is not one")
    inner = (data_set.name, f"{data_set.in_torchvision}/raw", "")
    places = [] if data_dir is None else [data_dir / name for name in inner]
    found = [place for place in (*places, SYSTEM_FOLDER / data_set.name) if _holds_any(place)]
    if places and not any(place in found for place in places):
        note(f"{data_dir} holds no file of {data_set.name}, so it is taken from elsewhere")
    if found:
        folder = found[0]
    else:
        folder = platformdirs.user_cache_path("ringway") / data_set.name
        for name, md5 in zip(FILES, data_set.md5s, strict=True):
            if not _find(folder, name):
                note(f"downloading {data_set.url}{name}.gz to {folder}")
                _download(data_set, name, md5, folder)
    read(data_set, folder)
    return folder.absolute()


def read(data_set: DataSet, folder: Path) -> list[NDArray[np.uint8]]:
    """The arrays of FILES, in their order."""
    return [
        _decode(_verified(data_set, folder, name, md5))
        for name, md5 in zip(FILES, data_set.md5s, strict=True)
    ]


def _holds_any(folder: Path) -> bool:
    return any(_find(folder, name) for name in FILES)


def _find(folder: Path, name: str) -> Path | None:
    # os.path, since pathlib raises where a folder may not be searched.
    spellings = (name, name.replace("-idx", ".idx"))  # Some unpackers give the second.
    paths = (folder / f"{spelling}{end}" for spelling in spellings for end in ("", ".gz"))
    return next(filter(os.path.isfile, paths), None)


def _download(data_set: DataSet, name: str, md5: str, folder: Path) -> None:
    url = f"{data_set.url}{name}.gz"

    def fetch(url: str, draft: str, cache: pooch.Pooch) -> None:
        """Pooch keeps the draft only if this returns. Its own check would hash the gzip."""
        pooch.HTTPDownloader()(url, draft, cache)
        if flaw := _examine(Path(draft), data_set, md5)[1]:
            raise OSError(f"what arrived {flaw}")

    pooch.get_logger().setLevel("WARNING")
    cache = pooch.create(folder, data_set.url, registry={f"{name}.gz": None})
    try:
        cache.fetch(f"{name}.gz", downloader=fetch)
    except OSError as error:  # The errors of requests are among these.
        raise UsageError(
            f"cannot download {url} to {folder}: {error}\n"
            f"Put {data_set.name}'s four IDX files in a folder, and name it with --data-dir."
        ) from error


def _verified(data_set: DataSet, folder: Path, name: str, md5: str) -> bytes:
    path = _find(folder, name) or folder / f"{name}.gz"
    content, flaw = _examine(path, data_set, md5)
    if flaw:
        raise UsageError(
            f"{path} {flaw}.\nName another folder with --data-dir, or if this one is meant for "
            f"{data_set.name}, put a fresh copy of {data_set.url}{name}.gz in its place."
        )
    return content


def _examine(path: Path, data_set: DataSet, md5: str) -> tuple[bytes, str | None]:
    """A file's decompressed content, and what is wrong with it if anything is."""
    try:
        with path.open("rb") as file:
            # By content: browsers decompress a download and keep its name.
            compressed = file.peek(2).startswith(b"\x1f\x8b")
            content = (gzip.GzipFile(fileobj=file) if compressed else file).read(_LARGEST_FILE)
    except FileNotFoundError:
        return b"", "is missing"
    except EOFError:
        return b"", "is truncated"
    except (OSError, zlib.error) as error:
        return b"", f"cannot be read: {error}"
    found = hashlib.md5(content, usedforsecurity=False).hexdigest()
    if found != md5:
        flaw = f"is truncated, altered or not {data_set.name}'s"
        return content, f"{flaw}: its content has MD5 {found}, not {md5}"
    return content, None


def _decode(content: bytes) -> NDArray[np.uint8]:
    """IDX is two zero bytes, a type, the number of dimensions, their lengths, then the data."""
    dimensions = content[3]
    shape = struct.unpack_from(f">{dimensions}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)

"""Which LIBSVM files `--data-dir` stands for, and their lines."""

import bz2
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from ringway._core.errors import UsageError

_ENDINGS = ("", ".gz", ".xz", ".bz2")  # The quickest to read first.
_OPENERS: dict[bytes, Callable[..., TextIO]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7": lzma.open,
    b"BZ": bz2.open,
}
_SAMPLE = re.compile(r"^[ \t]*[-+.\d]\S*[ \t]+(qid|\d+):", re.MULTILINE)
_EPSILON = "epsilon_normalized"
_CURE = (
    "Name a LIBSVM file, or its folder, with --data-dir. The targets are for epsilon: "
    f"{_EPSILON}.bz2 and {_EPSILON}.t.bz2, from the LIBSVM data page."
)


def find(data_dir: Path | None) -> Path:
    """The file to train on."""
    if data_dir is None:
        raise UsageError(f"logistic-regression has no data of its own.\n{_CURE}")
    if data_dir.is_file():
        return data_dir.absolute()
    if not data_dir.is_dir():
        raise UsageError(f"--data-dir must be a file or a folder, and {data_dir} is neither")
    folder = next(filter(os.path.isdir, (data_dir / "epsilon", data_dir)))
    return (_first(folder, [_EPSILON]) or _sole(folder)).absolute()


def held_out_beside(training: Path) -> Path | None:
    return _first(training.parent, _test_names(_stem(training)))


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    try:
        with path.open("rb") as file:
            opener = _OPENERS.get(file.read(2), open)
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as text:
            yield text
    except EOFError:
        raise UsageError(f"{path} is truncated. Put a fresh copy in its place.") from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        raise UsageError(
            f"{path} cannot be read: {error}. Put a fresh copy in its place."
        ) from None


def _sole(folder: Path) -> Path:
    stems = {_stem(path) for path in folder.glob("[!.]*")}
    stems -= {name for stem in stems for name in _test_names(stem)}
    files = [path for stem in sorted(stems) if (path := _first(folder, [stem]))]
    if not (choices := list(filter(_has_samples, files))):
        others = f": no line like '1 3:0.5' begins {_names(files)}" if files else ""
        raise UsageError(f"{folder} holds no LIBSVM file{others}.\n{_CURE}")
    if len(choices) > 1:
        raise UsageError(
            f"{folder} holds several LIBSVM files: {_names(choices)}\n"
            "Name the one to train on with --data-dir."
        )
    return choices[0]


def _names(paths: list[Path]) -> str:
    return ", ".join(path.name for path in paths[:5]) + " and others" * (len(paths) > 5)


def _has_samples(path: Path) -> bool:
    with suppress(UsageError), opened(path) as text:
        return bool(_SAMPLE.search(text.read(4096)))
    return True  # It may, so it must not be passed over in silence.


def _stem(path: Path) -> str:
    return path.stem if path.suffix in _ENDINGS else path.name


def _test_names(stem: str) -> list[str]:
    names = [f"{stem}.t", f"{stem}.test", stem.replace("training", "testing")]
    names += [stem.replace("training", "test"), stem.replace("train", "test")]
    base, ending = Path(stem).stem, Path(stem).suffix
    if ending in (".tr", ".txt", ".svm", ".libsvm"):
        names += [f"{base}.t", *(f"{base}{mark}{ending}" for mark in (".t", ".test", "_test"))]
    return [name for name in names if name != stem]


def _first(folder: Path, stems: list[str]) -> Path | None:
    paths = (folder / f"{stem}{ending}" for stem in stems for ending in _ENDINGS)
    return next(filter(os.path.isfile, paths), None)

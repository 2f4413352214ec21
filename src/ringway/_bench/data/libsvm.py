"""Parse LIBSVM files into one table. A line is a label, then `index:value` for each feature."""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from ringway._bench.data.libsvm_files import opened
from ringway._core.errors import UsageError

Matrix = Any  # Of float32: an array, or SciPy's CSR.

MOST_CLASSES = 1000
_BLOCK = 2**22  # Characters parsed at once.
_DENSE = 1 / 3  # From this share of entries on, an array is hardly larger than CSR.
_HELD_OUT = 1 / 5  # Where there is no test file.


@dataclass(frozen=True)
class Table:
    features: Matrix
    """A column for each index that occurs."""
    labels: NDArray[np.intp]
    """Classes, numbered from 0 in the order of their labels."""
    held: NDArray[np.bool_]
    checksum: str
    """Of the numbers, so the same however they were spelled or packed."""

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1


class _Block(NamedTuple):
    labels: NDArray[np.float64]
    indices: NDArray[np.int64]  # Of its columns.
    features: Matrix
    entries: int


def parse(training: Path, held_out: Path | None) -> Table:
    """With no file of held-out samples, a fixed random fifth is held out."""
    blocks = list(_blocks(training))
    trained = sum(len(block.labels) for block in blocks)
    blocks += _blocks(held_out) if held_out else ()
    labels = np.concatenate([block.labels for block in blocks])
    classes = _classes(training, labels[:trained])
    if len(strangers := np.setdiff1d(labels, classes)):
        raise UsageError(f"{held_out} has the label {strangers[0]:g}, and {training} does not")
    if held_out:
        held = np.arange(len(labels)) >= trained
    else:  # NumPy keeps this generator's numbers the same in every release.
        held = np.random.RandomState(0).permutation(trained) < trained * _HELD_OUT
    numbers, features = np.searchsorted(classes, labels), _joined(training, blocks)
    digest = hashlib.sha256()
    values, *places = arrays_of(features)  # The width of their integers is SciPy's choice.
    for array in (values, held, *(each.astype(np.int64) for each in (numbers, *places))):
        digest.update(array.data)
    return Table(features, numbers, held, f"sha256:{digest.hexdigest()}")


def arrays_of(features: Matrix) -> tuple[NDArray[Any], ...]:
    if sparse.issparse(features):
        return features.data, features.indices, features.indptr
    return (features,)


def _blocks(path: Path) -> Iterator[_Block]:
    number, samples = 1, 0
    with opened(path) as text:
        while lines := text.readlines(_BLOCK):
            try:
                block = _block(lines)
            except (ValueError, OverflowError):
                raise _first_bad_line(path, lines, number) from None
            number, samples = number + len(lines), samples + len(block.labels)
            yield block
    if not samples:
        raise UsageError(f"{path} has no samples")


def _block(lines: list[str]) -> _Block:
    stream = io.BytesIO("".join(lines).encode())
    wide, labels = load_svmlight_file(stream, dtype=np.float32, zero_based=True)
    if not (np.isfinite(wide.data).all() and np.isfinite(labels).all()):
        raise ValueError("a number is not finite in float32")
    wide.eliminate_zeros()
    indices, columns = np.unique(wide.indices, return_inverse=True)
    shape = len(labels), len(indices)
    narrow = sparse.csr_array((wide.data, columns, wide.indptr), shape)
    dense = wide.nnz > _DENSE * shape[0] * shape[1]
    return _Block(labels, indices.astype(np.int64), narrow.toarray() if dense else narrow, wide.nnz)


def _first_bad_line(path: Path, lines: list[str], number: int) -> UsageError:
    """By halving, since the parser counts no lines."""
    half = -(-len(lines) // 2)
    try:
        _block(lines[:half])
    except (ValueError, OverflowError) as error:
        if half > 1:
            return _first_bad_line(path, lines[:half], number)
        return UsageError(
            f"{path}, line {number}, is not in LIBSVM's format: {str(error)[:100]}\n"
            f"  {lines[0].strip()[:60]!r}\n"
            "A line is one label, then index:value pairs by rising index: -1 3:0.5 12:1"
        )
    return _first_bad_line(path, lines[half:], number + half)


def _classes(path: Path, labels: NDArray[np.float64]) -> NDArray[np.float64]:
    classes = np.unique(labels)
    if len(classes) == 1:
        raise UsageError(f"{path} must have at least two classes, but each label is {classes[0]:g}")
    if len(classes) > MOST_CLASSES or (len(classes) > 2 and (classes % 1).any()):
        raise UsageError(
            f"{path} has {len(classes):,} different labels, so it may be meant for regression. "
            f"Classes are whole numbers, and at most {MOST_CLASSES:,}."
        )
    return classes


def _joined(path: Path, blocks: list[_Block]) -> Matrix:
    """Empties `blocks` as it goes, so that a dense table is never in memory twice."""
    indices = np.unique(np.concatenate([block.indices for block in blocks]))
    if not len(indices):
        raise UsageError(f"{path} has labels, but no features")
    rows, width = sum(len(block.labels) for block in blocks), len(indices)
    dense = sum(block.entries for block in blocks) > _DENSE * rows * width
    table, pieces = np.empty((rows * dense, width), np.float32), []
    while blocks:
        block = blocks.pop()
        narrow, count = sparse.csr_array(block.features), len(block.labels)
        columns = np.searchsorted(indices, block.indices)[narrow.indices]
        piece = sparse.csr_array((narrow.data, columns, narrow.indptr), (count, width))
        if dense:
            table[rows - count : rows] = piece.toarray()
        else:
            pieces.append(piece)
        rows -= count
    return table if dense else sparse.vstack(pieces[::-1], format="csr")

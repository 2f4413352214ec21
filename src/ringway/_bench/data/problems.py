"""Make a LIBSVM file fit for epsilon's learning rate, and keep the result if that took long."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
from scipy import sparse

from ringway._bench.data import libsvm
from ringway._bench.data.libsvm import Matrix, Table
from ringway._bench.data.libsvm_files import held_out_beside
from ringway._core.errors import UsageError

EPSILON_SHAPE = (500_000, 2000)
_WORTH_KEEPING = 2**23  # Bytes of files.
_FORMAT = 1  # Of what is kept. Any change to a Problem must raise it.
_ENTRIES = 2**22  # Taken in float64 at once.
_SAMPLED_ROWS = 10_000


@dataclass(frozen=True)
class Problem(Table):
    spread: float
    """The rows' largest mean square along any direction, which bounds the loss's curvature."""

    @property
    def is_epsilon(self) -> bool:
        return bool(self.features.shape == EPSILON_SHAPE and self.classes == 2)


def load(training: Path, note: Callable[[str], None]) -> Problem:
    """Large files are parsed once, and a host's ranks then share one copy in memory."""
    held_out = held_out_beside(training)
    states = [path.stat() for path in (training, held_out) if path]
    if sum(state.st_size for state in states) < _WORTH_KEEPING:
        return _made(training, held_out)
    stamps = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states]
    home = platformdirs.user_cache_path("ringway") / "libsvm" / _name(training.resolve())
    folder = home / _name((_FORMAT, stamps))
    try:
        if not folder.is_dir():
            note(f"parsing {training} once, which may take minutes, to keep it in {home}")
            _keep(_made(training, held_out), folder)
        return _kept(folder)
    except (OSError, ValueError, EOFError) as error:
        raise UsageError(
            f"cannot keep {training}'s numbers in {home}: {error}\n"
            "Delete that folder, or set XDG_CACHE_HOME to one with room."
        ) from error


def _made(training: Path, held_out: Path | None) -> Problem:
    table = libsvm.parse(training, held_out)
    features, rows = table.features, np.flatnonzero(~table.held)
    if sparse.issparse(features):
        _rescale_sparse(features, rows)
    elif not np.allclose(np.einsum("ij,ij->i", features, features), 1, atol=1e-2):
        _standardise(features, rows)
    sample = features[rows[:: -(-len(rows) // _SAMPLED_ROWS)]]
    return Problem(features, table.labels, table.held, table.checksum, _spread(sample))


def _standardise(features: Matrix, rows: Matrix) -> None:
    """Centre each column and give all one variance, such that a row's mean square is 1."""
    pieces = np.array_split(rows, -(-features.size // _ENTRIES))
    mean = sum(features[some].sum(axis=0, dtype=np.float64) for some in pieces) / len(rows)
    variance = sum(((features[some] - mean) ** 2).sum(axis=0) for some in pieces) / len(rows)
    features -= mean
    features /= np.where(variance > 0, np.sqrt(variance * np.count_nonzero(variance)), np.inf)


def _rescale_sparse(features: Matrix, rows: Matrix) -> None:
    """Centring would fill it. Unless the rows have length 1, each column gets one peak instead."""
    lengths = features.astype(np.float64).power(2).sum(axis=1)
    if np.allclose(lengths[lengths > 0], 1, atol=1e-2):
        return
    training = features[rows]
    peaks = np.zeros(features.shape[1], np.float32)
    np.maximum.at(peaks, training.indices, np.abs(training.data))
    peaks[peaks == 0] = np.inf
    squares = np.square(training.data / peaks[training.indices]).sum(dtype=np.float64)
    features.data /= peaks[features.indices]
    features.data /= np.sqrt(squares / len(rows)) or 1


def _spread(sample: Matrix) -> float:
    """By power iteration, and rounded, so that hosts with other arithmetic agree."""
    sample = sample.astype(np.float64)
    direction, length = np.random.RandomState(0).standard_normal(sample.shape[1]), 0.0
    for _ in range(30):
        direction = sample.T @ (sample @ direction) / sample.shape[0]
        length = float(np.linalg.norm(direction))
        direction /= length or 1
    return float(f"{length:.2g}")


def _name(key: object) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:16]


def _keep(problem: Problem, folder: Path) -> None:
    """The folder appears whole, in place of those of the files' earlier states."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    for older in set(folder.parent.glob("[!.]*")) - {folder}:
        shutil.rmtree(older, ignore_errors=True)
    arrays = (problem.labels, problem.held, *libsvm.arrays_of(problem.features))
    facts = [len(arrays), problem.features.shape, problem.checksum, problem.spread]
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        (draft := Path(scratch, "draft")).mkdir()
        for number, array in enumerate(arrays):
            np.save(draft / f"{number}.npy", array)
        (draft / "facts.json").write_text(json.dumps(facts))
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # Or else another command was first.
                raise


def _kept(folder: Path) -> Problem:
    count, shape, checksum, spread = json.loads((folder / "facts.json").read_text())
    labels, held, *parts = (np.load(folder / f"{n}.npy", mmap_mode="r") for n in range(count))
    for part in parts:
        part.max()  # Brings it from the disk before the clock starts.
    features = parts[0] if len(parts) == 1 else sparse.csr_array(tuple(parts), tuple(shape))
    return Problem(features, labels, held, checksum, spread)

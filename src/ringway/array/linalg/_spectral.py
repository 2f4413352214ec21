"""Eigenvalues and singular values: the only routines that compute on the host."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ringway import array as cp
from ringway._core import settings
from ringway.array._base.context import callers_level
from ringway.array._base.ndarray import ndarray
from ringway.array.linalg import _matrices as matrices

_warned: set[str] = set()


class EigResult(NamedTuple):
    eigenvalues: ndarray
    eigenvectors: ndarray


class EighResult(NamedTuple):
    eigenvalues: ndarray
    eigenvectors: ndarray


class SVDResult(NamedTuple):
    U: ndarray
    S: ndarray
    Vh: ndarray


def _announce(name: str, work: str, a: ndarray) -> None:
    text = f"linalg.{name} copies its matrix from {a._context} to the host, to compute {work} there"
    if settings.fallback() == "error":
        raise RuntimeError(f"{text}, which RINGWAY_FALLBACK=error forbids")
    if name not in _warned:
        advice = "RINGWAY_FALLBACK=error forbids that"
        warnings.warn(f"{text}; {advice}", RuntimeWarning, callers_level())
        _warned.add(name)


def _on_host(name: str, work: str, a: ndarray, compute: Callable[[Any], Any]) -> Any:
    """`name` is the function that the user called."""
    dtype = matrices.working_dtype(name, a)
    _announce(name, work, a)
    found = compute(a.get().astype(dtype, copy=False))
    upload = partial(cp.asarray, device=a._context)
    return tuple(map(upload, found)) if isinstance(found, tuple) else upload(found)


def _complex(host: Any) -> Any:
    return host.astype(np.result_type(host, np.complex64), copy=False)


def eig(a: ndarray) -> EigResult:
    """Eigenvalues, and eigenvectors as columns. Both are always complex. Runs on the host."""
    matrices.require_matrices("eig", a, square=True)
    return EigResult(
        *_on_host("eig", "eigenvectors", a, lambda host: tuple(map(_complex, np.linalg.eig(host))))
    )


def eigvals(a: ndarray) -> ndarray:
    """Eigenvalues, which are always complex. Runs on the host."""
    matrices.require_matrices("eigvals", a, square=True)
    return _on_host("eigvals", "eigenvalues", a, lambda host: _complex(np.linalg.eigvals(host)))


def eigh(a: ndarray, UPLO: Any = "L") -> EighResult:
    """Rising eigenvalues and their vectors, of a Hermitian matrix. Runs on the host."""
    matrices.require_matrices("eigh", a, square=True)
    return EighResult(*_on_host("eigh", "eigenvectors", a, partial(np.linalg.eigh, UPLO=UPLO)))


def eigvalsh(a: ndarray, UPLO: Any = "L") -> ndarray:
    """Rising eigenvalues of a Hermitian matrix. Runs on the host."""
    matrices.require_matrices("eigvalsh", a, square=True)
    return _on_host("eigvalsh", "eigenvalues", a, partial(np.linalg.eigvalsh, UPLO=UPLO))


def singular(name: str, a: ndarray, **options: Any) -> Any:
    matrices.require_matrices(name, a, square=options.get("hermitian", False))
    return _on_host(name, "an SVD", a, partial(np.linalg.svd, **options))


def svd(
    a: ndarray, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """`U`, falling singular values `S` and `Vh`, or else `S` alone. Runs on the host."""
    found = singular(
        "svd", a, full_matrices=full_matrices, compute_uv=compute_uv, hermitian=hermitian
    )
    return SVDResult(*found) if compute_uv else found


def svdvals(x: ndarray, /) -> ndarray:
    """Falling singular values. Runs on the host."""
    return singular("svdvals", x, compute_uv=False)

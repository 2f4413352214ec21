"""Morphology of binary images, in which any element that is not 0 is true.

A `structure` is an array, or the size of a box: one integer, or one for each axis.
`brute_force` chooses among SciPy's algorithms, which give the same result.
"""

import itertools
import operator
from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array.cupyx.scipy.ndimage._arguments import axes_of, delivered, each, image
from ringway.array.cupyx.scipy.ndimage._ranks import extreme

_TURNS_UNCHECKED = 8  # To ask whether an image has settled is to wait for the device.


def generate_binary_structure(rank: int, connectivity: int) -> ndarray:
    """The neighbours that differ from the centre along at most `connectivity` axes."""
    return cp.asarray(_neighbours(rank, connectivity))


def _neighbours(rank: int, connectivity: int) -> Any:
    return np.asarray((np.indices([3] * rank) != 1).sum(0) <= max(1, connectivity))


def iterate_structure(structure: Any, iterations: int, origin: Any = None) -> Any:
    """The structure that does in one step what this does in `iterations`, and then its origin."""
    result = own = cp.asarray(structure, copy=True)
    if iterations < 2:
        return result
    turns = iterations - 1
    margins = [(turns * (n // 2), turns * ((n - 1) // 2)) for n in own.shape]
    result = binary_dilation(cp.pad(own != 0, margins), structure, turns)
    if origin is None:
        return result
    return result, [iterations * shift for shift in each("origin", origin, own.ndim)]


def binary_erosion(
    input: ndarray,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: int = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> ndarray:
    """True where all the neighbours are. With `iterations` below 1, until nothing changes."""
    return _morphed(input, structure, iterations, mask, output, border_value, origin, axes, False)


def binary_dilation(
    input: ndarray,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: int = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> ndarray:
    """True where any neighbour is. Only elements in `mask` change."""
    return _morphed(input, structure, iterations, mask, output, border_value, origin, axes, True)


def binary_opening(
    input: ndarray,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> ndarray:
    """An erosion and then a dilation."""
    x = binary_erosion(input, structure, iterations, mask, None, border_value, origin, axes=axes)
    return binary_dilation(x, structure, iterations, mask, output, border_value, origin, axes=axes)


def binary_closing(
    input: ndarray,
    structure: Any = None,
    iterations: int = 1,
    output: Any = None,
    origin: Any = 0,
    mask: Any = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> ndarray:
    """A dilation and then an erosion."""
    x = binary_dilation(input, structure, iterations, mask, None, border_value, origin, axes=axes)
    return binary_erosion(x, structure, iterations, mask, output, border_value, origin, axes=axes)


def binary_hit_or_miss(
    input: ndarray,
    structure1: Any = None,
    structure2: Any = None,
    output: Any = None,
    origin1: Any = 0,
    origin2: Any = None,
    *,
    axes: Any = None,
) -> ndarray:
    """True where `structure1` covers only true elements, and `structure2` only false ones."""
    x, _ = image(input, output, real=True)
    hits = _footprint(structure1, len(axes_of(x, axes)))
    misses = ~hits if structure2 is None else structure2
    origin2 = origin1 if origin2 is None else origin2
    found = binary_erosion(x, hits, origin=origin1, axes=axes)
    found &= binary_erosion(x == 0, misses, border_value=1, origin=origin2, axes=axes)
    return delivered(found, input, output, np.dtype(bool))


def binary_propagation(
    input: ndarray,
    structure: Any = None,
    mask: Any = None,
    output: Any = None,
    border_value: int = 0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> ndarray:
    """Dilate within `mask` until nothing changes."""
    return binary_dilation(input, structure, -1, mask, output, border_value, origin, axes=axes)


def binary_fill_holes(
    input: ndarray, structure: Any = None, output: Any = None, origin: Any = 0, *, axes: Any = None
) -> ndarray:
    """True wherever the background cannot be reached from the border."""
    x, _ = image(input, output, real=True)
    outside = binary_propagation(
        cp.zeros_like(x, bool), structure, x == 0, None, 1, origin, axes=axes
    )
    return delivered(~outside, input, output, np.dtype(bool))


def _footprint(structure: Any, rank: int) -> Any:
    if structure is None:
        return _neighbours(rank, 1)
    found = cp.asnumpy(structure)
    is_size = isinstance(structure, int | np.integer | tuple | list) and found.dtype.kind in "iu"
    if is_size and found.shape in ((), (rank,)):
        found = np.ones(each("structure", found, rank))
    if found.ndim != rank or not found.size:
        raise RuntimeError(
            f"structure must have {rank} axes, none empty, not the shape {found.shape}"
        )
    return found.astype(bool)


def _morphed(
    input: Any,
    structure: Any,
    iterations: int,
    mask: Any,
    output: Any,
    border_value: int,
    origin: Any,
    axes: Any,
    dilate: bool,
) -> ndarray:
    x = image(input, output, real=True)[0].astype(bool, copy=False)
    axes, iterations = axes_of(x, axes), operator.index(iterations)
    footprint = _footprint(structure, len(axes))
    if mask is not None:
        mask = cp.asarray(mask, bool, device=x._context)
        if mask.shape != x.shape:
            raise RuntimeError(f"mask must have the shape {x.shape}, not {mask.shape}")
    # The structure's axes keep the image's order, even where it is a box.
    origins = each("origin", origin, len(axes))
    if len(axes) < x.ndim:
        origins = [shift for _, shift in sorted(zip(axes, origins, strict=True))]
    edge = ("constant", bool(border_value), origins, sorted(axes))
    for turn in range(iterations) if iterations > 0 else itertools.count():
        if footprint.any():
            new = extreme(x, None, footprint, None, None, *edge, dilate, dilate)
        else:
            new = cp.full_like(x, not dilate)
        x, old = new if mask is None else cp.where(mask, new, x), x
        if iterations < 1 and turn % _TURNS_UNCHECKED == 0 and not (x != old).any():
            break
    return delivered(x, input, output, np.dtype(bool))

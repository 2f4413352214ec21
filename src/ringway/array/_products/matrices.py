"""NumPy's generalised ufuncs: products over core axes, which broadcast along all the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ringway import array as cp
from ringway.array._base import layout
from ringway.array._base.ndarray import allocate, blank, ndarray
from ringway.array._kernels import copying
from ringway.array._products.gemm import contract, direct
from ringway.array._products.operands import arrays, destination, result_dtype


def matmul(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> ndarray:
    """The matrix product over the last two axes. A vector is a row on the left, else a column.

    The options are a generalised ufunc's: `dtype`, `casting`, `order` and `axes`.
    """
    plain = out is None and not options and type(x1) is type(x2) is ndarray
    if plain and (plan := direct(x1._layout, x2._layout)):
        result = allocate(plan[0])
        plan[1].run(x1, x2, result)
        return result
    a, b = arrays("matmul", x1, x2)
    return product("matmul", a, b, a.ndim > 1, b.ndim > 1, False, out, **options)


def vecdot(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    axis: int | None = None,
    keepdims: bool = False,
    **options: Any,
) -> ndarray:
    """The sum of `conj(x1) * x2` along an axis, by default the last. The options are `matmul`'s."""
    a, b = arrays("vecdot", x1, x2)
    if axis is not None:
        if options.get("axes") is not None:
            raise TypeError("vecdot takes axis or axes, not both")
        options["axes"] = [axis, axis, *[axis] * keepdims]
    if not keepdims:
        return product("vecdot", a, b, False, False, True, out, **options)
    axes = options.pop("axes", None) or [-1, -1]
    kept = axes[2] if len(axes) > 2 else -1
    out = destination("vecdot", out, a)
    target = None if out is None else out.squeeze(kept)
    result = product("vecdot", a, b, False, False, True, target, axes=axes[:2], **options)
    return cp.expand_dims(result, kept) if out is None else out


def product(
    name: str,
    a: ndarray,
    b: ndarray,
    has_rows: bool,
    has_columns: bool,
    conjugate: bool,
    out: Any,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    axes: Sequence[Any] | None = None,
    **others: Any,
) -> ndarray:
    """The core of `a` is a matrix if it `has_rows`, and that of `b` if it `has_columns`."""
    if others:
        raise TypeError(
            f"{name} takes the options dtype, casting, order and axes, not {', '.join(others)}"
        )
    cores = (1 + has_rows, 1 + has_columns, has_rows + has_columns)
    for place, operand in enumerate((a, b)):
        if operand.ndim < cores[place]:
            raise ValueError(
                f"{name} needs {cores[place]} or more dimensions in operand {place}, not the shape "
                f"{operand.shape}"
            )
    out = destination(name, out, a)
    dtype = result_dtype(name, (a, b), dtype, casting, out)
    out_core: Any = ()
    if axes is not None:
        a_core, b_core, out_core = _core_axes(name, axes, cores)
        a, b = _core_last(a, a_core), _core_last(b, b_core)
    if a.shape[-1] != b.shape[-cores[1]]:
        raise ValueError(
            f"{name} needs equal inner lengths, but the shapes {a.shape} and {b.shape} have "
            f"{a.shape[-1]} and {b.shape[-cores[1]]}"
        )
    a_batch, b_batch = a.shape[: -cores[0]], b.shape[: -cores[1]]
    batch = a_batch if a_batch == b_batch else layout.broadcast_shape(a_batch, b_batch)
    shape = (*batch, *a.shape[-2:-1] * has_rows, *b.shape[-1:] * has_columns)

    if out is None:
        if order == "K" and not out_core:
            out = blank(a._context, shape, dtype)
        else:
            out = _made(a, b, shape, dtype, order, out_core)
    target = _core_last(out, out_core) if out_core else out
    if target.shape != shape:  # The operands may broadcast to a larger batch of `out`.
        core = slice(len(batch) - len(shape) or target.ndim, None)
        fits = target.ndim >= len(shape) and target.shape[core] == shape[len(batch) :]
        if not fits or layout.broadcast_shape(shape, target.shape) != target.shape:
            raise ValueError(f"{name} gives the shape {shape}, but its output has {target.shape}")

    if has_columns:
        a, b = _with_axis(a, -1), b._view(_exchanged(b.shape), _exchanged(b._steps))
    if has_rows:
        b = _with_axis(b, -cores[1])
    if target.dtype == dtype:
        contract(a, b, target, conjugate=conjugate)
    else:
        copying.assign(target, contract(a, b, blank(a._context, shape, dtype), conjugate=conjugate))
    return out


def _exchanged(numbers: layout.Shape) -> layout.Shape:
    return (*numbers[:-2], numbers[-1], numbers[-2])


def _with_axis(a: ndarray, before: int) -> ndarray:
    shape, steps = a.shape, a._steps
    return a._view((*shape[:before], 1, *shape[before:]), (*steps[:before], 0, *steps[before:]))


def _core_axes(name: str, axes: Sequence[Any], cores: Sequence[int]) -> list[layout.Shape]:
    found = [layout.integers(entry) for entry in axes]
    found += [()] * (len(found) == 2)
    if tuple(map(len, found)) != cores:
        raise ValueError(f"{name} needs axes to name {cores} axes of its operands, not {axes}")
    return found


def _core_last(a: ndarray, core: layout.Shape) -> ndarray:
    return cp.moveaxis(a, core, range(-len(core), 0))


def _made(
    a: ndarray,
    b: ndarray,
    shape: layout.Shape,
    dtype: np.dtype[Any],
    order: str,
    core: layout.Shape,
) -> ndarray:
    """A result whose core axes, which are the last of `shape`, lie at the places `core`."""
    batch = len(shape) - len(core)
    placed = dict(zip(normalize_axis_tuple(core, len(shape)), shape[batch:], strict=True))
    rest = iter(shape)
    shape = tuple(placed[k] if k in placed else next(rest) for k in range(len(shape)))
    if order == "A" and all(x._layout.f_contiguous for x in (a, b)):
        order = "F"
    steps = layout.dense_steps(shape, layout.axes_in(order, len(shape)))
    return allocate(layout.strided(a._context, dtype, shape, steps))

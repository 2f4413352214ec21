"""Pad an array, one axis after another, so that each axis also pads the margins before it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array._creation.filled import empty
from ringway.array._creation.transfer import arrays_in, asarray, asnumpy
from ringway.array._manipulation.views import moveaxis

_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean", "median": "median"}
# Each mode's one option, with its default.
_OPTIONS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "linear_ramp": {"end_values": 0},
    **{mode: {"stat_length": None} for mode in _STATISTICS},
    **{mode: {"reflect_type": "even"} for mode in ("reflect", "symmetric")},
    **{mode: {} for mode in ("edge", "wrap", "empty")},
}


def pad(
    array: Any, pad_width: Any, mode: str | Callable[..., Any] = "constant", **kwargs: Any
) -> ndarray:
    """A copy with margins, filled in one of NumPy's modes or by a function of each lane."""
    a = asarray(array)
    widths = _widths(pad_width, a.ndim)
    if not callable(mode):
        if mode not in _OPTIONS:
            raise ValueError(
                f"mode must be a function or one of {', '.join(_OPTIONS)}, not {mode!r}"
            )
        if unknown := kwargs.keys() - _OPTIONS[mode].keys():
            raise ValueError(f"the mode {mode!r} does not take {', '.join(sorted(unknown))}")
    inner = [slice(before, before + n) for n, (before, _) in zip(a.shape, widths, strict=True)]
    shape = [part.stop + after for part, (_, after) in zip(inner, widths, strict=True)]
    in_columns = a.flags.f_contiguous and not a.flags.c_contiguous
    result = empty(shape, a.dtype, "F" if in_columns else "C", device=a._context)
    if callable(mode):
        result[...] = 0
    result[tuple(inner)] = a
    if callable(mode):
        for axis in range(a.ndim):
            lanes = moveaxis(result, axis, -1)
            for index in np.ndindex(lanes.shape[:-1]):
                mode(lanes[index], tuple(widths[axis]), axis, kwargs)
    elif mode != "empty":
        option = next(iter({**_OPTIONS[mode], **kwargs}.values()), None)
        if "reflect_type" in kwargs and option not in ("even", "odd"):
            raise ValueError(f"reflect_type must be 'even' or 'odd', not {option!r}")
        options = _pairs(option, a.ndim)
        for axis, length in enumerate(a.shape):
            if not length and any(widths[axis]) and mode != "constant":
                raise ValueError(f"the empty axis {axis} cannot be padded in the mode {mode!r}")
            region = moveaxis(result[(*[slice(None)] * (axis + 1), *inner[axis + 1 :])], axis, 0)
            # Reversed, the margin after is a margin before.
            for side, width, own in zip((1, -1), widths[axis], options[axis], strict=True):
                if width and region.size:
                    _fill(region[::side][: width + length], width, mode, own)
    return result


def _pairs(given: Any, ndim: int) -> Any:
    """For each axis, a value for before and one for after. Those on a device stay there."""
    xp: Any = np if next(arrays_in(given), None) is None else cp
    values = xp.asarray(given)
    try:
        values = xp.broadcast_to(values, (ndim, 2))
    except ValueError:
        raise ValueError(
            f"pad needs a value, a pair, or a pair for each of {ndim} axes, not the shape "
            f"{values.shape}"
        ) from None
    return values.tolist() if xp is np else values


def _widths(given: Any, ndim: int) -> list[list[int]]:
    if isinstance(given, dict):
        named = {normalize_axis_index(axis, ndim): width for axis, width in given.items()}
        given = [np.broadcast_to(named.get(axis, 0), 2) for axis in range(ndim)]
    widths = asnumpy(given)
    if widths.size and widths.dtype.kind not in "iu":
        raise TypeError(f"pad_width must be integers, not {widths.dtype}")
    if (widths < 0).any():
        raise ValueError(f"pad_width must not be negative, as {widths.min()} is")
    return _pairs(widths, ndim)


def _fill(region: ndarray, width: int, mode: str, option: Any) -> None:
    """Along its first axis, `region` is a margin of `width` and then the array."""
    margin, inside = region[:width], region[width:]
    if mode == "constant":
        margin[...] = (
            option if isinstance(option, ndarray) else np.array(option).astype(margin.dtype)[()]
        )
    elif mode == "linear_ramp":
        margin[...] = cp.linspace(option, inside[0], width, endpoint=False, dtype=margin.dtype)
    elif mode in _STATISTICS:
        count = len(inside) if option is None else round(float(option))
        if count < 0 or (not count and mode in ("maximum", "minimum")):
            raise ValueError(f"stat_length must be positive for the {mode}, not {option}")
        value = getattr(cp, _STATISTICS[mode])(inside[:count], axis=0)
        margin[...] = (
            cp.rint(value) if margin.dtype.kind in "iu" and value.dtype.kind == "f" else value
        )
    elif mode == "edge" or len(inside) == 1:
        margin[...] = inside[0]
    else:
        # What is filled is always a whole number of periods, so each copy doubles it.
        skipped = int(mode == "reflect")
        while width:
            count = min(width, len(region) - width - skipped)
            if mode == "wrap":
                source = region[-count:]
            else:
                source = region[width + skipped : width + skipped + count][::-1]
            region[width - count : width] = (
                2 * region[width] - source if option == "odd" else source
            )
            width -= count

"""Evaluate a function that is defined in pieces."""

from typing import Any

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array._creation.transfer import asarray


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> ndarray:
    """Each number, or function of `x`'s elements, where its condition is the last that holds.

    One more than there are conditions applies where none holds. Otherwise the result is 0 there.
    """
    x = asarray(x)
    conditions = asarray(condlist, bool, device=x._context)
    if conditions.ndim <= x.ndim:
        conditions = conditions[None]
    count, masks = len(conditions), list(conditions)
    if len(funclist) == count + 1:
        masks.append(~cp.any(conditions, axis=0))
    elif len(funclist) != count:
        raise ValueError(
            f"piecewise needs {count} or {count + 1} functions for {count} conditions, "
            f"not {len(funclist)}"
        )
    result = cp.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif (chosen := x[mask]).size:
            result[mask] = piece(chosen, *args, **kw)
    return result

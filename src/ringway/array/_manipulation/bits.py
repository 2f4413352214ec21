"""Pack booleans into bytes, and unpack them."""

from typing import Any

import numpy as np

from ringway.array._base.ndarray import blank, ndarray
from ringway.array._creation.filled import zeros
from ringway.array._creation.transfer import asarray
from ringway.array._kernels import copying
from ringway.array._kernels.map import Map
from ringway.array._manipulation.views import moveaxis

_PACK = Map(
    "packbits",
    "raw bool bits, int64 length, int64 flip",
    "uint8 z",
    """
    const long bytes = (length + 7) / 8, row = i < bytes ? 0 : i / bytes;
    const long first = 8 * (i - row * bytes);
    global const uchar* own = bits + row * length + first;
    ulong eight = 0;
    if (first + 8 <= length) eight = as_ulong(min(vload8(0, own), (uchar8)1));
    else for (int k = 0; first + k < length; k++) eight |= (ulong)(own[k] != 0) << 8 * k;
    // The product gathers the low bit of each byte in its top byte.
    z = eight * (flip ? 0x8040201008040201UL : 0x0102040810204080UL) >> 56;""",
)
_UNPACK = Map("unpackbits", "uint8 x, int64 flip", "uint8 z", "z = x >> ((i & 7) ^ flip) & 1;")


def _lanes(a: ndarray, axis: int | None, bitorder: str) -> tuple[ndarray, int]:
    """The array with the axis last, and what turns a bit's place in its byte into its shift."""
    if bitorder not in ("big", "little"):
        raise ValueError(f"bitorder must be 'big' or 'little', not {bitorder!r}")
    lanes = a.reshape(-1) if axis is None or not a.ndim else a
    return moveaxis(lanes, axis or 0, -1), 7 * (bitorder == "big")


def packbits(a: Any, axis: int | None = None, bitorder: str = "big") -> ndarray:
    """A byte for every eight elements along an axis, with a bit set for each that is not zero."""
    if (a := asarray(a)).dtype.kind not in "biu":
        raise TypeError(f"packbits needs booleans or integers, not {a.dtype}")
    lanes, flip = _lanes(a, axis, bitorder)
    *outer, length = lanes.shape
    result = blank(a._context, (*outer, -(-length // 8)), np.uint8)
    _PACK(copying.dense(lanes, np.bool_), length, flip, result)
    return moveaxis(result, -1, axis or 0)


def unpackbits(
    a: Any, axis: int | None = None, bitorder: str = "big", *, count: int | None = None
) -> ndarray:
    """Eight elements of 0 or 1 for each byte along an axis, cut or padded to `count`."""
    if (a := asarray(a)).dtype != np.uint8:
        raise TypeError(f"unpackbits needs uint8, not {a.dtype}")
    lanes, flip = _lanes(a, axis, bitorder)
    outer, length = lanes.shape[:-1], 8 * lanes.shape[-1]
    bits = _UNPACK(lanes[..., None], flip, shape=(*lanes.shape, 8)).reshape((*outer, length))
    if count is not None and count < -length:
        raise ValueError(f"count cannot remove {-count} bits from {length}")
    if count is not None and count > length:
        unpacked, bits = bits, zeros((*outer, count), np.uint8, device=a._context)
        bits[..., :length] = unpacked
    return moveaxis(bits[..., :count], -1, axis or 0)

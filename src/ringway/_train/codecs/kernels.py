"""Choose between the native loops and their equals in plain PyTorch."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ringway._collectives import staging

if TYPE_CHECKING:
    from ringway._native import Codecs

_INFINITY = 0x7F800000  # Its bits, as a float32.

best: "Codecs | None"
try:
    from ringway import _native
except ImportError:  # It is built on Linux only.
    best = None
else:
    best = _native.Codecs(_native.instruction_sets()[0])


def native(tensor: Tensor) -> "Codecs | None":
    """The native loops, if there are any and they can address the tensor."""
    return best if staging.reachable(tensor) else None


def finite(tensor: Tensor) -> bool:
    if tensor.dtype == torch.float32 and (loops := native(tensor)):
        return loops.peak(tensor.data_ptr(), tensor.numel()) < _INFINITY
    return bool(tensor.isfinite().all())

"""Choose between the native loops and their equals in plain PyTorch."""

from typing import TYPE_CHECKING

from torch import Tensor

from ringway._collectives import staging

if TYPE_CHECKING:
    from ringway._native import Codecs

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

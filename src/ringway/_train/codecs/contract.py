"""The contract between whatever has gradients to average and the codecs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch.distributed as dist
from torch import Tensor


class Part(NamedTuple):
    """One parameter's gradient within a flat tensor."""

    key: str  # The same on all ranks, in every step and after a resumption.
    start: int
    shape: tuple[int, ...]  # In the order of memory, so the elements are contiguous in this shape.


class Codec(Protocol):
    """Averages gradients in fewer bytes than they have."""

    def average(self, flat: Tensor, parts: Sequence[Part], group: dist.ProcessGroup) -> None:
        """Replace this rank's gradients by an estimate of all ranks' mean, the same bits on each.

        All ranks call this in the same order, from one thread at a time, and it blocks. `parts`
        cover `flat` from end to end, and may be grouped differently from one step to the next.
        """

    def state_dict(self) -> dict[str, Any]:
        """This rank's memory of earlier steps, by the parts' keys."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...

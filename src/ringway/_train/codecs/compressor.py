"""What all codecs share: dtypes, buckets too small to gain, overflows and saved state."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from ringway._core.errors import UsageError
from ringway._train.codecs import calls, kernels
from ringway._train.codecs.contract import Part
from ringway._train.codecs.memory import Memory

Parts = tuple[Part, ...]

# How many layouts of buckets a cache keeps.
MOST_LAYOUTS = 4096


class Scheme(Protocol):
    """One way to compress."""

    feedback: bool  # Whether it keeps residuals.

    def gains(self, parts: Parts, dtype: torch.dtype, ranks: int) -> bool:
        """Whether it is better for such a bucket than an exact all-reduce."""

    def average(
        self, values: Tensor, parts: Parts, group: dist.ProcessGroup, memory: Memory
    ) -> bool:
        """As `Codec.average`, on float32. With feedback, false means that a value is not finite."""


class Compressor:
    """Meets the contract of Codec."""

    def __init__(self, name: str, scheme: Scheme) -> None:
        self._name = name
        self._scheme = scheme
        self._memory = Memory()

    def average(self, flat: Tensor, parts: Sequence[Part], group: dist.ProcessGroup) -> None:
        parts = tuple(parts)
        if flat.shape != (_length(parts),):
            raise ValueError(
                f"the parts have {_length(parts)} elements, but their tensor has the shape "
                f"{list(flat.shape)}"
            )
        if flat.is_complex():
            flat, parts = torch.view_as_real(flat).view(-1), _as_reals(parts)
        if not flat.is_floating_point():
            raise UsageError(
                f"compression {self._name} needs floating-point gradients, not {flat.dtype}"
            )
        if not len(flat) or group.size() == 1:
            return
        scheme, memory = self._scheme, self._memory
        if scheme.feedback:
            memory.enter(parts, group.rank(), group.size())

        finite = None
        if scheme.gains(parts, flat.dtype, group.size()):
            ready = flat.dtype == torch.float32 and flat.is_contiguous()
            values = flat if ready else flat.float().contiguous()
            finite = scheme.average(values, parts, group, memory)
            if values is not flat:
                flat.copy_(values)
                finite = None  # float16 may have overflowed only now.
        else:
            memory.release(flat, parts)
            calls.all_reduce(flat.div_(group.size()), group)
        if scheme.feedback and not (kernels.finite(flat) if finite is None else finite):
            memory.spoil()

    def state_dict(self) -> dict[str, Any]:
        return {"method": self._name, **self._memory.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Another method's memory is of no use, so a job that changes method starts without."""
        if missing := sorted(self.state_dict().keys() - state.keys()):
            raise UsageError(
                f"this is not the state of compression {self._name}: it has no {', '.join(missing)}"
            )
        self._memory = Memory()
        if state["method"] == self._name:
            self._memory.load_state_dict(state)


@functools.lru_cache(MOST_LAYOUTS)
def _length(parts: Parts) -> int:
    """The native loops trust the parts, so they are checked here."""
    end = 0
    for part in parts:
        if part.start != end or min(part.shape, default=0) < 0:
            raise ValueError(f"{part} must start at {end}, and have no negative length")
        end += math.prod(part.shape)
    if len({part.key for part in parts}) < len(parts):
        raise ValueError(f"each part needs a key of its own, not {[part.key for part in parts]}")
    return end


def _as_reals(parts: Parts) -> Parts:
    return tuple(
        Part(key, 2 * start, (*shape[:-1], 2 * math.prod(shape[-1:])))
        for key, start, shape in parts
    )

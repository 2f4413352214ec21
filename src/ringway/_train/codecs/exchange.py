"""Average in a format whose codes cannot be added, in bytes that do not grow with the ranks.

A bucket is cut into one chunk a rank. Each rank encodes all chunks, and sends each to its owner.
The owner decodes and adds them, encodes the sum, and sends that to all. Two ranks simply swap their
codes, which takes as many bytes, and rounds only once.

What the second encoding misses joins the owner's own residual. So it needs no memory of its own,
and still has its place when the parts are regrouped.
"""

import functools
from collections.abc import Callable
from typing import Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from ringway._train.codecs import calls
from ringway._train.codecs.compressor import MOST_LAYOUTS, Parts
from ringway._train.codecs.memory import Memory, length


class Format(Protocol):
    """The codes of one bucket, which is cut into chunks. `values` is always the whole bucket."""

    size: int  # The bytes for each chunk.

    def encode(self, values: Tensor, residual: Tensor | None, chunks: range) -> Tensor:
        """The bytes for values + residual. What they miss is left in the residual."""

    def decode(self, values: Tensor, wire: Tensor, chunks: range, factor: float) -> bool:
        """Write `factor` times the sum of some senders' bytes, and say whether they were finite."""


class Exchange:
    def __init__(self, lay_out: Callable[[Parts, int], Format], *, feedback: bool) -> None:
        self.feedback = feedback
        self._lay_out = functools.lru_cache(MOST_LAYOUTS)(lay_out)

    def gains(self, parts: Parts, dtype: torch.dtype, ranks: int) -> bool:
        chunks = _chunks(ranks)
        return self._lay_out(parts, chunks).size * chunks < length(parts) * dtype.itemsize

    def average(
        self, values: Tensor, parts: Parts, group: dist.ProcessGroup, memory: Memory
    ) -> bool:
        every, own = range(_chunks(group.size())), range(group.rank(), group.rank() + 1)
        codes = self._lay_out(parts, len(every))
        residual = memory.residual(values, parts) if self.feedback else None
        wire = codes.encode(values, residual, every)
        if len(every) > 1:
            codes.decode(values, calls.all_to_all(wire, group), own, 1.0)
            wire = codes.encode(values, residual, own)
        return codes.decode(values, calls.all_gather(wire, group), every, 1 / group.size())


def _chunks(ranks: int) -> int:
    return ranks if ranks > 2 else 1

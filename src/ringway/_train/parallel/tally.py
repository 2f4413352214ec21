"""The one small message of a round, in which the ranks tell each other what happened.

It is bytes, of which every rank gets the largest. So a flag is set if any rank set it, and rank 0's
buffers reach the others, who send zeros in their place.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ringway._train.parallel.wire import Wire

_ALIGNMENT = 16


class News(NamedTuple):
    """Each is a list of bytes."""

    fused: Sequence[int] = ()  # For each parameter: has it a gradient in its bucket?
    dense: Sequence[int] = ()  # A dense one that missed its bucket?
    sparse: Sequence[int] = ()  # The number of sparse dimensions of a sparse one, or 0.
    readiness: Sequence[int] = ()  # For each bucket.
    hurried: Sequence[int] = ()  # Were the last round's gradients needed before the update?
    failed: Sequence[int] = ()  # Did the backward pass raise?
    pace: Sequence[int] = ()  # How long each rank worked, as `Pace` notes it.


class Tally:
    def __init__(
        self, wire: Wire, news: News, buffers: Sequence[Tensor], device: torch.device
    ) -> None:
        self._lengths = [len(field) for field in news]
        # Widest first, so that each starts at a multiple of its element's size.
        ordered = sorted(buffers, key=lambda buffer: -buffer.element_size())
        self.buffers = ordered if wire.rank else []  # Those that `read` overwrites.
        head = bytearray(b"".join(map(bytes, news)))
        head += bytes(_ALIGNMENT - len(head) % _ALIGNMENT)
        self._start = len(head)
        pieces = [torch.frombuffer(head, dtype=torch.uint8).to(device)]
        if wire.rank:
            pieces.append(pieces[0].new_zeros(sum(buffer.nbytes for buffer in ordered)))
        else:
            pieces += [_as_bytes(each).to(device) for each in ordered]
        self._message = torch.cat(pieces)
        self.transfer = wire.all_reduce("tally", self._message, "max")

    def read(self) -> News:
        self.transfer.wait()
        _, *pieces = self._message.split([self._start, *self._sizes()])
        for buffer, piece in zip(self.buffers, pieces, strict=False):
            buffer.data.copy_(piece.view(buffer.dtype).view(buffer.shape))
        *fields, _ = self._message[: self._start].split(
            [*self._lengths, self._start - sum(self._lengths)]
        )
        return News(*(field.tolist() for field in fields))

    def _sizes(self) -> list[int]:
        return [buffer.nbytes for buffer in self.buffers] or [len(self._message) - self._start]


def _as_bytes(buffer: Tensor) -> Tensor:
    dense = buffer.data.contiguous()
    return dense.as_strided([dense.numel()], [1]).view(torch.uint8)

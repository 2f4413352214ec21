"""int8 and sign: for each block of 256 elements, a float32 scale and then a code an element.

Every part starts a block of its own, so a small gradient never shares a scale with a large one.
Empty blocks at the end make all chunks equally long.
"""

import abc
import bisect
import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ringway._train.codecs import kernels
from ringway._train.codecs.compressor import Parts
from ringway._train.codecs.memory import length

BLOCK = 256
_SCALE = 4  # Bytes.


class Blocks(abc.ABC):
    """Meets the contract of Format."""

    name: str
    codes: int  # The bytes for a block, after its scale.

    def __init__(self, parts: Parts, chunks: int) -> None:
        ends = [part.start + math.prod(part.shape) for part in parts]
        starts = [
            torch.arange(part.start, end, BLOCK, device="cpu")
            for part, end in zip(parts, ends, strict=True)
        ]
        self._firsts = [0, *itertools.accumulate(map(len, starts))]  # Each part's first block.
        self._blocks = -(-self._firsts[-1] // chunks)  # In each chunk.
        empty = self._blocks * chunks - self._firsts[-1]
        self._bounds = torch.cat([*starts, torch.full((empty + 1,), length(parts), device="cpu")])
        self._spans = [range(part.start, end) for part, end in zip(parts, ends, strict=True)]
        self.size = self._blocks * (_SCALE + self.codes)

    @abc.abstractmethod
    def _write(self, blocks: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """The scales [block, 1] and codes [block, code], for blocks that zeros fill up."""

    @abc.abstractmethod
    def _read(self, scales: Tensor, codes: Tensor) -> Tensor: ...

    def encode(self, values: Tensor, residual: Tensor | None, chunks: range) -> Tensor:
        bounds = self._bounds_of(chunks)
        count = len(bounds) - 1
        if native := kernels.native(values):
            wire = values.new_empty(self.size * len(chunks), dtype=torch.uint8)
            rest = 0 if residual is None else residual.data_ptr()
            native.encode(
                self.name, wire.data_ptr(), values.data_ptr(), rest, bounds.data_ptr(), count
            )
            return wire
        blocks, runs = values.new_zeros(count, BLOCK), list(self._runs(chunks))
        for there, here in runs:
            blocks.view(-1)[here] = values[there]
            if residual is not None:
                blocks.view(-1)[here].add_(residual[there])
        scales, codes = self._write(blocks, bounds.diff().unsqueeze(1))
        if residual is not None:
            missed = blocks.sub_(self._read(scales, codes)).view(-1)
            for there, here in runs:
                residual[there] = missed[here]
        return torch.cat([scales.view(torch.uint8), codes], dim=1).view(-1)

    def decode(self, values: Tensor, wire: Tensor, chunks: range, factor: float) -> bool:
        bounds, senders = self._bounds_of(chunks), len(wire) // (self.size * len(chunks))
        count = len(bounds) - 1
        if native := kernels.native(values):
            addresses = values.data_ptr(), wire.data_ptr(), bounds.data_ptr()
            return native.decode(self.name, *addresses, count, senders, factor)
        records = wire.view(senders, count, -1)
        scales, codes = records.view(torch.float32)[..., :1] * factor, records[..., _SCALE:]
        total, *others = self._read(scales, codes)
        for other in others:  # `sum` would choose its own order, by device.
            total += other
        for there, here in self._runs(chunks):
            values[there] = total.view(-1)[here]
        return bool(scales.isfinite().all())

    def _bounds_of(self, chunks: range) -> Tensor:
        return self._bounds[chunks.start * self._blocks : chunks.stop * self._blocks + 1]

    def _runs(self, chunks: range) -> Iterator[tuple[slice, slice]]:
        """Where each part's elements in these chunks lie: in the bucket, and in whole blocks."""
        first, last = chunks.start * self._blocks, chunks.stop * self._blocks
        for index in range(bisect.bisect_right(self._firsts, first) - 1, len(self._spans)):
            if (block := self._firsts[index]) >= last:
                return
            span = self._spans[index][max(0, first - block) * BLOCK : (last - block) * BLOCK]
            at = max(0, block - first) * BLOCK
            yield slice(span.start, span.stop), slice(at, at + len(span))


class Int8(Blocks):
    """The nearest of 255 even steps, of which the last is the block's greatest magnitude."""

    name = "int8"
    codes = BLOCK

    def _write(self, blocks: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        scales = blocks.abs().amax(1, keepdim=True) / 127
        usable = (scales >= 2.0**-126) & scales.isfinite()
        steps = torch.where(usable, blocks * scales.reciprocal(), 0.0).round_()
        return scales, steps.to(torch.int8).view(torch.uint8)

    def _read(self, scales: Tensor, codes: Tensor) -> Tensor:
        return codes.view(torch.int8).float().mul_(scales)


class Sign(Blocks):
    """The block's mean magnitude, with each element's sign: that of i in bit i // 32 of i % 32."""

    name = "sign"
    codes = BLOCK // 8

    def _write(self, blocks: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        means = blocks.abs().div_(BLOCK).sum(1, keepdim=True)
        scales = means * (BLOCK / counts.clamp(min=1).float()).to(blocks.device)
        bits = blocks.signbit().view(-1, 8, self.codes) * _bit_values(blocks.device)
        return scales, bits.sum(1, dtype=torch.uint8)

    def _read(self, scales: Tensor, codes: Tensor) -> Tensor:
        negative = (codes.unsqueeze(-2) & _bit_values(codes.device)).flatten(-2).bool()
        return torch.where(negative, -scales, scales)


def _bit_values(device: torch.device) -> Tensor:
    return 1 << torch.arange(8, dtype=torch.uint8, device=device).unsqueeze(1)

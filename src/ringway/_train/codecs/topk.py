"""topk: each chunk's elements of greatest magnitude, as float32s, and then their int32 indices."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ringway._core.errors import UsageError
from ringway._train.codecs import kernels
from ringway._train.codecs.compressor import Parts
from ringway._train.codecs.memory import length

# No sum of greater numbers is denormal, so a rank that flushes those gets the same bits.
_FAINT = 2.0**-100


class TopK:
    """Meets the contract of Format. A NaN counts as the greatest, so it is always sent."""

    def __init__(self, parts: Parts, chunks: int, share: float) -> None:
        self._chunk = -(-length(parts) // chunks)
        if self._chunk >= 1 << 31:
            raise UsageError(
                f"compression topk numbers elements in 31 bits, so it cannot send the "
                f"{length(parts)} elements of {parts[0].key}"
            )
        self._kept = max(1, math.ceil(round(share * self._chunk, 6)))
        self.size = self._kept * 8

    def encode(self, values: Tensor, residual: Tensor | None, chunks: range) -> Tensor:
        assert residual is not None, "without feedback, most elements would never be sent"
        wire = values.new_zeros(len(chunks), 2, self._kept)
        native = kernels.native(values)
        for codes, span in zip(wire, self._spans(chunks), strict=True):
            new, rest = values[span], residual[span]
            if native:
                addresses = codes.data_ptr(), new.data_ptr(), rest.data_ptr()
                native.select(*addresses, len(new), self._kept)
                continue
            magnitudes = rest.add_(new).view(torch.int32) & 0x7FFFFFFF
            indices = magnitudes.topk(min(self._kept, len(rest)), sorted=False).indices
            codes[0, : len(indices)] = rest[indices]
            codes.view(torch.int32)[1, : len(indices)] = indices
            rest[indices] = 0
        return wire.view(-1).view(torch.uint8)

    def decode(self, values: Tensor, wire: Tensor, chunks: range, factor: float) -> bool:
        codes = wire.view(torch.int32).view(-1, len(chunks), 2, self._kept)
        numbers, indices = codes[:, :, 0].view(torch.float32) * factor, codes[:, :, 1].long()
        numbers.masked_fill_(numbers.abs() < _FAINT, 0)
        for i, span in enumerate(self._spans(chunks)):
            total = values[span].zero_()
            # Apart from zeros, a sender names no index twice, so any device adds in this order.
            for sender in range(len(codes) if len(total) else 0):
                total.scatter_add_(0, indices[sender, i], numbers[sender, i])
        return kernels.finite(numbers)

    def _spans(self, chunks: range) -> Iterator[slice]:
        return (slice(chunk * self._chunk, (chunk + 1) * self._chunk) for chunk in chunks)

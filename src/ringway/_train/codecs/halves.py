"""bf16 and fp16: an ordinary all-reduce of 16-bit numbers, by the backend's best algorithm."""

import torch
import torch.distributed as dist
from torch import Tensor

from ringway._train.codecs import calls, kernels
from ringway._train.codecs.compressor import Parts
from ringway._train.codecs.memory import Memory

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class BFloat16:
    feedback = False

    def gains(self, parts: Parts, dtype: torch.dtype, ranks: int) -> bool:
        return dtype.itemsize > 2

    def average(
        self, values: Tensor, parts: Parts, group: dist.ProcessGroup, memory: Memory
    ) -> bool:
        halves = narrow("bf16", values, 1 / group.size())
        calls.all_reduce(halves, group)
        widen("bf16", values, halves, 1.0)
        return True


class Float16:
    """float16 spans only 2⁻¹⁴ to 2¹⁶ at full precision, so the ranks first agree on a scale.

    It is the power of two that puts the greatest possible sum just under 2¹⁵. No sum overflows
    then, and small gradients do not vanish, with any loss scale or with none.
    """

    feedback = False

    def gains(self, parts: Parts, dtype: torch.dtype, ranks: int) -> bool:
        return dtype.itemsize > 2

    def average(
        self, values: Tensor, parts: Parts, group: dist.ProcessGroup, memory: Memory
    ) -> bool:
        largest = peak(values)
        calls.all_reduce(largest, group, dist.ReduceOp.MAX)
        above = (int(largest) >> 23) - 126  # Every value is below 2 to this power.
        headroom = (group.size() - 1).bit_length()
        shift = max(-126, min(15 - above - headroom, 126 - headroom))
        halves = narrow("fp16", values, 2.0**shift)
        calls.all_reduce(halves, group)
        widen("fp16", values, halves, 2.0**-shift / group.size())
        return True


def peak(values: Tensor) -> Tensor:
    """The bits of the greatest magnitude. As integers they order a NaN too, on every backend."""
    if native := kernels.native(values):
        bits = native.peak(values.data_ptr(), len(values))
        return values.new_tensor([bits], dtype=torch.int32)
    return (values.view(torch.int32) & 0x7FFFFFFF).amax(0, keepdim=True)


def narrow(name: str, values: Tensor, factor: float) -> Tensor:
    halves = torch.empty_like(values, dtype=_DTYPES[name])
    if native := kernels.native(values):
        native.narrow(name, halves.data_ptr(), values.data_ptr(), len(values), factor)
        return halves
    return halves.copy_(values * factor)


def widen(name: str, values: Tensor, halves: Tensor, factor: float) -> None:
    if native := kernels.native(values):
        native.widen(name, values.data_ptr(), halves.data_ptr(), len(values), factor)
    else:
        values.copy_(halves).mul_(factor)

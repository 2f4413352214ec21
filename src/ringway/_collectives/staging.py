"""Pass tensors that a transport cannot reach through host memory, a part at a time.

That is any tensor on another device, or with gaps or a different order in memory. One part is
copied while the one before it travels. The other ranks cannot tell.
"""

import contextlib
import functools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ringway._collectives.transport import Pending, Plan

PART_BYTES = 4 << 20
STREAMED = ("cuda", "xpu")  # Devices with streams and pinned memory.
_PLAIN = (Tensor, torch.nn.Parameter)


class Block(NamedTuple):
    """One buffer of a call: `length` elements of a tensor, counted as if it were flattened."""

    tensor: Tensor
    start: int
    length: int
    read: bool
    written: bool


def reachable(tensor: Tensor) -> bool:
    """Whether its elements lie in order at `data_ptr()`."""
    return (
        type(tensor) in _PLAIN
        and tensor.is_cpu
        and tensor.is_contiguous()
        and not tensor.is_neg()
        and not tensor.is_conj()
    )


def addresses(blocks: Iterable[Block], itemsize: int) -> list[int] | None:
    """None if a block must be staged."""
    found, known, base = [], None, 0
    for tensor, start, _, _, _ in blocks:
        if tensor is not known:
            if not reachable(tensor):
                return None
            known, base = tensor, tensor.data_ptr()
        found.append(base + start * itemsize)
    return found


def run(plan: Plan, blocks: Sequence[Block], itemsize: int, timeout: float) -> None:
    """If this raises, the caller must abort the group before it lets go of the exception."""
    staged = {i: block for i, block in enumerate(blocks) if not reachable(block.tensor)}
    step = max(1, PART_BYTES // (len(staged) * plan.stride * itemsize))
    parts = [(first, min(first + step, plan.rounds)) for first in range(0, plan.rounds, step)]
    slots = [
        {i: _host_buffer(b.tensor, min(b.length, step * plan.stride)) for i, b in staged.items()}
        for _ in parts[:2]
    ]
    buffers = [
        0 if i in staged else b.tensor.data_ptr() + b.start * itemsize for i, b in enumerate(blocks)
    ]
    travelling: deque[tuple[Pending, dict[int, Tensor], int]] = deque()

    def copy(slot: dict[int, Tensor], offset: int, *, back: bool) -> None:
        for i, block in staged.items():
            if (block.written if back else block.read) and offset < block.length:
                flat = slot[i][: block.length - offset]
                # Through `.data`, because no backend counts its writes as changes for autograd.
                for device, host in _pair_up(block.tensor.data, block.start + offset, flat):
                    device.copy_(host) if back else host.copy_(device)

    def land() -> None:
        pending, slot, offset = travelling.popleft()
        pending.wait(timeout)
        copy(slot, offset, back=True)

    with torch.inference_mode():  # Which may write to any tensor, those made in it included.
        for number, (first, last) in enumerate(parts):
            if len(travelling) == len(slots):
                land()
            slot, offset = slots[number % len(slots)], first * plan.stride
            copy(slot, offset, back=False)
            for i, flat in slot.items():
                # Where the buffer would begin if all of it were here.
                buffers[i] = (flat.data_ptr() - offset * itemsize) % (1 << 64)
            travelling.append((plan.start(buffers, first, last, timeout), slot, offset))
        while travelling:
            land()


def to_host(tensor: Tensor, *, filled: bool) -> Tensor:
    """A reachable stand-in for the whole of a tensor."""
    host = _host_buffer(tensor, tensor.numel()).view(tensor.shape)
    return host.copy_(tensor.data) if filled else host


def _host_buffer(like: Tensor, length: int) -> Tensor:
    pinned = like.device.type in STREAMED
    return torch.empty(length, dtype=like.dtype, device="cpu", pin_memory=pinned)


def _pair_up(tensor: Tensor, start: int, flat: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Views that cover `len(flat)` elements of `tensor` from `start`, and their likes in `flat`."""
    if tensor.dim() <= 1 or tensor.is_contiguous():
        yield tensor.view(-1)[start : start + len(flat)], flat
        return
    row = tensor.numel() // len(tensor)
    while len(flat):
        index, within = divmod(start, row)
        if within or len(flat) < row:
            taken = min(row - within, len(flat))
            yield from _pair_up(tensor[index], within, flat[:taken])
        else:
            rows = tensor[index : index + len(flat) // row]
            taken = rows.numel()
            yield rows, flat[:taken].view(rows.shape)
        start, flat = start + taken, flat[taken:]


class Handover:
    """Lets another thread use tensors after the kernels queued so far, and beside later ones."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._marks = {
            device: torch.get_device_module(device).current_stream(device).record_event()
            for device in streamed_devices(tensors)
        }

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for device, mark in self._marks.items():
                stream = _side_stream(device)
                stream.wait_event(mark)
                stack.enter_context(torch.get_device_module(device).stream(stream))
                stack.callback(stream.synchronize)
            yield


def streamed_devices(tensors: Iterable[Tensor]) -> set[torch.device]:
    return {t.device for t in tensors if not t.is_cpu and t.device.type in STREAMED}


@functools.cache
def _side_stream(device: torch.device) -> Any:
    return torch.get_device_module(device).Stream(device)

"""Make sure that all ranks begin with the same model and the same options."""

import hashlib
from collections.abc import Iterable, Mapping
from itertools import zip_longest

import torch.distributed as dist
from torch import Tensor

from ringway._core.errors import UsageError
from ringway._train.parallel.layout import strides
from ringway._train.peers import Peers


def compare(group: dist.ProcessGroup, lines: list[str], rule: str) -> None:
    """All ranks call this, and all raise if any has other lines."""
    peers = Peers(group)
    if len(set(peers.gather(hashlib.sha256(repr(lines).encode()).hexdigest()))) == 1:
        return
    first, *others = peers.gather(lines)
    numbers = dist.get_process_group_ranks(group)
    for number, other in zip(numbers[1:], others, strict=True):
        for ours, theirs in zip_longest(first, other, fillvalue="nothing more"):
            if ours != theirs:
                raise UsageError(
                    f"{rule}, but rank {numbers[0]} has {ours} where rank {number} has {theirs}."
                )


def compare_models(
    group: dist.ProcessGroup,
    parameters: Mapping[str, Tensor],
    trained: Mapping[str, Tensor],
    buffers: Mapping[str, Tensor],
) -> None:
    lines = [
        _describe(name, each) + ("" if name in trained else ", frozen")
        for name, each in parameters.items()
    ]
    lines += [f"the buffer {_describe(name, each)}" for name, each in buffers.items()]
    compare(group, lines, "Every rank must have the same model")


def copy_from_first(group: dist.ProcessGroup, tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        whole = tensor.data.contiguous()
        dist.broadcast(whole, group=group, group_src=0)
        tensor.data.copy_(whole)


def _describe(name: str, tensor: Tensor) -> str:
    text = f"{name} as {str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
    return text if tensor.is_contiguous() else f"{text} with strides {strides(tensor)}"

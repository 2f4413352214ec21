"""The collectives that the codecs use, which every backend has. Each sleeps until its end."""

import torch.distributed as dist
from torch import Tensor

from ringway._collectives.work import wait_quietly


def all_reduce(
    tensor: Tensor, group: dist.ProcessGroup, op: dist.ReduceOp.RedOpType = dist.ReduceOp.SUM
) -> None:
    wait_quietly(dist.all_reduce(tensor, op, group, async_op=True))


def all_gather(tensor: Tensor, group: dist.ProcessGroup) -> Tensor:
    """The ranks' flat tensors, one after the other."""
    gathered = tensor.new_empty(group.size() * len(tensor))
    gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
    wait_quietly(gather(gathered, tensor, group, async_op=True))
    return gathered


def all_to_all(tensor: Tensor, group: dist.ProcessGroup) -> Tensor:
    """This rank's chunk of each rank's flat tensor, one after the other."""
    received = tensor.new_empty(len(tensor))
    wait_quietly(dist.all_to_all_single(received, tensor, group=group, async_op=True))
    return received

"""Collectives that are made of others. Each runs within `Dispatcher.in_turn`."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ringway._collectives.dispatch import Dispatcher
from ringway._collectives.operands import Checker
from ringway._core.errors import JobError

# Up to here, copying tensors together costs less than sending each alone.
FUSED_BYTES = 1 << 20


class Scaling:
    """PREMUL_SUM's factor. It is applied only once earlier calls have finished with the inputs."""

    def __init__(self, factor: Any) -> None:
        self._factor = factor
        self.pairs: list[tuple[Tensor, Tensor]] = []

    def of(self, tensor: Tensor, *, in_place: bool) -> Tensor:
        """What to reduce in place of `tensor`."""
        if self._factor is None:
            return tensor
        self.pairs.append((tensor, tensor if in_place else torch.empty_like(tensor.data)))
        return self.pairs[-1][1]

    def apply(self) -> None:
        for tensor, scaled in self.pairs:
            torch.mul(tensor.data, self._factor, out=scaled.data)


def fusible(tensors: Sequence[Tensor]) -> bool:
    """Depends only on what all ranks agree on."""
    small = sum(tensor.numel() * tensor.itemsize for tensor in tensors) <= FUSED_BYTES
    return len(tensors) > 1 and small and len({tensor.dtype for tensor in tensors}) == 1


def fused_all_reduce(
    dispatcher: Dispatcher, checker: Checker, tensors: Sequence[Tensor], op: str
) -> None:
    with torch.inference_mode():
        flat = torch.cat([tensor.reshape(-1).to(tensors[0].device) for tensor in tensors])
        dispatcher.execute(*checker.all_reduce(flat, op))
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.data.copy_(part.view(tensor.shape))


def sparse_all_reduce(
    dispatcher: Dispatcher, checker: Checker, tensor: Tensor, op: str, size: int
) -> None:
    """Every rank gathers all entries, and adds them up in the same order."""

    def gathered(own: Tensor, lengths: Sequence[int]) -> Tensor:
        everyone = own.new_empty((sum(lengths), *own.shape[1:]))
        dispatcher.execute(*checker.all_gather(everyone.split(list(lengths)), own.contiguous()))
        return everyone

    own = tensor.detach().coalesce().cpu()
    form = zlib.crc32(repr((own.shape, own.sparse_dim(), op)).encode())
    lengths, forms = gathered(
        torch.tensor([[own._nnz(), form]], device="cpu"), [1] * size
    ).T.tolist()
    if len(set(forms)) > 1:
        raise JobError(
            f"the group's ranks 0 and {[f == forms[0] for f in forms].index(False)} disagree on "
            "the shape or the reduce operation of a sparse all_reduce"
        )
    indices, values = gathered(own.indices().T, lengths).T, gathered(own.values(), lengths)
    total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=False).coalesce()
    tensor.copy_(total / size if op == "avg" else total)

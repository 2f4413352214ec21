"""Average the gradients that no bucket carried, once the tally has named them.

Those are sparse gradients, and whatever a parameter gets after its bucket has taken the first part,
as when reentrant checkpoints share it.
"""

import torch
import torch.distributed as dist
from torch import Tensor

from ringway._train.parallel.layout import dtype_of


def average(
    group: dist.ProcessGroup, parameter: Tensor, own: Tensor | None, sparse_dims: int
) -> Tensor:
    """`sparse_dims` is 0 if any rank's is dense. A rank that has none passes None."""
    dtype, device = dtype_of(parameter), parameter.device
    if not sparse_dims:
        mean = torch.zeros(parameter.shape, dtype=dtype, device=device)
        if own is not None:
            mean.add_(own.detach(), alpha=1 / group.size())
        dist.all_reduce(mean, group=group)
        return torch.empty_like(parameter.data, dtype=dtype).copy_(mean)

    indices = torch.empty(0, sparse_dims, dtype=torch.int64, device=device)
    values = torch.empty(0, *parameter.shape[sparse_dims:], dtype=dtype, device=device)
    if own is not None:
        own = own.detach().coalesce()
        indices, values = own.indices().t(), own.values() / group.size()
    counts = _gather(group, torch.tensor([len(values)], device=device), [1] * group.size()).tolist()
    return torch.sparse_coo_tensor(
        _gather(group, indices, counts).t(),
        _gather(group, values, counts),
        parameter.shape,
        check_invariants=False,
    ).coalesce()


def _gather(group: dist.ProcessGroup, rows: Tensor, counts: list[int]) -> Tensor:
    """All ranks' rows. They travel padded, since Gloo needs equal sizes."""
    padded = rows.new_zeros(max(counts), *rows.shape[1:])
    padded[: len(rows)] = rows
    blocks = [torch.empty_like(padded) for _ in counts]
    dist.all_gather(blocks, padded, group)
    return torch.cat([block[:count] for block, count in zip(blocks, counts, strict=True)])

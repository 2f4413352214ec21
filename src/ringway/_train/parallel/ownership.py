"""Tell from reference counts whether anybody else can see a tensor's memory.

If nobody can, it may be averaged in place, or updated late.
"""

import sys
from typing import Any

import torch
from torch import Tensor


def has_alias(tensor: Tensor) -> bool:
    """Whether another tensor, such as one of a `state_dict`, has the same memory."""
    return _users(tensor) > 1


def script_holds_gradient(parameter: Tensor) -> bool:
    """Whether anything but the parameter refers to its `.grad`, or to a tensor that holds it."""
    return _references(parameter) != _ONLY_THE_PARAMETER


def is_exclusive(gradient: Tensor, incoming: Any) -> bool:
    """For a hook on the node that has just accumulated `incoming`.

    Autograd may make `.grad` of that tensor's memory. The tensor may in turn be a view of one that
    the rest of the backward pass still needs, as the gradient of `x + p.view_as(x)` is.
    """
    if incoming is None or incoming.is_sparse or incoming.data_ptr() != gradient.data_ptr():
        return _users(gradient) == 1
    if (base := incoming._base) is None:
        return _users(gradient) == 2
    return bool(_users(gradient) == 3 and base._use_count() == 2)  # The view, and `base`.


def _users(tensor: Tensor) -> int:
    storage = tensor.untyped_storage()
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1  # Less `storage` itself.


def _references(parameter: Tensor) -> tuple[int, int, bool]:
    gradient: Any = parameter.grad
    return sys.getrefcount(gradient), gradient._use_count(), gradient._is_view()


def _calibrate() -> tuple[int, int, bool]:
    with torch.inference_mode(False):
        parameter = torch.zeros(1, device="cpu")
        parameter.grad = torch.zeros_like(parameter)
        return _references(parameter)


_ONLY_THE_PARAMETER = _calibrate()

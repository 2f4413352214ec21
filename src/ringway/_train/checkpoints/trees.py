"""A rank's state as a tree of containers: made fit to store, and rid of what rank 0 stores too.

No one declares what is the same on all ranks. A tensor with the bits that rank 0 has at the same
place is replaced by a tensor on the `meta` device, which has no data.
"""

import copy
import hashlib
import io
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ringway._core.errors import UsageError

_SCALARS = (type(None), bool, int, float, str)


def storable(tree: Any, name: str) -> Any:
    """The tree with its tensors on the CPU. What could not be loaded again is refused now."""
    return _map(tree, _storable_leaf, name)


def tensors(tree: Any) -> dict[str, Tensor]:
    """Each tensor by its place."""
    found = {}

    def note(leaf: Any, place: str) -> None:
        if isinstance(leaf, Tensor):
            found[place] = leaf

    _map(tree, note)
    return found


def digests(tree: Any) -> dict[str, str]:
    """Of each dense tensor, by its place."""
    return {
        place: _digest(tensor)
        for place, tensor in tensors(tree).items()
        if tensor.layout == torch.strided and not tensor.is_quantized
    }


def without(tree: Any, places: set[str]) -> Any:
    stand_in = torch.empty(0, device="meta")
    return _map(tree, lambda leaf, place: stand_in if place in places else leaf)


def filled(tree: Any, first: Any) -> Any:
    """Undo `without`, given rank 0's tree."""
    shared = tensors(first)
    return _map(
        tree,
        lambda leaf, place: shared[place] if isinstance(leaf, Tensor) and leaf.is_meta else leaf,
    )


def _map(tree: Any, change: Callable[[Any, str], Any], place: str = "") -> Any:
    if type(tree) in (dict, OrderedDict):
        changed = copy.copy(tree)  # A module's state has its layers' versions in an attribute.
        for key, value in tree.items():
            if type(key) not in _SCALARS:
                change(key, f"a key of {place}")
            changed[key] = _map(value, change, f"{place}[{key!r}]")
        return changed
    if type(tree) in (list, tuple):
        return type(tree)(_map(value, change, f"{place}[{i}]") for i, value in enumerate(tree))
    return change(tree, place)


def _storable_leaf(leaf: Any, place: str) -> Any:
    if type(leaf) in _SCALARS:
        return leaf
    if isinstance(leaf, Tensor):
        return _on_cpu(leaf, place)
    if isinstance(leaf, np.float64) and not place.startswith("a key"):
        return float(leaf)  # A schedule written with NumPy leaves these in the optimizer.
    try:
        trial = io.BytesIO()
        torch.save(leaf, trial)
        torch.load(io.BytesIO(trial.getvalue()), weights_only=True)
    except Exception as error:
        raise UsageError(
            f"{place} is a {_kind(leaf)}, which torch.load(weights_only=True) would refuse. A "
            "checkpoint holds tensors, numbers, strings, and lists, tuples and dicts of them."
        ) from error
    return leaf


def _on_cpu(tensor: Tensor, place: str) -> Tensor:
    if hasattr(tensor, "device_mesh") or hasattr(tensor, "local_shards"):
        raise UsageError(
            f"{place} is a {type(tensor).__name__}, and a Checkpointer cannot store sharded "
            "tensors. Use torch.distributed.checkpoint for this model."
        )
    if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        raise UsageError(f"{place} has no data yet. Initialise the model before saving it.")
    if type(tensor) in (Tensor, torch.nn.Parameter):
        return tensor.detach().cpu()
    return _dense_copy(tensor)


def _dense_copy(tensor: Tensor) -> Tensor:
    dense = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    dense.copy_(tensor.detach())
    return dense


def _digest(tensor: Tensor) -> str:
    digest = hashlib.sha256(f"{tensor.dtype} {tensor.shape} {tensor.stride()}".encode())
    if tensor.numel():
        digest.update(_dense_copy(tensor).view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _kind(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")

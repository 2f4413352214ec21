"""A checksum of a task's samples, for a task that states none of its files."""

import hashlib
import random
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch.utils.data import TensorDataset

SAMPLED = 256


def of_samples(*data_sets: Any) -> str:
    """Tensors count whole. Of any other data set, which may be huge, evenly spaced samples do."""
    digest, whole = hashlib.sha256(), True
    for data in data_sets:
        if isinstance(data, TensorDataset):
            parts: Any = data.tensors
        else:
            whole = False
            numbers = range(0, len(data), -(-len(data) // SAMPLED))
            _seed_augmentation()
            parts = (data[number] for number in numbers)
        digest.update(str(len(data)).encode())
        for part in parts:
            for leaf in tree_leaves(part):
                digest.update(_bytes_of(leaf))
    return f"{'sha256' if whole else 'sampled-sha256'}:{digest.hexdigest()}"


def _seed_augmentation() -> None:
    torch.manual_seed(0)
    np.random.seed(0)
    random.seed(0)


def _bytes_of(leaf: Any) -> bytes | memoryview:
    if isinstance(leaf, Tensor):
        dense = leaf.detach().cpu().to_dense().contiguous().view(-1)
        return dense.view(torch.uint8).numpy().data
    if isinstance(leaf, str | bytes | int | float):
        return ascii(leaf).encode()
    array = np.asarray(leaf)  # Images too. The bytes of any other object would be its address.
    return type(leaf).__name__.encode() if array.dtype == object else array.tobytes()

"""Replace one of torch.distributed's functions wherever PyTorch has put it."""

import sys
from collections.abc import Callable
from typing import Any

import torch.distributed as dist


def wrap(name: str, wrapper: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Modules such as device_mesh hold the function under their own name, and get it too."""
    original = getattr(dist.distributed_c10d, name)
    wrapped = wrapper(original)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("torch.distributed") and vars(module).get(name) is original:
            setattr(module, name, wrapped)

"""Run an optimizer's step later, for a few parameters at a time."""

import inspect
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ringway._train.parallel import awaited


def is_divisible(optimizer: Optimizer) -> bool:
    """Whether it is known to update each parameter by itself, as all PyTorch's do but L-BFGS."""
    own = type(optimizer).step.__module__.startswith("torch.optim.")
    return own and not isinstance(optimizer, torch.optim.LBFGS)


class Update:
    """One call of `step`, with the hyperparameters as they were. A scheduler moves on at once."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self._groups = [
            {key: _frozen(value) for key, value in group.items()}
            for group in optimizer.param_groups
        ]
        self._stand_in = object.__new__(type(optimizer))
        vars(self._stand_in).update(vars(optimizer), state=awaited.real(optimizer.state))

    def run(self, chosen: Collection[int]) -> None:
        """Update the parameters that have these ids."""
        groups = (
            {**group, "params": [each for each in group["params"] if id(each) in chosen]}
            for group in self._groups
        )
        self._stand_in.param_groups = [group for group in groups if group["params"]]
        if self._stand_in.param_groups:
            with torch.no_grad():
                inspect.unwrap(type(self.optimizer).step)(self._stand_in)


def _frozen(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.clone()
    if isinstance(value, tuple):
        return tuple(map(_frozen, value))
    return list(value) if isinstance(value, list) else value

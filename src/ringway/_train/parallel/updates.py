"""Run an optimizer's step later, for a few parameters at a time."""

import inspect
from collections.abc import Callable, Collection, Iterator, MutableMapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim import optimizer as optimizers


def is_divisible(optimizer: Optimizer) -> bool:
    """Whether it is known to update each parameter by itself, as all PyTorch's do but L-BFGS."""
    own = type(optimizer).step.__module__.startswith("torch.optim.")
    return own and not isinstance(optimizer, torch.optim.LBFGS)


def has_hooks(optimizer: Optimizer) -> bool:
    """Step hooks expect to run once, around the update of all parameters."""
    return bool(
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or optimizers._global_optimizer_pre_hooks
        or optimizers._global_optimizer_post_hooks
    )


class Update:
    """One call of `step`, with the hyperparameters as they were. A scheduler moves on at once."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self._groups = [
            {key: _frozen(value) for key, value in group.items()}
            for group in optimizer.param_groups
        ]
        self._stand_in = object.__new__(type(optimizer))
        vars(self._stand_in).update(vars(optimizer), state=real_state(optimizer))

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


class AwaitedState(MutableMapping[Any, Any]):
    """Stands in for `optimizer.state` while updates are to come. Any use of it finishes them."""

    def __init__(self, state: dict[Any, Any], finish: Callable[[], None]) -> None:
        self.real = state
        self._finish = finish

    def _finished(self) -> dict[Any, Any]:
        self._finish()
        return self.real

    def __getitem__(self, key: Any) -> Any:
        return self._finished()[key]

    def __contains__(self, key: object) -> bool:
        return key in self._finished()

    def get(self, key: Any, default: Any = None) -> Any:
        return self._finished().get(key, default)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._finished()[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._finished()[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._finished())

    def __len__(self) -> int:
        return len(self._finished())

    def __repr__(self) -> str:
        return repr(self._finished())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._finished().__reduce_ex__(protocol)


def real_state(optimizer: Optimizer) -> Any:
    state: Any = optimizer.state
    return state.real if isinstance(state, AwaitedState) else state


def _frozen(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.clone()
    if isinstance(value, tuple):
        return tuple(map(_frozen, value))
    return list(value) if isinstance(value, list) else value

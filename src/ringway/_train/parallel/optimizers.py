"""Have an optimizer's `step` and `zero_grad` pass through its model's replica.

The optimizer stays the same object, of the same class, so that schedulers and scalers that hold it
go on working. A copy or a pickle of it has none of this.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer
from torch.optim import optimizer as stock

from ringway._train.parallel.replica import Replica, live

# Of each optimizer that has been given to `parallelize`.
_KEY = "_ringway_replicas"


def attach(optimizer: Optimizer, replica: Replica) -> None:
    if _KEY not in vars(optimizer):
        _intercept(optimizer)
    others = [each for each in vars(optimizer).get(_KEY, ()) if not each.retired]
    vars(optimizer)[_KEY] = [*others, replica]


@functools.cache
def watch_all() -> None:
    """From now on, tell replicas of the steps of any other optimizer."""
    stock.register_optimizer_step_pre_hook(_on_any_step)


def has_hooks(optimizer: Optimizer) -> bool:
    """Step hooks expect to run once, around the update of all parameters."""
    return bool(
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or set(stock._global_optimizer_pre_hooks.values()) - {_on_any_step}
        or stock._global_optimizer_post_hooks
    )


def _on_any_step(optimizer: Optimizer, *_: object) -> None:
    for replica in live:
        if replica not in vars(optimizer).get(_KEY, ()):
            replica.check_stranger(optimizer)


def _intercept(optimizer: Optimizer) -> None:
    own_step, own_zero_grad = optimizer.step, optimizer.zero_grad
    # A scheduler's wrapper only sets a flag. What any other does, it must do around a real step.
    wrapped = "step" in vars(optimizer) and not hasattr(own_step, "_wrapped_by_lr_sched")

    @functools.wraps(type(optimizer).step)
    def step(self: Any, *args: Any, **kwargs: Any) -> Any:
        plain = not wrapped and all(value is None for value in (*args, *kwargs.values()))
        replicas = _replicas(self)
        call: Callable[[], Any] = functools.partial(own_step, *args, **kwargs)
        self._opt_called = True
        for replica in replicas:
            replica.timeline.enter("compute", "update")
            call = functools.partial(replica.step, self, call, plain=plain and len(replicas) == 1)
        result = call()
        for replica in replicas:
            replica.timeline.end_step()
        return result

    @functools.wraps(type(optimizer).zero_grad)
    def zero_grad(self: Optimizer, *args: Any, **kwargs: Any) -> None:
        if len(replicas := _replicas(self)) != 1:
            return own_zero_grad(*args, **kwargs)
        parameters = (each for group in self.param_groups for each in group["params"])
        with replicas[0].zeroing(parameters, args[0] if args else kwargs.get("set_to_none", True)):
            return own_zero_grad(*args, **kwargs)

    vars(step)["_wrapped_by_lr_sched"] = True  # It sets the flag that schedulers look for.
    vars(optimizer).update(
        step=types.MethodType(step, optimizer), zero_grad=types.MethodType(zero_grad, optimizer)
    )


def _replicas(optimizer: Optimizer) -> list[Replica]:
    return [each for each in vars(optimizer)[_KEY] if not each.retired]

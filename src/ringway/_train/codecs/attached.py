"""RINGWAY_COMPRESSION: the codec of each model whose script has chosen none.

DDP's reducer takes one hook for life, and a script may register its own at any time. So the reducer
gets a switch, which runs the codec until the script's hook takes its place. The model holds no
reference to the switch, and so can be pickled and copied as ever.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from ringway._collectives import notes
from ringway._collectives.mesh.board import attempt
from ringway._core import methods, settings
from ringway._core.errors import UsageError
from ringway._core.methods import Method
from ringway._train.codecs.hook import HookState
from ringway._train.peers import Peers

Hook = Callable[[Any, dist.GradBucket], Future[Tensor]]

_OWN_HOOK = "a DDP model has a communication hook of its own"


class _Switch:
    def __init__(self, method: Method, group: dist.ProcessGroup) -> None:
        self.method, self.group = method, group
        self.rival: Callable[[dist.GradBucket], Future[Tensor]] | None = None
        self.state: HookState | None = None

    def open(self) -> HookState:
        """All ranks of the group call this together, at least the first time."""
        if self.state is None:
            self.state = HookState(self.method, self.group if self.group.size() > 1 else None)
        return self.state

    def start(self, bucket: dist.GradBucket) -> Future[Tensor]:
        if self.rival:
            return self.rival(bucket)
        _say_used(self.method)
        return self.open().start(bucket)


_switches: "weakref.WeakKeyDictionary[dist.Reducer, _Switch]" = weakref.WeakKeyDictionary()


def declare() -> None:
    """Before DDP's constructor, so that the other ranks can see our setting once it returns."""
    method = settings.compression()
    if dist.is_initialized():  # If not, DDP says so.
        dist.distributed_c10d._get_default_store().set(_key(dist.get_rank()), str(method or "none"))


def attach(model: DistributedDataParallel, *, met: bool) -> None:
    """All ranks of a new model call this. `met` says that its constructor waited for them all."""
    if switch := _install(model):
        if not met:
            Peers(switch.group).gather(None)
        _compare(switch.method, dist.get_process_group_ranks(switch.group))
        switch.open()


def attach_to_copy(model: DistributedDataParallel) -> None:
    """One rank may make a copy alone, so its codec opens only if it is trained."""
    _install(model)


def regroup(model: DistributedDataParallel) -> None:
    if switch := _switch_of(model):
        switch.group, switch.state = model.process_group, None


def state_of(model: DistributedDataParallel) -> HookState | None:
    """All ranks of the model's group call this."""
    switch = _switch_of(model)
    return switch.open() if switch and not switch.rival else None


def give_way(reducer: dist.Reducer, state: object, hook: Hook) -> bool:
    """Put the script's hook in the codec's place. False if the codec does not hold that place."""
    switch = _switches.get(reducer)
    if switch is None or switch.rival:
        return False
    switch.rival, switch.state = functools.partial(hook, state), None
    _say_unused(switch.method, _OWN_HOOK)
    return True


def give_way_to_builtin(reducer: dist.Reducer, kind: dist.BuiltinCommHookType) -> bool:
    """Python cannot call DDP's C++ hooks, but PyTorch has each of them in Python too."""
    halves = kind == dist.BuiltinCommHookType.FP16_COMPRESS
    hook = default_hooks.fp16_compress_hook if halves else default_hooks.allreduce_hook
    return reducer in _switches and give_way(reducer, _switches[reducer].group, hook)


def for_parallelize(asked: str | None, sync: Method) -> Method | None:
    """The script's choice, even "none", or else the setting."""
    own, method = methods.compression(asked), settings.compression()
    if method is None:
        return own
    if asked is not None and own != method:
        _say_unused(method, f"parallelize was given compression={asked!r}")
        return own
    if sync.name != "allreduce":
        _say_unused(method, f"parallelize averages weights, with sync {sync}")
        return own
    _say_used(method)
    return method


def _install(model: DistributedDataParallel) -> _Switch | None:
    method, group = settings.compression(), model.process_group
    if method is None or group.size() == 1 or dist.get_backend(group) == "fake":
        return None
    if not hasattr(model, "reducer") or model._use_python_reducer:
        _say_unused(method, "a DDP model sends its gradients without DDP's buckets")
    elif model._comm_hooks:
        _say_unused(method, _OWN_HOOK)
    else:
        switch = _Switch(method, group)
        dist._register_comm_hook(model.reducer, switch, _Switch.start)
        _switches[model.reducer] = switch
        return switch
    return None


def _switch_of(model: DistributedDataParallel) -> _Switch | None:
    return _switches.get(model.reducer) if hasattr(model, "reducer") else None


def _compare(method: Method, ranks: list[int]) -> None:
    """Through the store, because a rank without the setting would not join in a collective."""
    store, keys = dist.distributed_c10d._get_default_store(), [_key(rank) for rank in ranks]
    if store.check(keys) and set(store.multi_get(keys)) == {str(method).encode()}:
        return
    for rank, key in zip(ranks, keys, strict=True):
        if (theirs := store.get(key).decode() if store.check([key]) else "none") != str(method):
            raise UsageError(
                f"Every rank must have the same RINGWAY_COMPRESSION, but rank {dist.get_rank()} "
                f"has {method} where rank {rank} has {theirs}."
            )


def _key(rank: int) -> str:
    return f"{attempt()}/compression/{rank}"


def _say_used(method: Method) -> None:
    notes.say("codec", f"compressing gradients with {method}, as RINGWAY_COMPRESSION asks")


def _say_unused(method: Method, reason: str) -> None:
    notes.say("codec", f"{reason}, so RINGWAY_COMPRESSION={method} does not apply to it")

"""What DDP knows that is not in its `state_dict`, and that changes the bits.

DDP lays gradients out in buckets, and lays them out anew after its first step, in the order in
which they arrived. An element's place decides in which order the ranks' values are summed. So a
resumed job must take its first step with the layout that the saved job had by then. DDP has no way
to set a layout, so we show it a backward pass of zeros that arrive in the saved order.

A compression hook's error feedback is kept here too.
"""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from ringway._train.checkpoints import trees
from ringway._train.codecs import attached
from ringway._train.codecs.hook import HookState


def state_dict(ddp: DistributedDataParallel) -> dict[str, Any]:
    """Every rank of the model's group calls this."""
    order = _layout(ddp) if _settle(ddp) else []
    state = {"order": order, "sync_buffers": ddp.require_forward_param_sync}
    if hook := _hook(ddp):
        state["hook"] = trees.storable(hook.state_dict(), "the compression hook")
    return state


def load_state_dict(ddp: DistributedDataParallel, state: Mapping[str, Any], *, own: bool) -> None:
    """Every rank of the model's group calls this. Hooks fire, so load all other state after it.

    `own` is false if another number of ranks saved it, so that the bits differ anyway.
    """
    if own:
        _restore_layout(ddp, state)
    if hook := _hook(ddp):
        hook.load_state_dict(state.get("hook", {}))
    elif "hook" in state and not ddp._comm_hooks:
        message = (
            "The checkpoint has the state of a compression hook, but the model has no hook. If it "
            "is to have one, register it before resume()."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _hook(ddp: DistributedDataParallel) -> HookState | None:
    own = (state for _, state in ddp._comm_hooks if isinstance(state, HookState))
    return next(own, None) or attached.state_of(ddp)


def _restore_layout(ddp: DistributedDataParallel, state: Mapping[str, Any]) -> None:
    ddp.require_forward_param_sync = state["sync_buffers"]
    if ddp.static_graph:  # It would take our backward pass for the model's graph.
        if _hook(ddp):
            message = (
                "With static_graph=True, a resumed job compresses its first gradients in other "
                "buckets, and so may differ slightly from one never interrupted."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        elif ddp.process_group.size() > 2:
            message = (
                "With static_graph=True on more than two ranks, a resumed job sums its first "
                "gradients in another order, and so differs by rounding from one never interrupted."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return
    if not state["order"] or ddp.find_unused_parameters or _settle(ddp):
        return
    parameters, sparse = ddp._build_params_for_reducer()
    if len(parameters) != len(state["order"]):  # Other layers are frozen now.
        return
    ddp.zero_grad()
    ddp.reducer.prepare_for_forward()
    ddp.reducer.prepare_for_backward([])
    for index in state["order"]:
        zeros = torch.zeros_like(parameters[index])
        parameters[index].backward(zeros.to_sparse(1) if sparse[index] else zeros)
    ddp.zero_grad()
    _settle(ddp)


def _settle(ddp: DistributedDataParallel) -> bool:
    """Lay the buckets out now if the next forward pass would, and say whether that is done."""
    if not hasattr(ddp, "reducer"):  # All its gradients are in `delay_all_reduce_named_params`.
        return False
    if ddp.reducer._rebuild_buckets():
        ddp._has_rebuilt_buckets = True
    return ddp._has_rebuilt_buckets


def _layout(ddp: DistributedDataParallel) -> list[int]:
    """The indices of the trained parameters, bucket by bucket."""
    key = "rebuilt_per_bucket_param_indices"
    if ddp.logger and key not in ddp._get_ddp_logging_data():
        ddp.logger.set_runtime_stats_and_log()  # As the next forward pass would.
    return [int(index) for index in re.findall(r"\d+", ddp._get_ddp_logging_data().get(key, ""))]

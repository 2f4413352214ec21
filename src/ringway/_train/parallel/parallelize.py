"""The public function."""

import socket
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ringway._core import methods
from ringway._core.errors import UsageError
from ringway._train import codecs, world
from ringway._train.codecs import attached
from ringway._train.parallel import agreement, balancing, optimizers, updates, wire
from ringway._train.parallel.full import Crossing
from ringway._train.parallel.gradients import Overlapped, Sequential
from ringway._train.parallel.model import ParallelModel
from ringway._train.parallel.pace import Pace
from ringway._train.parallel.replica import Joined, Replica, live
from ringway._train.parallel.stale import Stale
from ringway._train.parallel.weights import Local, Neighbours
from ringway._train.peers import Peers
from ringway._train.sharding import Sharder

Optimizers = TypeVar("Optimizers", bound=Optimizer | Sequence[Optimizer] | None)

_BY_OVERLAP = {"backward": Overlapped, "full": Crossing, "none": Sequential, "stale": Stale}


def parallelize(
    model: nn.Module,
    optimizer: Optimizers,
    *,
    overlap: str = "backward",
    compression: str | None = None,
    sync: str = "allreduce",
    balance: Sharder | None = None,
    shares: Sequence[float] | None = None,
    broadcast_buffers: bool = True,
    process_group: dist.ProcessGroup | None = None,
) -> tuple[ParallelModel, Optimizers]:
    """Train one model on all ranks, in place of DistributedDataParallel.

        model, optimizer = ringway.parallelize(model, optimizer)

    Every rank calls this with the same model, on its device, and gets rank 0's weights. If there
    is no process group and a launcher has provided for one, it is started. In a plain process the
    model trains as it would have.

    Args:
        optimizer: One, a list of several, or None.
        overlap: When gradients travel. "backward": during the backward pass. "full": also during
            the next forward pass. "none": after the backward pass. These three give the same
            bits. "stale": during the whole next step, so that gradients are one step old.
        compression: "bf16", "fp16", "int8", "topk:SHARE", "sign", "powersgd:RANK" or "none". By
            default what RINGWAY_COMPRESSION says, if anything.
        sync: "allreduce" averages gradients. "local:STEPS" averages the weights of all ranks every
            so many steps, and "neighbours" those of a rank's two neighbours after each.
        balance: The Sharder that deals this model's batches. Faster ranks then get more of each
            global batch, and gradients are weighted to match. The loss must be a mean.
        shares: With `balance`, a fixed number for each rank, in place of its measured speed.
        broadcast_buffers: Whether all ranks get rank 0's buffers with each average.
        process_group: The ranks that share the model. By default, all.
    """
    overlap = methods.overlap(overlap)
    codec, how = methods.compression(compression), methods.sync(sync)
    methods.check(overlap, codec, how)
    shares = balancing.check(balance, shares, how.name)
    module = _checked(model)
    listed = _listed(optimizer, overlap, how)
    _warn_of_strangers(module, listed)
    _retire_earlier(module)

    replica: Replica
    if (group := world.join(process_group)) is None:
        replica = Replica(module)
    else:
        line, codec = wire.lend(group), attached.for_parallelize(compression, how)
        options = {"overlap": overlap, "compression": codec, "sync": how}
        spelt = [f"{name} {value}" for name, value in options.items()]
        spelt.append(f"broadcast_buffers={bool(broadcast_buffers)}")
        spelt += [f"balance={balance!r}", f"shares={shares}"]
        agreement.compare(line.drain(), spelt, "Every rank must give parallelize the same options")
        pace = _pace(line, module, balance, shares)
        if how.name == "allreduce":
            made = codecs.make(codec) if codec else None
            replica = _BY_OVERLAP[overlap](module, line, pace, made, buffers=broadcast_buffers)
        else:
            kind = Local if how.name == "local" else Neighbours
            period = int(how.number or 1)
            replica = kind(module, line, pace, period, listed[-1], buffers=broadcast_buffers)
    replica.way = (overlap, str(codec or "none"), str(how))
    if isinstance(replica, Joined):
        replica.follow_changes()
    for each in listed:
        optimizers.attach(each, replica)
    live.add(replica)
    return ParallelModel(module, replica), optimizer


def _pace(
    line: wire.Wire, module: nn.Module, sharder: Sharder | None, shares: Sequence[float] | None
) -> Pace:
    peers, ranks = Peers(line.drain()), dist.get_process_group_ranks(line.parent)
    names = peers.gather(f"rank {dist.get_rank()} ({socket.gethostname()})")
    if sharder is None:
        return Pace(line.rank, names)
    with peers.together():
        if sharder._members != ranks:
            raise UsageError(
                f"The model is shared by the ranks {ranks}, but the Sharder deals to "
                f"{sharder._members}. To balance, give both the same process_group."
            )
    if shares is not None and len(shares) != len(ranks):
        raise UsageError(f"shares must list one number for each of {len(ranks)} ranks: {shares}")
    return balancing.Balanced(line.rank, names, module, sharder, shares)


def _checked(model: Any) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise UsageError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    module = model.module if isinstance(model, ParallelModel) else model
    if any(isinstance(each, DistributedDataParallel) for each in module.modules()):
        raise UsageError("parallelize takes the place of DDP, so give it the model that DDP wraps.")
    for name, parameter in module.named_parameters():
        if isinstance(parameter, nn.UninitializedParameter):
            raise UsageError(f"{name} is lazy and has no shape yet. Run one forward pass first.")
        if parameter.is_meta or hasattr(parameter, "device_mesh"):
            fault = "is on the meta device" if parameter.is_meta else "is a DTensor"
            raise UsageError(f"Every rank must hold all of each parameter, but {name} {fault}.")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise UsageError("The model has no parameter that requires a gradient.")
    return module


def _listed(optimizer: Any, overlap: str, sync: methods.Method) -> list[Optimizer]:
    listed = list(optimizer) if isinstance(optimizer, list | tuple) else [optimizer]
    listed = [] if optimizer is None else listed
    for each in listed:
        if not isinstance(each, Optimizer):
            raise UsageError(f"optimizer must be a PyTorch optimizer, not {type(each).__name__}")
        if overlap == "full" and isinstance(each, torch.optim.LBFGS):
            raise UsageError(
                'overlap="full" updates one layer at a time, but LBFGS needs all at once. Use '
                'overlap="backward".'
            )
        if overlap == "full" and not updates.is_divisible(each):
            message = (
                f"{type(each).__name__} is not known to update each parameter by itself, so its "
                'step waits for all gradients, and overlap="full" hides no more than "backward".'
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
    if not listed and (sync.name != "allreduce" or overlap == "stale"):
        option = "overlap stale" if overlap == "stale" else f"sync {sync}"
        raise UsageError(f"{option} counts an optimizer's steps, so it needs one.")
    return listed


def _warn_of_strangers(module: nn.Module, listed: list[Optimizer]) -> None:
    own = set(map(id, module.parameters()))
    for each in listed:
        if own.isdisjoint(id(p) for group in each.param_groups for p in group["params"]):
            message = f"The {type(each).__name__} has none of this model's parameters."
            warnings.warn(message, RuntimeWarning, stacklevel=3)


def _retire_earlier(module: nn.Module) -> None:
    """A parameter belongs to the last model that was given with it."""
    own = set(map(id, module.parameters()))
    for replica in list(live):
        replica.finish()  # Updates that are due would keep a dropped model in memory.
        if not own.isdisjoint(map(id, replica.module.parameters())):
            replica.retire()

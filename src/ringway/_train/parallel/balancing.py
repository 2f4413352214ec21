"""`balance=`: weight a rank's gradients by its samples, and steer the split by the ranks' times.

A gradient is weighted as it reaches its parameter. So that covers every term of the loss, and each
batch of an accumulation has its own weight.
"""

import functools
import math
import numbers
import struct
import warnings
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves
from torch.utils.hooks import RemovableHandle

from ringway._core.errors import UsageError
from ringway._train import batch_norm
from ringway._train.balance import splits
from ringway._train.balance.dealing import Batch, Dealer, Pass
from ringway._train.balance.governor import Governor
from ringway._train.parallel.pace import Pace
from ringway._train.sharding import Sharder

_GROWTH = 2  # How far a batch may grow, where the Sharder has no max_batch_size.
_ROUNDS_BEFORE_WARNING = 10
_ALL_BITS = 0xFFFFFFFF
_IN_STEP = (
    "With balance=, gradients are weighted for the batch that the loop took last, so it must run "
    "a batch forward and backward before it takes the next."
)


def check(balance: Any, shares: Any, sync: str) -> tuple[float, ...] | None:
    """Refuse what could be right on no number of ranks, and return the shares."""
    if balance is None:
        if shares is not None:
            raise UsageError(
                "shares divides the batches of a Sharder, so it needs balance=sharder."
            )
        return None
    if not isinstance(balance, Sharder):
        raise UsageError(
            "balance must be the ringway.Sharder that deals this model's batches, not "
            f"{type(balance).__name__}"
        )
    if sync != "allreduce":
        raise UsageError(
            f"balance weights gradients, but sync {sync} averages none. Leave out one of the two."
        )
    if shares is None:
        return None
    listed = shares.tolist() if hasattr(shares, "tolist") else shares
    if not isinstance(listed, list | tuple) or not listed or not all(map(_is_share, listed)):
        raise UsageError(f"shares must list a number above 0 for each rank, not {shares!r}")
    return tuple(map(float, listed))


def _is_share(value: Any) -> bool:
    return isinstance(value, numbers.Real) and 0 < float(value) < math.inf


class Balanced(Pace):
    """To its time, a rank adds its promise, and a digest of the batch that it holds."""

    def __init__(
        self,
        rank: int,
        names: Sequence[str],
        module: nn.Module,
        sharder: Sharder,
        shares: Sequence[float] | None,
    ) -> None:
        super().__init__(rank, names)
        self._dealer = dealer = sharder._dealer
        self._rest = struct.Struct(f"<{len(names)}Q2I")
        self._sent: tuple[Batch, Pass] | None = None  # When the last note was made.
        self._forwards: tuple[Pass | None, int] = (None, 0)  # In one pass over the data.
        self._idle = 0  # Rounds before the first batch.
        self._governor: Governor | None = None
        self._layers: weakref.WeakSet[nn.Module] = weakref.WeakSet()

        dealer.settle()
        # Batch norm may refuse a batch of one.
        dealer.least = min(2 if _batch_norms(module) else 1, sharder.batch_size)
        dealer.steered_by = self._token = object()
        total, most = sharder.global_batch_size, sharder._limits
        if shares is None:
            limits = [each or _GROWTH * sharder.batch_size for each in most]
            self._governor = Governor(dealer.split, dealer.least, limits)
        else:
            costs = [min(max(shares) / share, total) for share in shares]
            dealer.split = splits.apportion(total, costs, dealer.least, [m or total for m in most])

    def settle_with(self, finish: Callable[[], None]) -> None:
        self._dealer.settle = finish

    @property
    def blank(self) -> bytes:
        return super().blank + bytes(self._rest.size)

    def note(self, device: torch.device) -> bytes:
        dealer, promises = self._dealer, [0] * len(self._names)
        held, source = dealer.held, dealer.source
        self._sent = (held, source) if held and source else None
        if dealer.steered_by is self._token:
            promises[self._rank] = dealer.promise()
        place = held and (held.epoch, held.first, held.split)
        digest = zlib.crc32(repr(place).encode())
        return super().note(device) + self._rest.pack(*promises, digest, digest ^ _ALL_BITS)

    def hear(self, note: bytes) -> None:
        *promises, digest, inverse = self._rest.unpack_from(note, self._times.size)
        # Each byte is the largest of all ranks', so these two fit only if all sent the same.
        if digest ^ inverse != _ALL_BITS:
            held = self._sent and self._sent[0]
            own = (
                f"the batch from sample {held.first} of epoch {held.epoch}" if held else "no batch"
            )
            raise UsageError(
                "With balance=, all ranks must train on parts of the same batch.\n"
                f"{self._names[self._rank]} holds {own}, and some other rank does not. If only "
                "some ranks take a batch from the Sharder, call its set_epoch afterwards."
            )
        governor, steers = self._governor, self._dealer.steered_by is self._token
        if self._sent and governor and steers:
            held, source = self._sent
            usual = held.split == governor.split and held.samples == sum(held.split)
            if usual and governor.observe(self._times.unpack_from(note)):
                self._dealer.change(governor.split, source, max(promises))

    def check_batch(self) -> None:
        self._idle += self._dealer.held is None
        if self._idle == _ROUNDS_BEFORE_WARNING:
            self._idle += 1
            message = (
                "The loop has taken no batch from the Sharder that was given as balance=, so "
                "nothing is balanced. Write DataLoader(data, batch_sampler=sharder)."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def hooks(self, module: nn.Module, nodes: Sequence[Node]) -> list[RemovableHandle]:
        self._layers = weakref.WeakSet(_batch_norms(module))
        batch_norm.dealers.update(dict.fromkeys(self._layers, self._dealer))
        return [node.register_prehook(functools.partial(_weigh, self._dealer)) for node in nodes]

    def before_forward(self, inputs: object) -> None:
        """Catch a loop that reads ahead, by the size of the batch that it gives the model."""
        held, source = self._dealer.held, self._dealer.source
        count = 1 + (self._forwards[1] if self._forwards[0] is source else 0)
        self._forwards = source, count
        if not (held and source and source.taken > count and torch.is_grad_enabled()):
            return
        tensors = [each for each in tree_leaves(inputs) if isinstance(each, Tensor)]
        shapes = [each.shape for each in tensors if not each.is_nested and each.dim()]
        if shapes and shapes[0][0] in source.sizes and all(held.part.size not in s for s in shapes):
            raise UsageError(
                f"{_IN_STEP} The last has {held.part.size} samples, but the model was given "
                f"{shapes[0][0]}. Leave prefetching to the DataLoader's workers."
            )

    def after_forward(self, node: Node) -> None:
        node.register_prehook(functools.partial(_check_held, self._dealer, self._dealer.held))

    def retire(self) -> None:
        for layer in self._layers:
            batch_norm.dealers.pop(layer, None)
        if self._dealer.steered_by is self._token:
            self._dealer.release()


def _batch_norms(module: nn.Module) -> list[nn.Module]:
    return [each for each in module.modules() if isinstance(each, _BatchNorm)]


def _weigh(dealer: Dealer, gradients: tuple[Tensor | None]) -> tuple[Tensor] | None:
    (gradient,), weight = gradients, dealer.weight
    return None if gradient is None or weight == 1 else (gradient * weight,)


def _check_held(dealer: Dealer, held: Batch | None, _: object) -> None:
    if dealer.held is not held:
        raise UsageError(f"{_IN_STEP} This backward pass is for an earlier batch.")

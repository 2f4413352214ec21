"""Tell the other ranks how long this one worked for each round, and name a straggler."""

import struct
import sys
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import nn
from torch.autograd.graph import Node
from torch.utils.hooks import RemovableHandle

from ringway._train import waits
from ringway._train.balance.dealing import Dealer
from ringway._train.balance.straggler import Lookout, Straggler

_SHORTEST = 1e-6  # Seconds, so that a time can always be divided by.
_ROUNDS_BEFORE_WARNING = 3

_named = False  # A job hears of one straggler, however many models it has.


class Pace:
    """A round's *note* is part of its tally. Each rank fills its own place, and leaves zeros."""

    def __init__(self, rank: int, names: Sequence[str]) -> None:
        self._rank, self._names = rank, names
        self._times = struct.Struct(f"<{len(names)}f")
        self._lookout = Lookout(len(names))
        self._since = waits.own_time()
        self._uneven, self._unweighted = Dealer.uneven, 0

    @property
    def blank(self) -> bytes:
        """The note of a round that nobody will learn from."""
        return bytes(self._times.size)

    def note(self, device: torch.device) -> bytes:
        """With this rank's own time since the last one."""
        waits.catch_up(device)  # The tally is about to wait for the device in any case.
        now, times = waits.own_time(), [0.0] * len(self._names)
        times[self._rank], self._since = max(now - self._since, _SHORTEST), now
        self.check_batch()
        return self._times.pack(*times)

    def hear(self, note: bytes) -> None:
        """All ranks' notes, joined. It comes before the next note is made."""
        global _named
        if self._rank or _named:
            return
        if found := self._lookout.observe(self._times.unpack(note)):
            _named = True
            print(describe(found, self._names), file=sys.stderr, flush=True)

    def check_batch(self) -> None:
        fresh, self._uneven = Dealer.uneven != self._uneven, Dealer.uneven
        self._unweighted = self._unweighted + 1 if fresh else min(self._unweighted, 0)
        if self._unweighted == _ROUNDS_BEFORE_WARNING:
            self._unweighted = -sys.maxsize
            message = (
                "The ranks' batches come from a balanced Sharder and differ in size, but this "
                "model's gradients are not weighted to match. If it trains on those batches, give "
                "it to parallelize with balance=sharder too."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def settle_with(self, finish: Callable[[], None]) -> None:
        """`finish` has the model hear its last round."""

    def hooks(self, module: nn.Module, nodes: Sequence[Node]) -> list[RemovableHandle]:
        """The model has a new layout. `nodes` accumulate its parameters' gradients."""
        return []

    def before_forward(self, inputs: object) -> None:
        pass

    def after_forward(self, node: Node) -> None:
        """`node` has made one of the model's outputs."""

    def retire(self) -> None:
        pass


def describe(straggler: Straggler, names: Sequence[str]) -> str:
    rank, seconds, fastest = straggler
    return (
        f"ringway: {names[rank]} is a straggler, {seconds / fastest:.1f}x slower than the fastest "
        f"rank ({seconds * 1e3:.1f} ms of work against {fastest * 1e3:.1f} ms), and the others "
        "wait for it. To give it fewer samples, use a ringway.Sharder with "
        "parallelize(model, optimizer, balance=sharder)."
    )

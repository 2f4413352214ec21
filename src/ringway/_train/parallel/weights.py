"""Let each rank step by itself, and average the weights."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import Optimizer

from ringway._core.errors import UsageError
from ringway._train.parallel import optimizers
from ringway._train.parallel.pace import Pace
from ringway._train.parallel.replica import Joined
from ringway._train.parallel.tally import News, Tally
from ringway._train.parallel.wire import Wire

# Weights are averaged in pieces of about this size, so that it takes little memory.
_PIECE_BYTES = 16 << 20


class Local(Joined):
    """Local SGD: all ranks take the mean of all after every `period` steps."""

    def __init__(
        self,
        module: nn.Module,
        wire: Wire,
        pace: Pace,
        period: int,
        last: Optimizer,
        *,
        buffers: bool,
    ) -> None:
        """A step of the `last` optimizer ends a step of the loop."""
        super().__init__(module, wire, pace, sliced=False, buffers=buffers)
        self._period = period
        self._last = last
        self._steps = 0
        optimizers.watch_all()

    def check_stranger(self, optimizer: Optimizer) -> None:
        held = (each for group in optimizer.param_groups for each in group["params"])
        if any(id(each) in self.layout.numbers for each in held):
            raise UsageError(
                f"parallelize was not given this {type(optimizer).__name__}, so its steps would "
                "never be averaged. Call parallelize again with it."
            )

    def step(self, optimizer: Optimizer, whole: Callable[[], Any], *, plain: bool) -> Any:
        result = whole()
        self.drifted = True
        if optimizer is self._last:
            self._steps += 1
            if self._steps % self._period == 0:
                self.mix()
        return result

    def mix(self) -> None:
        self.synchronize()

    def synchronize(self) -> None:
        device = self.layout.parameters[0].device
        news = News(pace=self.pace.note(device))
        with self.timeline.waiting("average weights"):
            tally = Tally(self.wire, news, self.buffers(), device)
            self.replace_weights(self._mean_of_all)
            self.pace.hear(bytes(tally.read().pace))
        self.drifted = False

    def replace_weights(self, mix: Callable[[Tensor], Tensor]) -> None:
        with torch.no_grad():
            for parameters in self._pieces():
                flat = mix(torch.cat([each.reshape(-1) for each in parameters]))
                mixed = flat.split([each.numel() for each in parameters])
                for parameter, values in zip(parameters, mixed, strict=True):
                    parameter.copy_(values.view(parameter.shape))

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps, "drifted": self.drifted}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._steps = state.get("steps", 0)
        self.drifted = state.get("drifted", False)

    def _mean_of_all(self, flat: Tensor) -> Tensor:
        transfer = self.wire.average("weights", flat)
        self.timeline.add(transfer)
        transfer.wait()
        return flat

    def _pieces(self) -> Iterator[list[Tensor]]:
        piece: list[Tensor] = []
        size = 0
        for each in self.layout.parameters:
            alike = not piece or (each.dtype, each.device) == (piece[0].dtype, piece[0].device)
            if size >= _PIECE_BYTES or not alike:
                yield piece
                piece, size = [], 0
            piece.append(each)
            size += each.nbytes
        yield piece


class Neighbours(Local):
    """After each step, a rank takes the mean of itself and its two neighbours in the ring."""

    def mix(self) -> None:
        with self.timeline.waiting("average weights"):
            self.replace_weights(self._mean_of_neighbours)

    def _mean_of_neighbours(self, flat: Tensor) -> Tensor:
        group, rank, size = self.wire.drain(), self.wire.rank, self.wire.size
        # Gloo sends only from host memory.
        own = flat.cpu() if dist.get_backend(group) == "gloo" else flat
        theirs = {peer: torch.empty_like(own) for peer in {(rank - 1) % size, (rank + 1) % size}}
        messages = [
            dist.P2POp(call, tensor, group=group, group_peer=peer)
            for peer in sorted(theirs)
            for call, tensor in ((dist.isend, own), (dist.irecv, theirs[peer]))
        ]
        for work in dist.batch_isend_irecv(messages):
            work.wait()
        first, *others = (each for _, each in sorted({**theirs, rank: own}.items()))
        share = 1 / (len(others) + 1)
        first.mul_(share)
        for other in others:
            first.add_(other, alpha=share)
        return first

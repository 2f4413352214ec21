"""A collective's buffers on one rank: what goes in, and what must come out."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ringway._bench import catalog

ROOT = 0
_IN_PLACE = ("allreduce", "reduce", "broadcast")
_SUMS = ("allreduce", "reduce", "reducescatter")
# A rank's input repeats after so many elements. A prime, so that a misplaced piece shows.
_PERIOD = 65521


class Buffers:
    """`send` and `receive` are one tensor where the collective works in place.

    All backends use the same buffers, so none gets better-placed memory than another.
    """

    def __init__(self, collective: str, count: int, dtype: str, rank: int, workers: int) -> None:
        self.collective, self.count, self.rank, self.workers = collective, count, rank, workers
        self._dtype: torch.dtype = getattr(torch, dtype)
        # Whole numbers whose sum the dtype holds: then any order of adding gives the same bits.
        self._largest = catalog.DTYPES[dtype].exact // (workers if collective in _SUMS else 1)
        self._checks = 0

        whole = count * catalog.chunks(collective, workers)
        sent = count if collective in ("allgather", "gather") else whole
        received = count if collective in ("reducescatter", "scatter") else whole
        self.send = torch.zeros(sent, dtype=self._dtype)
        self.receive = self.send if collective in _IN_PLACE else self.send.new_zeros(received)

    def check(self, call: Callable[[], object]) -> int:
        """Call once on fresh values, and count the elements that this rank got wrong."""
        self._checks += 1
        self.receive.zero_()  # No input is zero, so an element that never arrives is wrong.
        own = self._input(self.rank)
        for piece in self.send.split(_PERIOD):
            piece.copy_(own[: len(piece)])

        call()

        wrong = 0
        for chunk, expected in zip(self.receive.split(self.count), self._outputs(), strict=False):
            for piece in chunk.split(_PERIOD):
                wrong += int(piece.ne(expected[: len(piece)]).count_nonzero())
        if self.receive is self.send and self.collective in _SUMS:
            self.send.zero_()  # Any other value overflows when it is summed again and again.
        return wrong

    def _input(self, rank: int) -> Tensor:
        """One period of what a rank sends in the present check."""
        generator = torch.Generator().manual_seed(self._checks * self.workers + rank)
        return torch.randint(1, self._largest + 1, (_PERIOD,), generator=generator).to(self._dtype)

    def _outputs(self) -> Iterator[Tensor]:
        """One period of each chunk that this rank must receive."""
        if self.collective in ("reduce", "gather") and self.rank != ROOT:
            return
        periods: Iterator[Tensor] = map(self._input, range(self.workers))
        if self.collective in _SUMS:
            periods = iter([torch.stack(list(periods)).sum(dim=0, dtype=self._dtype)])
        elif self.collective in ("broadcast", "scatter"):
            periods = iter([self._input(ROOT)])
        elif self.collective == "sendrecv":
            periods = iter([self._input((self.rank - 1) % self.workers)])
        gets_own_chunk = self.collective in ("reducescatter", "scatter", "alltoall")
        offset = self.rank * self.count if gets_own_chunk else 0
        for period in periods:
            yield period.roll(-offset)

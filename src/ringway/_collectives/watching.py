"""Put a torch.distributed job under a watch for as long as its default group lives."""

import sys
from collections.abc import Sequence

from ringway._collectives.mesh.board import Board
from ringway._core import settings
from ringway._watch import agent, start
from ringway._watch.ledger import Ledger

# The watch's number for each of PyTorch's ranks, or None while they are not watched.
_numbers: Sequence[int] | None = None
_started = False


def begin(board: Board, *, probing: bool) -> None:
    """All ranks of a new default group call this."""
    global _numbers, _started
    _numbers, rank, size = None, board.rank, len(board.numbers)
    if size == 1 or settings.guard() == "off":
        return
    if agent.current and agent.current.size > 1 and not _started:  # It was started through MPI.
        _numbers = board.exchange("number", agent.current.rank)
        return
    start.together(rank, board.exchange, board.store_host, probing=probing)
    _numbers, _started = range(size), True


def ledger(name: str, ranks: Sequence[int]) -> Ledger:
    """For a new group of these ranks. PyTorch gives it the same name on all of them."""
    if _numbers is None or not agent.current:
        return Ledger(name, ranks)
    return agent.current.open_ledger(name, [_numbers[rank] for rank in ranks])


def close(book: Ledger, *, default: bool) -> None:
    """A group has been destroyed. If an exception is being handled, that may be the real news."""
    global _numbers, _started
    if sys.exception() is not None:
        return
    if default and _started:
        _numbers, _started = None, False
        agent.leave("destroyed its process group")
    else:
        book.closed = True

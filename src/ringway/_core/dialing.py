"""Connect to a host that has several addresses, of which some may lead nowhere or elsewhere."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")

# An address gets this long to itself before the next is tried beside it, as in RFC 8305.
_HEAD_START = 0.25
_SHORTEST_GREETING = 2.0


def dial(
    addresses: Sequence[str], port: int, seconds: float, greet: Callable[[socket.socket], T]
) -> tuple[str, T]:
    """The first address whose connection `greet` accepts, and what it returned.

    `greet` raises OSError for a stranger, and sees one connection at a time. If no address will
    do, the OSError has a line for each, and begins with a line break.
    """
    outcomes: SimpleQueue[tuple[str, socket.socket | OSError]] = SimpleQueue()
    waiting, deadline = list(addresses), time.monotonic() + seconds
    reasons = dict.fromkeys(addresses, "timed out")
    head_start, under_way = min(_HEAD_START, seconds / 2 / max(1, len(waiting))), 0

    def connect(address: str) -> None:
        try:
            outcomes.put((address, socket.create_connection((address, port), seconds)))
        except OSError as error:
            outcomes.put((address, error))

    def close_the_rest() -> None:
        for _ in range(under_way):
            if isinstance(late := outcomes.get()[1], socket.socket):
                late.close()

    try:
        while waiting or under_way:
            if waiting:
                threading.Thread(target=connect, args=[waiting.pop(0)], daemon=True).start()
                under_way += 1
            left = max(0, deadline - time.monotonic())
            try:
                address, outcome = outcomes.get(timeout=head_start if waiting else left)
            except Empty:
                if waiting:
                    continue
                break
            under_way -= 1
            try:
                if isinstance(outcome, OSError):
                    raise outcome
                with contextlib.ExitStack() as cleanup:
                    cleanup.enter_context(outcome).settimeout(max(left, _SHORTEST_GREETING))
                    greeted = greet(outcome)
                    cleanup.pop_all()
                return address, greeted
            except OSError as error:
                reasons[address] = error.strerror or str(error)
    finally:
        if under_way:
            threading.Thread(target=close_the_rest, daemon=True).start()
    raise OSError("".join(f"\n  {address} port {port}: {why}" for address, why in reasons.items()))

"""A clock that stands still while this process waits for other ranks.

There is one for the process, so that one model's wait does not pass for another's work.
"""

import threading
from time import monotonic

import torch

from ringway._collectives.transport import waited

_excused = 0.0  # Seconds within `Waiting` that the backend has not counted itself.


def own_time() -> float:
    """In seconds. Of the script's own collectives, it can leave out those of our backend only."""
    return monotonic() - _excused - waited[threading.main_thread().ident]


class Waiting:
    """Stops the clock, on any backend."""

    def __enter__(self) -> None:
        self._began = own_time()

    def __exit__(self, *_: object) -> None:
        global _excused
        _excused += own_time() - self._began


def catch_up(device: torch.device) -> None:
    """Wait for the work on an accelerator's current stream, which the host runs ahead of."""
    if device.type != "cpu":
        torch.zeros((), device=device).item()

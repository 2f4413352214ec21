"""Things to wait for that are made of others."""

import contextlib
import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from ringway._collectives.transport import Pending
from ringway._core.errors import JobError


class AllOf:
    def __init__(self, parts: Sequence[Pending]) -> None:
        self._parts = parts

    def done(self) -> bool:
        return all(part.done() for part in self._parts)

    def ended(self) -> float | None:
        return max((part.ended() or 0 for part in self._parts), default=0) if self.done() else None

    def wait(self, seconds: float, *, fatal: bool = True) -> None:
        for part in self._parts:
            part.wait(seconds, fatal=fatal)

    def watch(self, seconds: float) -> None:
        for part in self._parts:
            part.watch(seconds)


class Delivery:
    """A receive into host memory, which is copied to its tensor once it is seen to be done."""

    def __init__(self, receive: Pending, host: Tensor, tensor: Tensor) -> None:
        self._receive = receive
        self._host: Tensor | None = host
        self._tensor = tensor
        self._copying = threading.Lock()

    def watch(self, seconds: float) -> None:
        self._receive.watch(seconds)

    def ended(self) -> float | None:
        return self._receive.ended()

    def done(self) -> bool:
        if ended := self._receive.done():
            with contextlib.suppress(JobError):
                self.wait(0)
        return ended

    def wait(self, seconds: float, *, fatal: bool = True) -> None:
        self._receive.wait(seconds, fatal=fatal)
        with self._copying, torch.inference_mode():
            if self._host is not None:
                self._tensor.data.copy_(self._host)
                self._host = None

"""The public `Device`."""

import threading
from typing import Any, Self

from ringway._core import devices
from ringway.array._base import context
from ringway.array._base.context import Context


class _Entered(threading.local):
    def __init__(self) -> None:
        self.before: list[Context | None] = []


_entered = _Entered()


class Device:
    """An OpenCL device, by its number or by a spec such as "opencl:1". None is the current one.

    New arrays are made on the current device, which `with` sets for the calling thread.
    """

    def __init__(self, device: "int | str | Device | None" = None) -> None:
        self._context = context_of(device)

    @property
    def id(self) -> int:
        return devices.parse(self._context.abilities.spec, "a device").number or 0

    def use(self) -> Self:
        """Make it the calling thread's current device."""
        context.switch(self._context)
        return self

    def synchronize(self) -> None:
        """Wait for the work on all its streams."""
        self._context.pool.finish()

    def __enter__(self) -> Self:
        _entered.before.append(context.switch(self._context))
        return self

    def __exit__(self, *_: object) -> None:
        context.switch(_entered.before.pop())

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other._context is self._context

    def __hash__(self) -> int:
        return hash(self._context)

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self._context.abilities.spec,)

    def __repr__(self) -> str:
        return f"<Device {self._context} ({self._context.abilities.name})>"


def context_of(device: Any) -> Context:
    """What a routine's `device=` argument comes to."""
    if device is None:
        return context.current()
    if isinstance(device, Context):
        return device
    if isinstance(device, Device):
        return device._context
    spec = device if isinstance(device, str) else f"opencl:{device}"
    return context.of(devices.parse(spec, "a device"))

"""The current device."""

from ringway.array._base.device import Device
from ringway.array._namespace import publish

__all__ = ["Device", "get_device_id"]


def get_device_id() -> int:
    """The number of the calling thread's current device."""
    return Device().id


publish(__name__)

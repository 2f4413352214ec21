"""Markers for NVIDIA's profilers. None can attach, so they do nothing, as they then do in CuPy."""

from ringway.array._namespace import publish

__all__ = ["Mark", "MarkC", "RangePop", "RangePush", "RangePushC", "available"]

available = False


def Mark(message: str, id_color: int = -1) -> None:
    """Mark a moment."""


def MarkC(message: str, color: int = 0) -> None:
    """Mark a moment, in a colour."""


def RangePush(message: str, id_color: int = -1) -> None:
    """Begin a range."""


def RangePushC(message: str, color: int = 0) -> None:
    """Begin a range, in a colour."""


def RangePop() -> None:
    """End the innermost range."""


publish(__name__)

"""Switches for NVIDIA's profilers. None can attach, so they do nothing, as they then do in CuPy."""

from ringway.array._namespace import publish

__all__ = ["start", "stop"]


def start() -> None:
    """Let a profiler record."""


def stop() -> None:
    """End its recording."""


publish(__name__)

"""Choose whether `linalg` waits for the device to learn that a matrix could not be factored."""

import contextlib
from collections.abc import Iterator

from ringway.array._base.checks import LINALG

_FLOATING = ("divide", "over", "under", "invalid")


def geterr() -> dict[str, str | None]:
    """The calling thread's settings. Floating-point faults are never reported."""
    return {**dict.fromkeys(_FLOATING), "linalg": LINALG.get()}


def seterr(*, linalg: str | None = None, **floating: None) -> dict[str, str | None]:
    """Set `linalg` to "raise" or "ignore", and return the settings as they were."""
    for name, value in floating.items():
        if name not in _FLOATING:
            raise TypeError(f"the settings are linalg, {', '.join(_FLOATING)}; not {name}")
        if value is not None:
            raise NotImplementedError(f"OpenCL reports no such fault, so {name} must be None")
    if linalg not in (None, "raise", "ignore"):
        raise ValueError(f"linalg must be 'raise' or 'ignore', not {linalg!r}")
    before = geterr()
    LINALG.set(linalg or LINALG.get())
    return before


@contextlib.contextmanager
def errstate(*, linalg: str | None = None, **floating: None) -> Iterator[None]:
    """`seterr`, for a block."""
    before = seterr(linalg=linalg, **floating)
    try:
        yield
    finally:
        seterr(linalg=before["linalg"])

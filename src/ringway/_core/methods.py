"""The ways to keep ranks in step, as `parallelize` and the command line spell them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ringway._core.errors import UsageError

OVERLAPS = ("backward", "full", "none", "stale")


class Method(NamedTuple):
    """A name, and its number if it takes one. `str` gives the spelling for records."""

    name: str
    number: float | None = None

    def __str__(self) -> str:
        return self.name if self.number is None else f"{self.name}:{self.number:.12g}"


class _Number(NamedTuple):
    meaning: str
    default: float
    whole: bool = True  # Otherwise it is a share of something.


_COMPRESSIONS = {
    "none": None,
    "bf16": None,
    "fp16": None,
    "int8": None,
    "topk": _Number("the share of elements that is sent", 0.01, whole=False),
    "sign": None,
    "powersgd": _Number("the rank", 4),
}
_SYNCS = {"allreduce": None, "local": _Number("the steps between averages", 8), "neighbours": None}
COMPRESSIONS = tuple(_COMPRESSIONS)
SYNCS = tuple(_SYNCS)

_ALIASES = {
    "bfloat16": "bf16",
    "float16": "fp16",
    "half": "fp16",
    "signsgd": "sign",
    "localsgd": "local",
    "neighbors": "neighbours",
    "decentralised": "neighbours",
    "decentralized": "neighbours",
}


def overlap(text: object) -> str:
    return _parse("overlap", text, dict.fromkeys(OVERLAPS)).name


def compression(text: object) -> Method | None:
    """Such as `int8`, `topk:0.01`, `topk:1%` or `powersgd:4`."""
    method = _parse("compression", "none" if text is None else text, _COMPRESSIONS)
    return None if method.name == "none" else method


def sync(text: object) -> Method:
    """Such as `allreduce` or `local:8`."""
    return _parse("sync", text, _SYNCS)


def check(overlap: str, compression: Method | None, sync: Method) -> None:
    """Refuse what does not go together."""
    if sync.name == "allreduce":
        return
    if compression or overlap not in ("backward", "none"):
        other = f"compression {compression}" if compression else f"overlap {overlap}"
        raise UsageError(
            f"sync {sync} averages weights, so it cannot be used with {other}, which is about "
            "gradients"
        )


def _parse(what: str, text: object, known: Mapping[str, _Number | None]) -> Method:
    spelt, colon, digits = str(text).lower().partition(":")
    bare = "".join(spelt.replace("-", "").replace("_", "").split())
    name = _ALIASES.get(bare, bare)
    if not isinstance(text, str) or name not in known:
        raise UsageError(f"{what} must be one of {', '.join(map(repr, known))}, not {text!r}")
    if (takes := known[name]) is None:
        if colon:
            raise UsageError(f"{what} {name} takes no number, but was given as {text!r}")
        return Method(name)
    if not colon:
        return Method(name, takes.default)
    digits = digits.strip()
    try:
        number = float(digits[:-1]) / 100 if digits.endswith("%") else float(digits)
    except ValueError:
        number = math.nan
    if not (number >= 1 and number.is_integer() if takes.whole else 0 < number <= 1):
        limits = "a whole number of at least 1" if takes.whole else "above 0 and at most 1"
        raise UsageError(f"in {what} {text!r}, {takes.meaning} must be {limits}")
    return Method(name, int(number) if takes.whole else number)

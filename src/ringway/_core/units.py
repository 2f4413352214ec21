"""Read and write bandwidths, sizes, times and lists of ranks."""

import itertools
import re
from collections.abc import Iterable
from fractions import Fraction

from ringway._core.errors import UsageError

_NUMBER = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_BANDWIDTH = re.compile(rf"{_NUMBER}\s*([kmgt]?)(?:(bits?|bytes?|b)(ps|/s)?)?", re.I | re.A)
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(ib?|b)?|b|bytes?)?", re.I | re.A)
_TIME = re.compile(rf"{_NUMBER}\s*(?:(ms)|(s|sec|second|m|min|minute|h|hr|hour)s?)?", re.I | re.A)
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600}
_LONGEST = 7 * 86400
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_bandwidth(text: str) -> int:
    """Bits per second from `1gbit`, `1Gbps`, `1 Gb/s` or `2.5G`. Prefixes are powers of 1000.

    A form that may mean bytes is refused, since a wrong guess would be off by a factor of eight.
    """
    match = _BANDWIDTH.fullmatch(text.strip())
    if not match:
        raise UsageError(f"a bandwidth must look like 1gbit, 100mbit or 2.5Gb/s, not {text!r}")
    number, prefix, unit, per_second = (group or "" for group in match.groups())
    if not prefix and not unit:
        raise UsageError(f"the bandwidth {text!r} has no unit; write {number}mbit or {number}gbit")
    bits = round(Fraction(number) * 1000 ** _POWERS[prefix.lower()])
    if bits < 1:
        raise UsageError(f"a bandwidth must be at least 1 bit a second, not {text!r}")
    if unit == "B" or unit.lower().startswith("byte") or (unit == "b" and not per_second):
        raise UsageError(
            f"the bandwidth {text!r} may mean bytes, and links are rated in bits; write "
            f"{number}{prefix.lower()}bit for bits, or "
            f"{float(number) * 8:g}{prefix.lower()}bit for as many bytes"
        )
    return int(bits)


def parse_size(text: str) -> int:
    """Bytes from `8`, `8B`, `4KiB` or `64k`. As in dd, K and KiB are 1024 and KB is 1000."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise UsageError(f"a size must look like 8, 4KiB, 64k or 128MiB, not {text!r}")
    number, prefix, suffix = (group.lower() for group in match.groups(""))
    size = Fraction(number) * (1000 if suffix == "b" else 1024) ** _POWERS[prefix]
    if size.denominator != 1:
        raise UsageError(f"a size must be a whole number of bytes, and {text!r} is {float(size)}")
    return int(size)


def parse_seconds(text: str, subject: str, least: float) -> float:
    """Seconds from `90`, `90s`, `1.5min` or `2h`. `subject` names the flag or setting."""
    if match := _TIME.fullmatch(text.strip()):
        number, milli, unit = (group.lower() for group in match.groups(""))
        seconds = float(number) * _SECONDS[milli or unit[:1]]
        if least <= seconds <= _LONGEST:
            return seconds
    raise UsageError(
        f"{subject} must be a time from {least:g} s to a week, such as 30, 30s or 5min, "
        f"not {text!r}"
    )


def format_ranks(ranks: Iterable[int]) -> str:
    """`rank 3`, or `ranks 0-2, 5`."""
    ordered = sorted(ranks)
    parts: list[str] = []
    for _, pairs in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [str(rank) for _, rank in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return f"rank{'s' * (len(ordered) > 1)} {', '.join(parts)}"


def format_bandwidth(bits_per_second: float) -> str:
    """A bandwidth to four digits, such as `2.5 Gb/s`. `parse_bandwidth` reads it back."""
    return _scaled(bits_per_second, 1000, ("b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"))


def format_size(size: float) -> str:
    """A number of bytes to four digits, such as `128 MiB`."""
    return _scaled(size, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def _scaled(value: float, step: int, units: tuple[str, ...]) -> str:
    for unit in units:
        rounded = float(f"{value:.4g}")
        if rounded < step or unit == units[-1]:
            break
        value /= step
    return f"{rounded:.12g} {unit}"

"""Read and write bandwidths and sizes."""

import re
from fractions import Fraction

from ringway._core.errors import UsageError

_NUMBER = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_BANDWIDTH = re.compile(rf"{_NUMBER}\s*([kmgt]?)(?:(bits?|bytes?|b)(ps|/s)?)?", re.I | re.A)
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])(ib?|b)?|b|bytes?)?", re.I | re.A)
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

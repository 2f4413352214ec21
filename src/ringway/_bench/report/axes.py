"""Scales with round ticks. A place on one is a percentage of its length."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from ringway._bench.report import words

_MOST_INTERVALS = 5
_CHARACTER = 2.8  # The percentage of an axis that one takes on a phone.
_EXTREME = 1e100

Form = Callable[[float], str]


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Mapping[float, str]
    log: bool = False

    def takes(self, value: float) -> bool:
        return drawable(value) and (value > 1 / _EXTREME or not self.log)

    def place(self, value: float) -> float:
        scale: Callable[[float], float] = math.log if self.log else float
        share = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return round(100 * share, 2)


def drawable(value: float) -> bool:
    return abs(value) < _EXTREME


def plain(value: float) -> str:
    return f"{value:,.10g}"


def linear(title: str, values: Iterable[float], form: Form = plain, *, zero: bool = True) -> Axis:
    kept = [*filter(drawable, values), *[0.0] * zero] or [0.0]
    low, high = min(kept), max(kept)
    if high - low <= max(1 / _EXTREME, 1e-8 * abs(high)):
        margin = abs(high) / 10 if abs(high) > 1 / _EXTREME else 1.0
        low, high = low - margin * (not zero), high + margin
    power = 10.0 ** math.floor(math.log10((high - low) / _MOST_INTERVALS))
    for step in (power * factor for factor in (1, 2, 2.5, 5, 10, 20)):
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        if last - first <= _MOST_INTERVALS:
            break
    ticks = {count * step: form(count * step) for count in range(first, last + 1)}
    return Axis(title, first * step, last * step, ticks)


def seconds(title: str, values: Iterable[float]) -> Axis:
    """From zero, in the unit that suits the longest."""
    longest = max(filter(drawable, values), default=0) or 1
    name, length = words.time_unit(longest)
    axis = linear(f"{title} ({name})", [longest / length])
    ticks = {value * length: text for value, text in axis.ticks.items()}
    return Axis(axis.title, axis.low * length, axis.high * length, ticks)


def logarithmic(title: str, values: Iterable[float], form: Form = plain, base: int = 10) -> Axis:
    kept = [value for value in values if 1 / _EXTREME < value < _EXTREME] or [1.0]
    first = math.floor(math.log(min(kept), base) + 1e-9)
    last = max(first + 1, math.ceil(math.log(max(kept), base) - 1e-9))
    stride = math.ceil((last - first) / (_MOST_INTERVALS + 1))
    powers = [float(base) ** power for power in range(first, last + stride, stride)]
    return Axis(title, powers[0], powers[-1], {value: form(value) for value in powers}, log=True)


def measured(title: str, values: Iterable[float], form: Form = plain, *, log: bool) -> Axis:
    """With ticks at the values themselves, as many as have room. All are above zero."""
    kept = sorted(set(values))
    low, high = (kept[0], kept[-1]) if len(kept) > 1 else (kept[0] / 2, kept[0] * 2)
    margin = (high / low) ** 0.04 if log else (high - low) * 0.04
    ends = (low / margin, high * margin) if log else (low - margin, high + margin)
    bare, ticks = Axis(title, *ends, {}, log), [kept[-1]]
    needed = _CHARACTER * (1 + max(len(form(value)) for value in kept))
    for value in reversed(kept):
        room = min(bare.place(ticks[-1]) - bare.place(value), bare.place(value) - bare.place(low))
        if room >= needed:
            ticks.append(value)
    return Axis(title, *ends, {value: form(value) for value in [*ticks, kept[0]]}, log)

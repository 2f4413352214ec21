"""What the ranks of a running job have reported."""

from typing import TypeVar

from pydantic import BaseModel, Field

from ringway._bench.events import Progress, Pulse
from ringway._bench.plan import Recipe
from ringway._bench.records import Evaluation

MOST_POINTS = 400

_Timed = TypeVar("_Timed", Progress, Pulse, Evaluation)


class Usage(BaseModel):
    """A worker's, over the time since its sample before."""

    seconds: float
    cpu: float | None = Field(description="Cores in use. Null in the first sample.")
    memory: int = Field(description="Resident bytes.")
    bytes_sent: int | None = Field(description="Since the clock started.")
    send_rate: float | None = Field(description="Bytes a second.")


class Metrics(BaseModel):
    """Of a sweep's latest job."""

    recipe: Recipe | None
    progress: list[Progress]
    curve: list[Evaluation]
    workers: dict[int, list[Usage]] = Field(description="By rank.")


class Readings:
    def __init__(self, recipe: Recipe | None = None) -> None:
        self._recipe = recipe
        self._progress: list[Progress] = []
        self._curve: list[Evaluation] = []
        self._pulses: dict[int, list[Pulse]] = {}

    def add(self, news: Progress | Pulse) -> None:
        if isinstance(news, Pulse):
            _keep(self._pulses.setdefault(news.rank, []), news)
            return
        _keep(self._progress, news)
        latest = self._curve[-1].quality if self._curve else None
        if news.quality is not None and news.quality != latest:
            point = Evaluation(epoch=news.epoch, seconds=news.seconds, quality=news.quality)
            _keep(self._curve, point)

    def metrics(self) -> Metrics:
        workers = {
            rank: list(map(_usage, [None, *pulses], pulses))
            for rank, pulses in sorted(self._pulses.items())
        }
        return Metrics(
            recipe=self._recipe, progress=self._progress, curve=self._curve, workers=workers
        )


def _keep(series: list[_Timed], point: _Timed) -> None:
    """A long series loses a point where they lie closest, and never its first or its last."""
    series.append(point)
    if len(series) > MOST_POINTS:
        inner = range(1, len(series) - 1)
        del series[min(inner, key=lambda i: series[i + 1].seconds - series[i - 1].seconds)]


def _usage(before: Pulse | None, now: Pulse) -> Usage:
    cpu = rate = None
    if before and (elapsed := now.seconds - before.seconds) > 0:
        cpu = (now.cpu_seconds - before.cpu_seconds) / elapsed
        if now.bytes_sent is not None and before.bytes_sent is not None:
            rate = (now.bytes_sent - before.bytes_sent) / elapsed
    return Usage(
        seconds=now.seconds, cpu=cpu, memory=now.memory, bytes_sent=now.bytes_sent, send_rate=rate
    )

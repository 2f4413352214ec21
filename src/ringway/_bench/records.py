"""What a run leaves behind: a record, kept as one JSON file."""

import platform
import statistics
import tempfile
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from ringway._bench.plan import Plan
from ringway._core.cores import usable_cores
from ringway._core.errors import UsageError

Status = Literal["reached", "missed", "failed"]


class Machine(BaseModel):
    """Where a run took place."""

    platform: str
    cores: int
    versions: dict[str, str]

    @classmethod
    def here(cls) -> "Machine":
        versions = {name: metadata.version(name) for name in ("ringway", "torch")}
        return cls(
            platform=f"{platform.system()} {platform.release()} {platform.machine()}",
            cores=usable_cores(),
            versions={"python": platform.python_version(), **versions},
        )


class Timing(BaseModel):
    """How a micro-benchmark's median came about, and whether its results were right."""

    rounds: list[float]  # Seconds a call in each round, on the slowest rank.
    mean: float  # Over all calls, so it shows the stalls that a median hides.
    calls: int  # In each round.
    wrong: int  # Elements, over all ranks.
    speedup: dict[str, float] = {}  # Each other backend's time over this one's.


class Traffic(BaseModel):
    """nccl-tests' figures for one size. Bandwidths are in bytes a second."""

    size: int
    count: int
    dtype: str
    algbw: float
    busbw: float


class Split(BaseModel):
    """The seconds of a step on rank 0. Hidden communication ran beside the other three."""

    data: float
    compute: float
    exposed: float
    hidden: float

    @classmethod
    def mean(cls, steps: Sequence["Split"]) -> "Split | None":
        if not steps:
            return None
        parts = cls.model_fields
        return cls(**{part: statistics.fmean(getattr(s, part) for s in steps) for part in parts})


class Estimate(BaseModel):
    """A figure, and half the width of its 95% interval."""

    value: float
    margin: float


class Contest(BaseModel):
    """A contender's part in the overlap benchmark. None where there is nothing to compare with."""

    model: str
    batch: int  # On each worker.
    bucket: int | None = None  # Bytes, for the tuned DDP.
    bucket_view: bool | None = None
    overhead: Estimate | None = None  # Seconds a step above the floor.
    removed: Estimate | None = None  # The share of flat's overhead.
    of_best_ddp: Estimate | None = None  # This step's time over that of the faster DDP.
    memory: int | None = None  # The peak of live bytes, on the rank where it is highest.


class Balance(BaseModel):
    """One side of the balance benchmark, whose last rank is slowed by sleeping."""

    balanced: bool
    model: str
    simulated_slowdown: float
    measured_slowdown: float  # That rank's work over the others' mean, under the even split.
    batch_sizes: list[int]  # In the last step.
    changes: int  # Of the split, since the first step.
    throughput: float  # Samples a second.
    speedup: Estimate | None = None  # Over the even split.


class Evaluation(BaseModel):
    epoch: int
    seconds: float
    quality: float


class Training(BaseModel):
    """The recipe of a task's run, and the way to its quality."""

    target: float
    epoch_limit: int
    batch: int  # On each worker.
    learning_rate: float
    seed: int
    steps: int
    curve: list[Evaluation]


class Ending(BaseModel):
    """How a job ended after a fault."""

    fault: str
    verdict: float | None  # Seconds until Ringway named it.
    status: int | None  # The launcher's exit status, or None if the job hung.
    lines: int  # Of output.


class Record(BaseModel):
    """One run. Fields may be added within a format, but none is dropped or changes meaning."""

    format: Literal[1] = 1
    task: str
    backend: str
    transport: str
    workers: int
    status: Status
    seconds: float | None = None
    quality: float | None = None
    bandwidth: int | None = None
    threads: int
    hosts: dict[str, int] | None = None  # The ranks of each. `machine` describes the first.
    overlap: str | None = None
    compression: str | None = None
    sync: str | None = None
    split: Split | None = None
    bytes_sent: int | None = None  # By rank 0, in a mean step.
    error: str | None = None
    traffic: Traffic | None = None
    timing: Timing | None = None
    training: Training | None = None
    contest: Contest | None = None
    balance: Balance | None = None
    ending: Ending | None = None
    watch_share: float | None = None
    id: str = Field(default_factory=lambda: uuid.uuid4().hex, pattern=r"^[0-9a-f]{32}$")
    finished: datetime = Field(default_factory=lambda: datetime.now(UTC))
    machine: Machine = Field(default_factory=Machine.here)

    @classmethod
    def of(cls, plan: Plan, backend: str, transport: str, status: Status, **more: Any) -> "Record":
        if plan.way:
            more |= plan.way.model_dump(include={"overlap", "compression", "sync"})
        return cls(
            task=plan.benchmark,
            backend=backend,
            transport=transport,
            workers=plan.workers,
            status=status,
            bandwidth=plan.bandwidth,
            threads=plan.threads,
            hosts=plan.hosts or None,
            **more,
        )


def prepare(results: Path) -> None:
    """Learn before the run, not after it, that its records cannot be stored."""
    try:
        results.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=results).close()
    except OSError as error:
        raise UsageError(
            f"--results must be a folder that can be written, and {results} is not: "
            f"{error.strerror}"
        ) from error


def save(record: Record, folder: Path) -> Path:
    """Write a record under a name of its own. A reader sees all of it or nothing."""
    name = f"{record.finished:%Y%m%dT%H%M%S}-{record.task}-{record.backend}-{record.id[:12]}.json"
    draft = folder / f".{name}.part"
    try:
        draft.write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")
        return draft.replace(folder / name)
    except OSError as error:
        raise UsageError(f"cannot store a record in {folder}: {error.strerror}") from error
    finally:
        draft.unlink(missing_ok=True)


def load(path: Path) -> Record:
    try:
        return Record.model_validate_json(path.read_bytes())
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise UsageError(f"{path} is not a record that this release reads ({cause})") from error

"""What one job measures. The command makes plans, and hands each to its ranks as JSON."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict


class Way(BaseModel):
    """How the ranks keep in step, spelt as in a record."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    overlap: str = "ddp"
    compression: str = "none"
    sync: str = "allreduce"
    bucket: int | None = None  # Bytes, for a tuned DDP.
    bucket_view: bool | None = None


class Recipe(BaseModel):
    """What a run had to do. Only runs of one recipe, on the same data, may be ranked together."""

    model_config = ConfigDict(frozen=True)

    version: int = 1
    light: bool = False
    metric: str
    higher_is_better: bool = True
    target: float | None = None  # None only from a Tracker.
    epochs: int | None = None
    batch: int | None = None  # The one for which the learning rate is stated.
    source: str | None = None  # A digest of the user's file.
    changes: dict[str, float] = {}  # The flags that departed from the task's own recipe.
    verified: bool | None = None  # Whether a built-in target has been reached in a real run.

    def is_met(self, quality: float) -> bool:
        if self.target is None:
            return False
        return quality >= self.target if self.higher_is_better else quality <= self.target


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    benchmark: str
    name: str | None = None
    workers: int
    backends: tuple[str, ...]
    transport: str = "auto"
    bandwidth: int | None = None  # Bits a second.
    threads: int = 1  # PyTorch's, on each rank. With 0, the rank's share of its host's cores.
    hosts: dict[str, int] = {}  # The ranks of each, for a job that ssh starts.

    # Micro-benchmarks.
    budget: float = 0.0  # Seconds for each backend at each size.
    counts: tuple[int, ...] = ()  # Elements in a chunk, one entry for each size.
    dtype: str = "float32"

    # The overlap benchmark.
    model: str = ""
    batch: int = 0
    contenders: tuple[str, ...] = ()
    buckets: tuple[int, ...] = ()  # The sizes from which DDP's best is picked.

    # Tasks, which take `batch` too.
    recipe: Recipe | None = None
    task_file: Path | None = None
    way: Way | None = None
    data_dir: Path | None = None
    seed: int = 0
    devices: tuple[str, ...] = ()  # Dealt among each host's ranks.
    cores: int | None = None  # For each rank, which is then pinned to them.

    @property
    def needs_mpi(self) -> bool:
        """Whether mpiexec must start the ranks."""
        return "mpi4py" in self.backends or (self.transport == "mpi" and "ringway" in self.backends)

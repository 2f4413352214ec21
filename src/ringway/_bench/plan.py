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


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    benchmark: str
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

    # Tasks. None leaves the task's own value.
    way: Way | None = None
    data_dir: Path | None = None
    epochs: int | None = None
    target: float | None = None
    seed: int = 0

    @property
    def needs_mpi(self) -> bool:
        """Whether mpiexec must start the ranks."""
        return "mpi4py" in self.backends or (self.transport == "mpi" and "ringway" in self.backends)

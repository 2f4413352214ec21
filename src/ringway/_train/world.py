"""Find the group that a script means, and start it if a launcher has provided for one."""

import os

import torch.distributed as dist

from ringway._collectives import plugin, rendezvous
from ringway._core.errors import UsageError

_MPI_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def join(group: dist.ProcessGroup | None = None) -> dist.ProcessGroup | None:
    """`group`, or else the default group. None for a plain process, or a group of one rank."""
    if not dist.is_available():
        return None
    if group is None and not dist.is_initialized() and not _start():
        return None
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise UsageError(
            f"process_group must be a process group that this rank is in, not {group!r}"
        )
    return group if group.size() > 1 else None


def _start() -> bool:
    if "WORLD_SIZE" not in os.environ:
        if _several("SLURM_STEP_NUM_TASKS"):
            raise UsageError(
                "srun started several tasks, which would each train alone. Start `ringway run` or "
                "torchrun on each host, or call init_process_group first."
            )
        if not any(map(_several, _MPI_SIZES)):
            return False
        rendezvous.from_mpi()
    plugin.register()  # In case TORCH_DEVICE_BACKEND_AUTOLOAD has turned the entry point off.
    dist.init_process_group("ringway")
    return True


def _several(variable: str) -> bool:
    return os.environ.get(variable, "1") != "1"

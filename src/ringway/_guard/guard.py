"""`ringway.guard()`: watch this rank, and whichever of mpi4py and torch.distributed it uses."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ringway._core import settings
from ringway._core.units import parse_seconds
from ringway._watch import agent, hooks, start
from ringway._watch.messages import MARK

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


def guard(*, timeout: float | timedelta | None = None, report_only: bool = False) -> None:
    """End the whole job, with one message that names the cause, as soon as any rank fails.

    For jobs on mpi4py, Gloo or NCCL. Every rank must call this at the same point, best at the top
    of the script. The ringway backend needs it only for its arguments. Later calls do nothing.

    With `timeout`, the job also ends once no rank has communicated for that many seconds. With
    `report_only`, the message is printed but no rank is interrupted or ended.
    """
    settings.validate()
    if timeout is not None:
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        timeout = parse_seconds(str(seconds), "the guard's timeout", 1)
    if start.wishes.guarded or settings.guard() == "off":
        return
    start.wishes = start.Wishes(True, timeout, report_only)

    _once_imported("torch", "ringway._guard.torch_groups")
    if _is_worker():  # It becomes a rank only if it makes a group of its own.
        return

    # A rank that fails before it imports mpi4py would leave the others waiting in MPI_Init.
    by_mpiexec = "OMPI_COMM_WORLD_SIZE" in os.environ or "MPI_LOCALNRANKS" in os.environ
    if by_mpiexec and "mpi4py" not in sys.modules and importlib.util.find_spec("mpi4py"):
        importlib.import_module("mpi4py.MPI")
    _once_imported("mpi4py.MPI", "ringway._guard.mpi_calls")
    if agent.current:
        agent.current.wish(timeout, report_only)
        return
    given = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    start.alone(int(next(filter(str.isdecimal, given), 0)))
    if "MASTER_ADDR" in os.environ and "TORCHELASTIC_RUN_ID" not in os.environ:
        from ringway._guard import farewell

        hooks.mourners.append(farewell.post)


def _is_worker() -> bool:
    """A spawned child imports the script again, and has its parent's rank in its environment."""
    processes = sys.modules.get("multiprocessing")
    importing = processes and getattr(processes.current_process(), "_inheriting", False)
    return bool(importing) or (MARK in os.environ and not agent.current)


def _once_imported(name: str, observer: str) -> None:
    def observe() -> None:
        importlib.import_module(observer).install()

    if name in sys.modules:
        observe()
    else:
        sys.meta_path.insert(0, _Lookout(name, observe))


class _Lookout:
    """A finder that finds nothing itself, and acts once one module has been imported."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name = name
        self._action = action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                sys.meta_path.remove(self)
                self._action()

            loader.exec_module = exec_module
        return spec

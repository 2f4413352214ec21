"""One of two ranks of a job that is about to fail.

    python faults.py (ringway | gloo | mpi4py) FAULT FILE

Rank 1 writes the monotonic time to the file just before it commits the fault.
"""

import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

FAULTS = ("exception", "exit-0", "sigkill", "dtype", "operation", "deadlock", "sigstop")


class _Calls(NamedTuple):
    rank: int
    all_reduce: Callable[[str], object]  # Of the dtype with this name.
    broadcast: Callable[[], object]
    receive: Callable[[], object]


def _torch(backend: str) -> _Calls:
    import torch
    import torch.distributed as dist

    dist.init_process_group(backend)
    return _Calls(
        dist.get_rank(),
        lambda dtype: dist.all_reduce(torch.ones(1000, dtype=getattr(torch, dtype))),
        lambda: dist.broadcast(torch.ones(1000), 0),
        lambda: dist.recv(torch.ones(1000), 0),
    )


def _mpi4py() -> _Calls:
    import numpy as np
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    return _Calls(
        comm.rank,
        lambda dtype: comm.Allreduce(MPI.IN_PLACE, np.ones(1000, dtype)),
        lambda: comm.Bcast(np.ones(1000, "float32")),
        lambda: comm.Recv(np.ones(1000, "float32"), 0),
    )


def _main(backend: str, fault: str, stamp: str) -> None:
    calls = _mpi4py() if backend == "mpi4py" else _torch(backend)
    calls.all_reduce("float32")
    if calls.rank == 0:
        calls.all_reduce("float32")
        return
    time.sleep(1)  # Rank 0 is waiting by then.
    Path(stamp).write_text(str(time.monotonic()))
    match fault:
        case "exception":
            raise ValueError("a bad batch")
        case "exit-0":
            sys.exit(0)
        case "sigkill" | "sigstop":
            os.kill(os.getpid(), signal.Signals[fault.upper()])
        case "dtype":
            calls.all_reduce("int32")
        case "operation":
            calls.broadcast()
        case "deadlock":
            calls.receive()


if __name__ == "__main__":
    _main(*sys.argv[1:])

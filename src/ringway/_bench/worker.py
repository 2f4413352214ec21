"""One rank of a benchmark: `python -m ringway._bench.worker PLAN`."""

import contextlib
import os
import sys
import traceback

import psutil
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import TCPStore

from ringway._bench import balance, catalog, collectives, ddp_step, events, overlap, training
from ringway._bench.plan import Plan
from ringway._bench.records import Machine
from ringway._core import ports


def main(plan: Plan) -> None:
    plan = plan.model_copy(update={"threads": plan.threads or torch.get_num_threads()})
    torch.set_num_threads(plan.threads)
    if plan.recipe:
        run, default_backend = training.run, plan.backends[0]
    elif plan.benchmark == catalog.DDP_STEP:
        run, default_backend = ddp_step.run, "gloo"
    elif plan.benchmark == catalog.OVERLAP:
        run, default_backend = overlap.run, "gloo"
    elif plan.benchmark == catalog.BALANCE:
        run, default_backend = balance.run, "ringway"
    else:
        run, default_backend = collectives.run, "gloo"

    if default_backend == "nccl":
        default_backend = "cpu:gloo,cuda:nccl"  # The figures travel as CPU tensors.
    elif plan.hosts and "gloo" not in plan.backends:  # A firewall may be why.
        default_backend = "ringway"
    join(plan, default_backend)
    if plan.cores:
        pin(plan.cores)
    for event in run(plan):
        if dist.get_rank() == 0 or isinstance(event, events.Pulse):
            events.emit(event)
    dist.barrier()
    dist.destroy_process_group()


def pin(cores: int) -> None:
    """Give all of this rank's threads their own cores, if the host has enough for each rank."""
    ranks, place = int(os.environ["LOCAL_WORLD_SIZE"]), int(os.environ["LOCAL_RANK"])
    if ranks * cores <= Machine.here().cores:
        own = sorted(os.sched_getaffinity(0))[place * cores :][:cores]
        for thread in psutil.Process().threads():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, own)


def join(plan: Plan, backend: str) -> None:
    """Make the default group."""
    rank, workers = _place(plan)
    dist.init_process_group(
        backend, store=_store(plan, rank, workers), rank=rank, world_size=workers
    )


def _place(plan: Plan) -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if not plan.needs_mpi:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    from mpi4py import MPI

    rank, workers = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
    if workers != plan.workers:
        sys.exit(
            f"mpiexec started {plan.workers} ranks and mpi4py sees {workers}: "
            "the two belong to different MPI installations"
        )
    # What these hold describes mpiexec, which was started as a job of one rank.
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    os.environ.update(WORLD_SIZE=str(workers), LOCAL_WORLD_SIZE=str(workers))
    return rank, workers


def _store(plan: Plan, rank: int, workers: int) -> TCPStore:
    """The store, listening on the job's address alone. Left to itself it listens on all."""
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    where = "" if len(plan.hosts) > 1 else address  # Each host may know another of its addresses.
    listener = ports.listen(where, port).detach() if rank == 0 else None
    return TCPStore(address, port, workers, is_master=rank == 0, master_listen_fd=listener)


if __name__ == "__main__":
    given = Plan.model_validate_json(sys.argv[1])
    try:
        main(given)
    except KeyboardInterrupt:
        os._exit(130)
    except Exception:
        if not given.needs_mpi:
            raise  # For the verdict.
        traceback.print_exc()
        os._exit(1)  # An orderly exit would wait in MPI_Finalize for ranks that wait for this one.

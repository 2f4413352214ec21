"""Each collective as a user of torch.distributed or of mpi4py would call it."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import torch.distributed as dist

from ringway._bench import mpi
from ringway._bench.buffers import ROOT, Buffers
from ringway._bench.plan import Plan

Call = Callable[[], object]

# PyTorch 2.13 renamed these, and warns at each call of the old names.
_all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_reduce_scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


class Peer(Protocol):
    """A backend in a comparison of collectives."""

    transport: str
    barrier: Call

    def bind(self, buffers: Buffers) -> Call:
        """The blocking call of the buffers' collective, with its arguments worked out."""


def transport_of(group: dist.ProcessGroup) -> str:
    """Ringway's groups name their transport, and Gloo has one."""
    return getattr(group, "transport", "tcp" if group.size() > 1 else "none")


class TorchPeer:
    def __init__(self, backend: str) -> None:
        self.group: dist.ProcessGroup = dist.new_group(backend=backend)
        self.transport = transport_of(self.group)
        self.barrier: Call = partial(dist.barrier, group=self.group)

    def bind(self, buffers: Buffers) -> Call:
        send, receive, group = buffers.send, buffers.receive, self.group
        rank, workers = buffers.rank, buffers.workers

        def send_and_receive() -> None:
            sending = dist.isend(send, (rank + 1) % workers, group=group)
            dist.recv(receive, (rank - 1) % workers, group=group)
            assert sending is not None
            sending.wait()

        gathered = list(receive.split(buffers.count)) if rank == ROOT else None
        scattered = list(send.split(buffers.count)) if rank == ROOT else None
        calls: dict[str, Call] = {
            "allreduce": partial(dist.all_reduce, send, group=group),
            "reduce": partial(dist.reduce, send, ROOT, group=group),
            "broadcast": partial(dist.broadcast, send, ROOT, group=group),
            "allgather": partial(_all_gather, receive, send, group=group),
            "reducescatter": partial(_reduce_scatter, receive, send, group=group),
            "alltoall": partial(dist.all_to_all_single, receive, send, group=group),
            "gather": partial(dist.gather, send, gathered, ROOT, group=group),
            "scatter": partial(dist.scatter, receive, scattered, ROOT, group=group),
            "sendrecv": send_and_receive,
        }
        return calls[buffers.collective]


class MpiPeer:
    def __init__(self, plan: Plan) -> None:
        from mpi4py import MPI

        self._comm = MPI.COMM_WORLD.Dup()
        self.barrier: Call = self._comm.Barrier
        if self._comm.size == 1:
            self.transport = "none"
        elif MPI.get_vendor()[0] == "Open MPI":
            self.transport = mpi.transport(plan)
        else:
            self.transport = "mpi"

    def bind(self, buffers: Buffers) -> Call:
        from mpi4py import MPI

        # With the datatype given, mpi4py need not infer it at each call.
        send, receive = (
            (array, MPI.Datatype.fromcode(array.dtype.char))
            for array in (buffers.send.numpy(), buffers.receive.numpy())
        )
        comm, rank, workers = self._comm, buffers.rank, buffers.workers
        after, before = (rank + 1) % workers, (rank - 1) % workers
        addend, total = (MPI.IN_PLACE, receive) if rank == ROOT else (send, None)
        calls: dict[str, Call] = {
            "allreduce": partial(comm.Allreduce, MPI.IN_PLACE, receive),
            "reduce": partial(comm.Reduce, addend, total, root=ROOT),
            "broadcast": partial(comm.Bcast, send, ROOT),
            "allgather": partial(comm.Allgather, send, receive),
            "reducescatter": partial(comm.Reduce_scatter_block, send, receive),
            "alltoall": partial(comm.Alltoall, send, receive),
            "gather": partial(comm.Gather, send, receive, ROOT),
            "scatter": partial(comm.Scatter, send, receive, ROOT),
            "sendrecv": partial(comm.Sendrecv, send, after, 0, receive, before),
        }
        return calls[buffers.collective]

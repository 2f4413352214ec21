"""The guard on mpi4py, under Open MPI and MPICH, with no torch and no store."""

import os
import signal

import pytest
from support import mpi
from support.jobs import HEAD
from support.tools import BIN, slow

MPI = f"""{HEAD}import numpy as np
from mpi4py import MPI
comm = MPI.COMM_WORLD
rank, x = comm.rank, np.ones(4)
"""


@pytest.fixture(params=["Open MPI", pytest.param("MPICH", marks=pytest.mark.slow)])
def start(request, jobs):
    def start(size, body, *flags, head=MPI, program=(BIN / "ringway", "guard")):
        launcher, env = mpi.launcher(request.param, size)
        check = f"assert MPI.get_vendor()[0] == {request.param!r}\n" * (MPI in head)
        return jobs.spawn(*launcher, *program, *flags, jobs.write(body, head + check), **env)

    return start


@pytest.mark.parametrize("start", ["Open MPI", "MPICH"], indirect=True)
@pytest.mark.parametrize("how", ["command", "function"])
def test_rank_0_raises_while_rank_1_sits_in_a_barrier(jobs, start, how):
    source = "if rank == 0:\n    raise ValueError('bad batch')\ncomm.Barrier()"
    if how == "command":
        start(2, source)
    else:
        start(2, source, head=MPI + "ringway.guard()\n", program=[BIN / "python"])
    done = jobs.finish()
    assert done.verdict().startswith("rank 0 raised ValueError: bad batch\nTraceback")
    assert "raise ValueError('bad batch')" in done.verdict()


def test_a_failure_before_mpi4py_is_imported(jobs, start):
    head = (
        HEAD + "if '1' in (os.getenv('PMI_RANK'), os.getenv('PMIX_RANK')):\n    import nonesuch\n"
    )
    start(2, "from mpi4py import MPI\nMPI.COMM_WORLD.Barrier()", head=head)
    assert jobs.finish().verdict().startswith("rank 1 raised ModuleNotFoundError")


@pytest.mark.parametrize(
    ("first", "others", "expected"),
    [
        slow(
            "sys.exit(0)",
            "comm.Barrier()",
            "rank 0 exited with code 0 at <first>, while others need it\n"
            "  ranks 1, 2 wait in Barrier at <others>",
        ),
        (
            "MPI.Finalize()",
            "MPI.Request.Waitall([comm.Isend(x, 0), comm.Irecv(x.copy(), 0, 7)])",
            "rank 0 called MPI.Finalize at <first>, while others need it\n"
            "  ranks 1, 2 wait in Irecv from rank 0 with tag 7 at <others>",
        ),
        (
            "[comm.recv(source=MPI.ANY_SOURCE) for _ in range(3)]",
            "comm.send(rank, 0)",
            "ranks 1, 2 reached the end of the script, while others need them\n"
            "  rank 0 waits in recv from any rank at <first>",
        ),
        ("os.kill(os.getpid(), 9)", "comm.Barrier()", "rank 0 was killed by SIGKILL"),
        ("comm.Abort(5)", "comm.Barrier()", "rank 0 called Abort at <first>"),
        (
            "comm.Allreduce(MPI.IN_PLACE, x.astype('i8'))",
            "comm.Allreduce(MPI.IN_PLACE, [x, MPI.DOUBLE])",
            "rank 0 and ranks 1, 2 disagree on collective 2\n"
            "  rank 0: Allreduce int64[4] at <first>\n"
            "  ranks 1, 2: Allreduce float64[4] at <others>",
        ),
        (
            "even.Ibarrier().Wait()",
            "comm.bcast(None)",
            "deadlock: rank 0 -> rank 2 -> rank 0\n"
            "  rank 0 waits for rank 2 in Ibarrier among ranks 0, 2 at <first>\n"
            "  rank 2 waits for rank 0 in bcast with root 0 at <others>",
        ),
    ],
    ids=["exit", "requests", "any source", "kill", "abort", "dtype", "derived"],
)
def test_each_kind_of_failure(jobs, start, first, others, expected):
    source = f"""
        even = comm.Split(rank % 2)
        if rank == 0:
            time.sleep(1)
            {first}  # first
        else:
            {others}  # others
    """
    start(3, source)
    assert jobs.finish().verdict().startswith(expected)


def test_a_sound_job_gets_the_right_answers_and_no_verdict(jobs, start):
    source = """
        after, before = (rank + 1) % 3, (rank - 1) % 3
        for _ in range(50):
            (copy := comm.Dup()).Barrier()
            copy.Free()
        ring = comm.Create_cart([3], [True])
        assert ring.sendrecv(rank, after, source=before) == before
        comm.Gather(MPI.IN_PLACE if rank == 0 else x, np.ones(12) if rank == 0 else None)
        comm.Bcast([x, 32, MPI.BYTE] if rank else x)
        comm.Reduce([x, 4, "d"] if rank else MPI.IN_PLACE, x if rank == 0 else None, op=MPI.MAX)
        kept = [comm.Send_init(x, after, 2), comm.Recv_init(y := np.zeros(4), before, 2)]
        for _ in range(3):
            MPI.Prequest.Startall(kept)
            MPI.Request.Waitall(kept)
        [request.Free() for request in kept]
        (never := comm.Irecv(y.copy(), tag=9)).Cancel()
        never.Wait()
        for tag in range(3000):
            comm.Sendrecv_replace(x, after, tag + 10, before, tag + 10)
        # Rank 1 has not taken rank 0's message, and waits for rank 0, which waits for rank 2.
        if rank == 0:
            comm.Sendrecv(x, 1, 0, y, 2, 0)
            comm.send(1, 1, 1)
        elif rank == 1:
            comm.recv(source=0, tag=1)
            comm.Probe(0, 0)
            comm.Recv(y)
        else:
            time.sleep(2.5)
            comm.Send(x, 0)
        assert comm.allreduce(y[0]) == 3 and "torch" not in sys.modules
    """
    start(3, source)
    assert jobs.finish().is_clean()


def test_a_script_that_starts_mpi_itself(jobs, start):
    head = HEAD + "import mpi4py\nmpi4py.rc(initialize=False)\nfrom mpi4py import MPI\n"
    start(2, "MPI.Init()\nMPI.COMM_WORLD.Barrier()\nMPI.Finalize()", head=head)
    assert jobs.finish().is_clean()


def test_a_timeout_shows_every_stack(jobs, start):
    start(3, "if rank:\n    time.sleep(600)\ncomm.Barrier()", "--timeout", "1s")
    verdict = jobs.finish().verdict()
    assert verdict.startswith("the job has stalled") and "\n  ranks 1, 2:\n" in verdict


def test_report_only_never_kills(jobs, start):
    start(2, "print(os.getpid(), flush=True)\ncomm.recv()  # stuck", "--report-only")
    jobs.await_output("deadlock", stream="stderr")
    first, second = map(int, jobs.stdout.read_text().split())
    os.kill(first, signal.SIGUSR1)
    jobs.await_output("stacks:", stream="stderr")
    assert {first, second} <= {process.pid for process in jobs.survivors()}


def test_a_spawned_worker_is_not_taken_for_a_rank(jobs, start):
    source = """
        import multiprocessing
        ringway.guard()
        if __name__ == "__main__":
            from mpi4py import MPI
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.map(abs, [-1]) == [1]
            MPI.COMM_WORLD.barrier() if MPI.COMM_WORLD.rank else MPI.COMM_WORLD.Barrier()
    """
    start(2, source, head=HEAD, program=[BIN / "python"])
    assert jobs.finish().is_clean()

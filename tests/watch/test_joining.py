"""Ranks that are late, missing, doubled or out of range, and failures before they meet."""

import functools
import os
import signal
import socket

import pytest
from support.jobs import TORCH
from support.tools import slow

HEAD = TORCH + "from ringway._collectives import roll_call\nroll_call.NOTE_SECONDS = 0.5\n"
JOIN = "dist.init_process_group('ringway')\nprint('joined', flush=True)\n"
STAY = JOIN + "while not os.path.exists('go'):\n    time.sleep(0.01)\ndist.barrier()"


@pytest.mark.parametrize(
    ("early", "note"),
    [([0, 2], "ranks 1, 3 of 4 to join\n"), ([1], "rank 0 to join: nothing answers at 127.0.0.1")],
)
def test_missing_ranks_are_listed_and_may_still_come(jobs, early, note):
    jobs.write(JOIN, HEAD)
    for rank in early:
        jobs.add(rank, 4)
    jobs.await_output(f"ringway: still waiting for {note}", stream="stderr")
    for rank in {0, 1, 2, 3} - {*early}:
        jobs.add(rank, 4)
    done = jobs.finish()
    assert done.codes == [0] * 4 and done.stderr.count("\n") == 1


def test_a_rank_that_never_comes_is_named_at_the_timeout(jobs):
    source = "import datetime\ndist.init_process_group('ringway', None, datetime.timedelta(0, 2))"
    jobs.write(source, TORCH)
    jobs.add(0, 2)
    assert "JobError: rank 1 did not join the group within 2 s" in jobs.finish().stderr


def test_ranks_that_do_not_belong_are_refused_and_the_job_goes_on(jobs):
    jobs.start(2, STAY, TORCH)
    jobs.await_output("joined", 2)
    reasons = {
        (1, 2): f"it is a duplicate of rank 1 ({socket.gethostname()}, pid {jobs.pids[1]})",
        (0, 2): f"port {jobs.port} is taken, by another rank 0",
        (2, 2): "a job of 2 has ranks 0, 1",
        (2, 3): "its world size is 3, and that of rank",
    }
    for (rank, size), reason in reasons.items():
        stderr = jobs.folder / f"{rank}-of-{size}"
        stranger = jobs.add(rank, size, stderr=stderr)
        jobs.wait_until(functools.partial(jobs.code, stranger))
        assert f"pid {stranger}) is refused: {reason}" in stderr.read_text()
    (jobs.folder / "go").touch()
    done = jobs.finish()
    assert (done.codes, done.stderr) == ([0, 0, 1, 1, 1, 1], "")


@pytest.mark.parametrize(
    ("culprit", "backend"), [(0, "ringway"), (1, "gloo"), slow(1, "ringway"), slow(0, "gloo")]
)
def test_under_the_guard_a_failure_before_joining_ends_the_others(jobs, culprit, backend):
    source = f"ringway.guard()\nassert rank != {culprit}\ndist.init_process_group({backend!r})"
    done = jobs.run(2, source, TORCH)
    assert done.codes == [1, 1] and done.stderr.count("Traceback") == 1
    assert f"rank {culprit} raised AssertionError, before it joined the job" in done.said


def test_a_rank_that_dies_while_it_waits_for_a_late_one(jobs):
    jobs.write(JOIN, HEAD)
    jobs.add(0, 3)
    early = jobs.add(1, 3)
    jobs.await_output("still waiting for rank 2 of", stream="stderr")
    os.kill(early, signal.SIGKILL)
    jobs.add(2, 3)
    done = jobs.finish()
    assert all(done.codes) and "rank 1 came to join, but has since died" in done.said


def test_a_rank_that_dies_while_its_sentry_starts(jobs):
    source = """
        from ringway._watch import agent
        if rank:
            agent.Agent.await_start = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        dist.init_process_group("ringway")
        dist.barrier()
    """
    assert jobs.run(2, source, TORCH).verdict().startswith("rank 1 was killed by SIGKILL")

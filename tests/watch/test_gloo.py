"""The guard on PyTorch's own backend."""

import pytest
from support.jobs import TORCH
from support.tools import slow

INIT = "dist.init_process_group('gloo')\n"
GUARDED = TORCH + "ringway.guard()\n" + INIT
WAIT = "\ndist.all_reduce(x)  # wait\n"


@pytest.mark.parametrize(
    "head", [GUARDED, TORCH + INIT + "ringway.guard()\n"], ids=["first", "late"]
)
def test_an_exception_raises_job_error_in_the_rank_that_waits(jobs, head):
    source = """
        assert rank
        try:
            dist.barrier()
        except ringway.JobError as error:
            print(str(error).splitlines()[-1])
    """
    done = jobs.run(2, source, head)
    assert done.verdict().startswith("rank 0 raised AssertionError")
    assert (done.codes, done.stdout) == ([1, 1], "AssertionError\n")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("sys.exit(0)  # odd", "rank 1 exited with code 0 at <odd>, while others need it"),
        ("os.kill(os.getpid(), 9)", "rank 1 was killed by SIGKILL"),
        ("dist.all_reduce(x.int())  # odd", "rank 1: all_reduce int32[4] at <odd>"),
        slow("dist.all_reduce(torch.ones(999))  # odd", "rank 1: all_reduce float32[999] at <odd>"),
        slow("dist.all_reduce(x, dist.ReduceOp.MIN)  # odd", "float32[4] with MIN at <odd>"),
        ("dist.broadcast(x, 0)  # odd", "rank 1: broadcast float32[4] with root 0 at <odd>"),
        (
            "dist.recv(x)  # odd",
            "rank 1 waits for rank 0 in recv float32[4] from any rank at <odd>",
        ),
        ("dist.new_group()  # odd", "rank 1 waits for rank 0 in the making of a group at <odd>"),
    ],
)
def test_each_kind_of_failure(jobs, source, expected):
    head = GUARDED + "import resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    done = jobs.run(2, f"if rank:\n    {source}\nelse:\n    {WAIT.strip()}", head)
    assert expected in done.verdict()
    assert "SIGKILL" in expected or "at <wait>" in done.verdict()


DDP = "model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))\n"


def test_the_calls_that_ddp_makes_from_cpp_are_seen(jobs):
    source = DDP + "for _ in range(3 + rank):\n    model(x).backward()"
    verdict = jobs.run(2, source, GUARDED).verdict()
    assert verdict.startswith("rank 0 reached the end of the script, while others need it")


def test_ddps_backward_raises_job_error(jobs):
    source = f"""
        {DDP}
        assert rank
        try:
            model(x).backward()
        except ringway.JobError:
            print("saved")
    """
    assert jobs.run(2, source, GUARDED).stdout == "saved\n"


def test_a_sound_job_gets_the_right_answers_and_no_verdict(jobs):
    source = f"""
        {DDP}
        for _ in range(20):
            model(x).backward()
        dist.all_gather_object(names := [0, 0], "r" * (rank + 1))
        dist.all_to_all_single(y := torch.empty(2 + 2 * rank), x[:3], [1 + rank] * 2, [1, 2])
        dist.gather(x, [x + 1, x + 1] if rank else None, 1)
        dist.scatter(x.clone(), [x, x] if rank else None, 1)
        dist.recv(x, tag=5) if rank else dist.send(x * 7, 1, tag=5)
        alone = dist.new_group([1])
        if rank:
            dist.barrier(alone)
            try:
                dist.broadcast(x, 9)
            except RuntimeError:
                pass
            time.sleep(2)
        dist.monitored_barrier()
        dist.all_reduce(x, async_op=True).wait()
        assert (names, x[0]) == (["r", "rr"], 8)
        dist.destroy_process_group()
    """
    assert jobs.run(2, source, GUARDED).is_clean()


def test_a_timeout_ends_a_stall_that_cannot_be_observed(jobs):
    source = "dist.barrier()\nthreading.Event().wait()  # stall"
    done = jobs.run(2, source, GUARDED.replace("guard()", "guard(timeout=2)"), RINGWAY_GRACE="0")
    assert done.verdict().startswith("the job has stalled: no rank has communicated for 2 s")
    assert "  ranks 0, 1:\n" in done.verdict() and done.stderr.count("# stall") == 1

"""Each kind of failure, on ranks started by hand with nobody to supervise them."""

import os
import signal
import textwrap

import psutil
import pytest
from support.jobs import JOINED, TORCH
from support.tools import slow

WAIT = "\ndist.all_reduce(x)  # wait\n"
# Rank 1 goes on only once the others are at their next call.
LAST = """
open(f"ready-{rank}", "w").close()
while rank == 1 and not all(os.path.exists(f"ready-{r}") for r in range(dist.get_world_size())):
    time.sleep(0.01)
time.sleep(0.3 * (rank == 1))
"""
# On a busy machine, a rank may then be killed before it can exit with its code.
QUICK = {"RINGWAY_GRACE": "0.5"}

RAISING = {
    "plainly": "fail()",
    "in backward": """
        y = torch.ones(1, requires_grad=True)
        y.register_hook(lambda _: fail())
        (2 * y).backward()
    """,
    "with a thread alive": """
        threading.Thread(target=time.sleep, args=[600]).start()
        fail()
    """,
    "with loader workers alive": """
        for batch in torch.utils.data.DataLoader(range(99), num_workers=2):
            fail()
    """,
    "with an exit handler that blocks": """
        import atexit
        atexit.register(time.sleep, 600)
        fail()
    """,
    "with a finally that blocks": """
        try:
            fail()
        except KeyboardInterrupt:
            pass
        finally:
            time.sleep(600)
    """,
    "with a finally that makes another call": """
        try:
            fail()
        finally:
            dist.barrier()
    """,
    "with a finally that destroys the group": """
        try:
            fail()
        finally:
            dist.destroy_process_group()
    """,
    "with an exit from a block that waits": """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor() as pool:
            pool.submit(time.sleep, 600)
            fail()
    """,
    "with a hook of the script's own": """
        sys.excepthook = lambda *_: None
        fail()
    """,
    "and exiting with a code": """
        try:
            fail()
        except ValueError:
            sys.exit(1)
    """,
    "in a thread that the main one waits for": """
        threading.Thread(target=fail, name="feeder").start()
        threading.Event().wait()
    """,
}


def on_rank_1(source):
    body = textwrap.indent(textwrap.dedent(source), "    ")
    return f"def fail():\n    raise ValueError('bad batch'){LAST}if rank == 1:\n{body}{WAIT}"


@pytest.mark.parametrize("how", RAISING)
def test_an_exception_gives_its_traceback(jobs, how):
    done = jobs.run(3, on_rank_1(RAISING[how]), **QUICK)
    assert {*done.codes} <= {1, -9}
    if "in a thread" in how:  # Python prints that as it happens, for it may be harmless.
        done.stderr = done.stderr[done.stderr.index("ringway: ") :]
    head, *_, line, last = done.verdict().splitlines()
    assert done.stderr.startswith("ringway: ")
    assert head.removeprefix("the thread feeder of ") == "rank 1 raised ValueError: bad batch"
    assert (line.strip(), last) == ("raise ValueError('bad batch')", "ValueError: bad batch")


def test_an_exception_on_all_ranks_is_printed_once(jobs):
    assert "raised ZeroDivisionError" in jobs.run(4, "1 / 0").verdict()


def test_an_exception_that_may_yet_be_caught_is_shown_beside_the_disagreement(jobs):
    source = """
        with torch.no_grad():
            try:
                fail()
            finally:
                dist.barrier()
    """
    verdict = jobs.run(2, on_rank_1(source)).verdict()
    assert verdict.startswith("rank 0 and rank 1 disagree on collective 2")
    assert "rank 1 was handling this exception" in verdict and verdict.endswith("bad batch")


def test_a_rank_that_waits_gets_job_error_and_time_to_save(jobs):
    done = jobs.run(
        3,
        """
        if rank == 1:
            raise ValueError("bad batch")
        if rank == 2:
            print("computing")
            while True:
                pass
        try:
            dist.barrier()
        except ringway.JobError as error:
            time.sleep(0.3)
            unclosed = open("saved", "w")
            unclosed.write(str(error))
        """,
    )
    assert done.codes in ([1, 1, 1], [1, 1, -9]) and done.stdout == "computing\n"
    assert "ringway: " + (jobs.folder / "saved").read_text() + "\n" == done.stderr


def test_a_fault_in_the_answer_to_a_verdict_is_not_hidden(jobs):
    done = jobs.run(2, "assert rank\ntry:\n    dist.barrier()\nexcept ringway.JobError:\n    sav()")
    assert "rank 0 raised AssertionError" in done.said and "NameError" in done.stderr


def test_ranks_with_a_stderr_of_their_own_get_the_first_line(jobs):
    jobs.write(on_rank_1("fail()"))
    jobs.add(0, 2, stderr=jobs.folder / "other")
    jobs.add(1, 2)
    head, traceback, *_ = jobs.finish().stderr.splitlines()
    assert traceback.startswith("Traceback") and (jobs.folder / "other").read_text() == head + "\n"


@pytest.mark.parametrize(
    ("source", "how", "code"),
    [
        ("sys.exit(0)  # out", "exited with code 0 at <out>", 1),
        ("raise SystemExit", "exited", 1),
        ("os._exit(0)  # out", "exited with code 0 at <out>", 1),
        ("ctypes.CDLL(None)._exit(0)", "exited", 1),
        ("dist.destroy_process_group()\ntime.sleep(600)", "destroyed its process group", 1),
        (
            "threading.Thread(target=time.sleep, args=[600]).start()\nsys.exit(4)  # out",
            "exited with code 4 at <out>",
            4,
        ),
    ],
)
def test_leaving_while_needed(jobs, source, how, code):
    done = jobs.run(3, on_rank_1(source), **QUICK)
    assert done.verdict().splitlines() == [
        f"rank 1 {how}, while others need it",
        "  ranks 0, 2 wait in all_reduce float32[4] at <wait>",
    ]
    assert {done.codes[0], done.codes[2]} <= {code, -9}


def test_uneven_batches_under_ddp(jobs):
    source = """
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        for _ in range(3 + rank):
            model(x).backward()  # step
    """
    assert jobs.run(2, source).verdict().splitlines() == [
        "rank 0 reached the end of the script, while others need it",
        "  rank 1 waits in all_reduce float32[5] at <step>",
    ]


def test_an_exit_code_ends_a_job_in_which_nobody_waits(jobs):
    done = jobs.run(2, "sys.exit(7) if rank else time.sleep(600)  # out", **QUICK)
    assert done.verdict() == "rank 1 exited with code 7 at <out>"
    assert done.codes in ([7, 7], [-9, 7])


DEATHS = {
    "SIGKILL": ("os.kill(os.getpid(), signal.SIGKILL)", "MiB of memory"),
    "SIGSEGV": ("ctypes.string_at(0)", "ctypes.string_at(0)"),
    "SIGABRT": ("os.abort()", "os.abort()"),
}


@pytest.mark.parametrize(
    ("name", "culprit"),
    [
        *[("SIGKILL", 0), ("SIGSEGV", 2), ("SIGABRT", 0)],
        *[slow("SIGKILL", 2), slow("SIGSEGV", 0), slow("SIGABRT", 2)],
    ],
)
def test_death_by_a_signal_with_children_alive(jobs, name, culprit):
    source, evidence = DEATHS[name]
    script = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        if not ctypes.CDLL(None).fork():  # It holds the rank's sockets.
            ctypes.CDLL(None).sleep(600)
        dist.barrier()
        if rank == {culprit}:
            {source}
        dist.barrier()
    """
    done = jobs.run(3, script)
    head, _, rest = done.verdict().partition("\n")
    assert head.startswith(f"rank {culprit} was killed by {name}") and evidence in rest
    assert done.codes.pop(culprit) == -signal.Signals[name] and done.codes == [1, 1]


def test_rank_0_killed_along_with_its_sentry(jobs):
    jobs.start(3, "print('up', flush=True)\ntime.sleep(600 * (rank == 0))" + WAIT)
    jobs.await_output("up", 3)
    rank = psutil.Process(jobs.pids[0])
    rank.suspend()
    for process in jobs.survivors():
        if "ringway._watch.sentry" in process.cmdline() and process.environ()["RANK"] == "0":
            process.kill()
    rank.kill()
    assert jobs.finish().verdict().startswith("rank 0 vanished, and its sentry too")


@pytest.mark.parametrize(
    ("theirs", "words", "rule"),
    [
        ("all_reduce(torch.ones(5))", "all_reduce float32[5]", "dtype and number of elements"),
        slow("all_reduce(x.int())", "all_reduce int32[4]", "dtype and number of elements"),
        ("all_reduce(x, dist.ReduceOp.MAX)", "all_reduce float32[4] with MAX", "reduce operation"),
        ("broadcast(x, 1)", "broadcast float32[4] with root 1", "calls in the same order"),
        ("all_reduce(x[::2], async_op=True).wait()", "all_reduce float32[2]", "number of elements"),
    ],
)
def test_a_disagreement_shows_each_side(jobs, theirs, words, rule):
    done = jobs.run(3, on_rank_1(f"dist.{theirs}  # odd") + "print(x)")
    *rows, last = done.verdict().splitlines()
    assert rows == [
        "rank 1 and ranks 0, 2 disagree on collective 2",
        "  ranks 0, 2: all_reduce float32[4] at <wait>",
        f"  rank 1: {words} at <odd>",
    ]
    assert last.endswith(f"{rule}.") and done.stdout == ""


def test_two_ranks_disagree_while_the_rest_are_late(jobs):
    source = "time.sleep(600 * (rank % 2))\ndist.broadcast(x, rank)  # both"
    assert jobs.run(4, source, **QUICK).verdict().splitlines() == [
        "rank 0 and rank 2 disagree on collective 2",
        "  rank 0: broadcast float32[4] with root 0 at <both>",
        "  rank 2: broadcast float32[4] with root 2 at <both>",
        "Every rank must name the same root.",
    ]


def test_a_send_and_its_receive_disagree(jobs):
    source = """
        if rank:
            dist.send(x, 0, tag=3)  # send
        else:
            dist.recv(x.int(), 1, tag=3)  # recv
        dist.barrier()
    """
    assert jobs.run(2, source).verdict().splitlines()[1:3] == [
        "  rank 0: recv int32[4] at <recv>",
        "  rank 1: send float32[4] at <send>",
    ]


@pytest.mark.parametrize(
    ("source", "calls"),
    [
        ("dist.recv(x, (rank + 1) % 3)  # stuck", "recv float32[4] from rank"),
        (
            "dist.send(torch.ones(1 << 20), (rank + 1) % 3)  # stuck",
            "send float32[1048576] to rank",
        ),
        (
            """
            pairs = [dist.new_group([i, (i + 1) % 3]) for i in range(3)]
            dist.all_reduce(x, group=pairs[rank])  # stuck
            """,
            "all_reduce float32[4] among ranks",
        ),
    ],
    ids=["receives", "sends", "groups"],
)
def test_a_deadlock_shows_the_cycle(jobs, source, calls):
    head, *rows = jobs.run(3, source).verdict().splitlines()
    assert head == "deadlock: rank 0 -> rank 1 -> rank 2 -> rank 0" and len(rows) == 3
    for rank, row in enumerate(rows):
        assert row.startswith(f"  rank {rank} waits for rank {(rank + 1) % 3} in {calls}")
        assert row.endswith("at <stuck>")


def test_a_group_that_one_rank_does_not_make(jobs):
    verdict = jobs.run(2, on_rank_1("dist.new_group()  # make")).verdict()
    assert "rank 1 waits for rank 0 in the making of a group at <make>" in verdict


@pytest.mark.parametrize("culprit", [0, slow(1)])
def test_a_frozen_rank(jobs, culprit):
    source = f"if rank == {culprit}:\n    os.kill(os.getpid(), signal.SIGSTOP)" + WAIT
    done = jobs.run(2, source, RINGWAY_SILENCE="2")
    head, waits = done.verdict().splitlines()
    assert head.startswith(f"rank {culprit} is frozen") and f"from rank {1 - culprit}" in head
    assert waits == f"  rank {1 - culprit} waits in all_reduce float32[4] at <wait>"


def test_the_groups_timeout_names_the_rank_at_the_end_of_the_chain(jobs):
    head = JOINED.replace("dist.barrier()", "import datetime")
    source = """
        group = dist.new_group(timeout=datetime.timedelta(seconds=2))
        time.sleep(600 * (rank == 2))
        dist.all_reduce(torch.ones(1 << 20), group=group)
    """
    verdict = jobs.run(4, source, head, **QUICK).verdict()
    assert "timed out after 2 s, waiting for rank 2\n" in verdict and "time.sleep(600" in verdict


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_to_one_rank(jobs, name):
    jobs.start(3, "print('up', flush=True)\ntime.sleep(600 * (rank == 1))  # nap" + WAIT)
    jobs.await_output("up", 3)
    jobs.wait_until(lambda: psutil.Process(jobs.pids[1]).status() == psutil.STATUS_SLEEPING)
    os.kill(jobs.pids[1], signal.Signals[name])
    verdict = jobs.finish().verdict()
    if name == "SIGINT":
        assert verdict == "rank 1 was interrupted at <nap>"
    else:
        assert verdict.startswith("rank 1 was killed by SIGTERM\n  ranks 0, 2:\n")
        assert verdict.count("# wait") == verdict.count("# nap") == 1


def test_with_report_the_verdict_ends_nobody(jobs):
    source = "assert rank\ntime.sleep(1)\nprint('lived')"
    done = jobs.run(2, source, RINGWAY_GUARD="report", RINGWAY_GRACE="0")
    assert done.verdict().startswith("rank 0 raised AssertionError")
    assert (done.codes, done.stdout) == ([1, 0], "lived\n")


def test_with_the_watch_off_there_is_no_sentry(jobs):
    jobs.start(2, "print('up', flush=True)\ntime.sleep(600)", RINGWAY_GUARD="off")
    jobs.await_output("up", 2)
    assert len(jobs.survivors()) == 2


def test_a_second_group_is_watched_like_the_first(jobs):
    head = TORCH + "dist.init_process_group('ringway', f'file://{os.getcwd()}/a', None, 2, rank)\n"
    source = "dist.destroy_process_group()\ndist.init_process_group('ringway')\nassert rank" + WAIT
    assert jobs.run(2, source, head).verdict().startswith("rank 0 raised AssertionError")

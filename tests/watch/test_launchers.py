"""Verdicts and restarts under `ringway run`, and verdicts under other launchers."""

import os
import signal
import sys

import pytest
from support.jobs import HEAD, JOINED, TORCH
from support.tools import BIN, slow

RUN = [sys.executable, "-m", "ringway", "run"]
LIGHT = HEAD + "rank = int(os.environ['RANK'])\n"
TORCHRUN = [BIN / "torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


def run(jobs, body, *flags, head=JOINED):
    jobs.spawn(*RUN, "-n", 2, *flags, jobs.write(body, head))
    return jobs.finish()


def test_one_verdict_with_time_to_save_and_the_culprits_status(jobs):
    source = """
        if rank:
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            dist.barrier()
        except ringway.JobError:
            time.sleep(1)
            print("saved")
            raise
    """
    done = run(jobs, source)
    assert done.verdict().startswith("rank 1 was killed by SIGKILL\nIt held ")
    assert (done.codes, done.stdout) == ([137], "[0] saved\n")


@pytest.mark.parametrize(
    "source",
    [slow("import nonesuch"), "def broken(:", "threading.Timer(600, print).start(); 1 / 0"],
)
def test_a_failure_on_all_ranks_before_torch_is_imported(jobs, source):
    done = run(jobs, source, "--grace", 0.1, head=LIGHT)
    assert " raised " in done.verdict() and source in done.verdict()
    assert done.stderr.startswith("ringway: ") and "_guard" not in done.stderr


def test_a_rank_that_exits_without_joining(jobs):
    source = "if not rank:\n    import torch\n    torch.distributed.init_process_group('ringway')"
    done = run(jobs, source, head=LIGHT)
    assert done.verdict().startswith("rank 1 exited with code 0 without joining")


@pytest.mark.slow
def test_on_plain_gloo_the_innocent_rank_is_silent(jobs):
    head = JOINED.replace('"ringway")', '"gloo")')
    done = run(jobs, "os._exit(3) if rank else dist.barrier()", head=head)
    assert (done.verdict(), done.codes) == ("rank 1 exited with code 3", [3])


@pytest.mark.parametrize(
    "number", [signal.SIGINT, slow(signal.SIGKILL)], ids=lambda number: number.name
)
def test_a_signal_to_the_launcher_gives_one_line(jobs, number):
    source = """
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        print("up")
        time.sleep(600) if rank else dist.barrier()
    """
    launcher = jobs.spawn("env", "--default-signal", *RUN, "-n", 2, jobs.write(source))
    jobs.await_output("up", 2)
    os.kill(launcher, number)
    done = jobs.finish()
    assert done.verdict().startswith("ended the job") and done.stderr.count("\n") == 1


@pytest.mark.parametrize("target", [["job.py"], ["-m", "job"], ["."]])
def test_the_script_sees_what_it_would_under_python(jobs, target):
    source = """
        import multiprocessing, pickle
        def twice(n):
            return 2 * n
        if __name__ == "__main__":
            print(sys.argv, sys.path[0], __file__, __spec__ and __spec__.name, sorted(globals()))
            assert pickle.loads(pickle.dumps(twice)) is twice
            if sys.argv[0] != ".":
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    assert pool.map(twice, [4]) == [8]
    """
    jobs.write(source, HEAD)
    (jobs.folder / "__main__.py").symlink_to("job.py")
    for program in ([sys.executable], [BIN / "ringway", "guard"]):
        jobs.spawn(*program, *target, "-m", "--timeout", "é b")
        done = jobs.finish()
    plain, guarded = done.stdout.replace("/./", "/").replace("/. ", " ").splitlines()
    assert done.is_clean() and guarded == plain


FLAKY = """
    life = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    print(life, "of", os.environ["TORCHELASTIC_MAX_RESTARTS"])
    if life < 2:
        time.sleep(600) if rank == 0 else time.sleep(0.5) or sys.exit(5)
"""


@pytest.mark.parametrize(("restarts", "code"), [(1, 5), (3, 0)])
def test_restarts(jobs, restarts, code):
    done = run(jobs, FLAKY, "--max-restarts", restarts, head=LIGHT)
    failure = "ringway: rank 1 exited with code 5\n"
    lives = [f"{failure}ringway: restarting the job ({n} of {restarts})\n" for n in (1, 2)]
    assert done.said == (lives[0] + failure if code else "".join(lives))
    assert done.codes == [code] and f"[1] 1 of {restarts}\n" in done.stdout


def two_hosts(jobs, script, *flags):
    for host in (0, 1):
        jobs.spawn(
            *RUN, "--nnodes=2", f"--node-rank={host}", f"--master-port={jobs.port}", *flags, script
        )


def test_hosts_fail_and_restart_together(jobs):
    two_hosts(jobs, jobs.write(FLAKY, LIGHT), "--max-restarts=2")
    done = jobs.finish()
    assert done.codes == [0, 0] and done.said.count("rank 1 exited with code 5") == 4
    assert done.stdout.count("2 of 2") == 2


def test_a_host_whose_launcher_is_killed(jobs):
    two_hosts(jobs, jobs.write("print('up')\ntime.sleep(600)", LIGHT), "--max-restarts=2")
    jobs.await_output("up", 2)
    os.kill(jobs.pids[1], signal.SIGKILL)
    done = jobs.finish()
    assert done.codes[0] == 1 and "the launcher of host 1 is gone" in done.stderr
    assert "restarting" not in done.stderr


@pytest.mark.slow
def test_a_restarted_job_resumes_and_ends_with_the_same_bits(jobs):
    source = """
        torch.manual_seed(rank)
        model = torch.nn.Linear(4, 4, bias=False)
        life = int(os.environ["TORCHELASTIC_RESTART_COUNT"])

        def train(steps, saver=None):
            for step in steps:
                # By hand, since DDP and the optimizers take seconds to import in each life.
                dist.all_reduce(change := model(torch.randn(4, 4)).detach())
                model.weight.data -= change / 10
                if saver and step == 7 and (rank, life) == (1, 0):
                    os.kill(os.getpid(), signal.SIGKILL)
                if saver and step % 3 == 2:
                    saver.save(step + 1)
            return model.weight.tolist()

        if life == 0:  # A whole run first, as the oracle.
            start = ringway.Checkpointer("start", model=model)
            start.save(0)
            print("whole", train(range(12)))
            start.resume()
        saver = ringway.Checkpointer("saved", model=model)
        first = saver.resume()
        print("from", first, train(range(first, 12), saver))
    """
    done = run(jobs, source, "--max-restarts=1")
    whole, resumed = (line for line in done.stdout.splitlines() if line.startswith("[0]"))
    assert done.codes == [0] and resumed == whole.replace("whole", "from 6")


def test_under_torchrun(jobs):
    jobs.spawn(*TORCHRUN, jobs.write("assert rank\ndist.barrier()"))
    done = jobs.finish()
    assert done.stderr.count("ringway: ") == 1 and "JobError" not in done.stderr
    assert done.codes == [1] and "ringway: rank 0 raised AssertionError" in done.said


@pytest.mark.slow
def test_killing_torchrun_leaves_no_rank(jobs):
    torchrun = jobs.spawn(*TORCHRUN, jobs.write("print('up')\ntime.sleep(600)"))
    jobs.await_output("up", 2)
    os.kill(torchrun, signal.SIGKILL)
    assert jobs.finish().verdict() in (f"the launcher of rank {rank} is gone" for rank in (0, 1))


def test_under_torch_multiprocessing(jobs):
    source = """
        def main(rank):
            dist.init_process_group("ringway", rank=rank, world_size=2)
            assert rank
            dist.barrier()
        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
    """
    jobs.write(source, TORCH)
    jobs.add(0, 1)
    done = jobs.finish()
    assert done.codes == [1] and done.said.startswith("ringway: rank 0 raised AssertionError")


def test_a_save_that_fails_after_sigterm_is_not_hidden(jobs):
    source = "signal.signal(signal.SIGTERM, lambda *_: 1 / 0)\nprint('up')\ntime.sleep(600)"
    launcher = jobs.spawn(*RUN, "-n", 2, jobs.write(source, LIGHT))
    jobs.await_output("up", 2)
    os.kill(launcher, signal.SIGTERM)
    done = jobs.finish()
    assert done.stderr.count("Traceback") == 1 and done.stderr.endswith("on SIGTERM\n")

"""However a job ends, it says why in one line and leaves no process behind."""

import re
import signal

import psutil
import pytest
from support.tools import slow

from ringway._launch.job import Job
from ringway._launch.supervisor import run_job

# Ranks that ignore every request to end, each with a daemon that has left its session and parent.
STUBBORN = """
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if os.fork() == 0:
        os.setsid()
        if os.fork():
            os._exit(0)
        print(os.getpid())
    time.sleep(600)
"""


def start_ready(launcher, source, *flags, **options):
    """Start two ranks, and wait for a line from each."""
    process = launcher.start("-n", 2, *flags, launcher.script(source), **options)
    assert all(process.stdout.readline() for _ in range(2))
    return process


@pytest.mark.parametrize(
    ("fault", "status", "cause"),
    [
        ("sys.exit(3)", 3, "exited with code 3"),
        ("os.kill(os.getpid(), 9)", 137, "was killed by SIGKILL, which .* memory ran out"),
        ("os.kill(os.getpid(), 40)", 168, "was killed by signal 40"),
    ],
)
def test_a_failed_rank_ends_the_others(launcher, fault, status, cause):
    done = launcher.run("-n", 3, launcher.script(f"{fault} if rank == 1 else time.sleep(600)"))
    assert done.returncode == status
    assert re.fullmatch(rf"ringway: rank 1 \(\S+, pid \d+\) {cause}\n", done.stderr)
    assert not launcher.survivors()


def test_the_cause_comes_after_the_ranks_last_words(launcher):
    words, cause = launcher.run(launcher.script("sys.exit('no data')")).stderr.splitlines()
    assert words == "[0] no data" and cause.endswith("exited with code 1")


def test_a_program_that_cannot_start_is_named(launcher):
    program = launcher.directory / launcher.script("", "no-shebang")
    program.chmod(0o755)
    done = launcher.run("--no-python", program)
    assert done.returncode == 126
    assert done.stderr.endswith("Exec format error\nringway: rank 0 could not be started\n")


def test_ranks_may_finish_at_different_times(launcher):
    done = launcher.run("-n", 2, "--grace", 0, launcher.script("time.sleep(rank / 2); print('ok')"))
    assert (done.returncode, sorted(done.stdout.splitlines())) == (0, ["[0] ok", "[1] ok"])


def test_a_child_left_by_a_finished_rank_is_ended(launcher):
    done = launcher.run("--no-python", "sh", "-c", "setsid sleep 600 &")
    assert done.returncode == 0
    assert not launcher.survivors()


@pytest.mark.parametrize("number", [slow(signal.SIGINT), slow(signal.SIGTERM), signal.SIGHUP])
def test_a_signal_ends_even_stubborn_ranks(launcher, number):
    process = start_ready(launcher, STUBBORN, "--grace", 0.1, prefix=["env", "--default-signal"])
    process.send_signal(number)
    done = launcher.finish(process)
    assert done.returncode == 128 + number
    assert done.stderr == f"ringway: ended the job on {number.name}\n"
    assert not launcher.survivors()


def test_sigkill_to_the_launcher_leaves_nothing(launcher):
    process = start_ready(launcher, STUBBORN)
    assert len(launcher.survivors()) >= 6
    process.kill()
    launcher.wait_until(lambda: not launcher.survivors())


def test_sigkill_to_the_keeper_takes_the_ranks_and_their_children(launcher):
    process = start_ready(launcher, "os.fork() or print('ready'); time.sleep(600)")
    [keeper] = psutil.Process(process.pid).children()
    keeper.kill()
    done = launcher.finish(process)
    assert done.returncode == 1
    assert "parent process was killed" in done.stderr
    launcher.wait_until(lambda: not launcher.survivors())


ANSWERS = """
    for number in (signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, lambda got, _: os.write(1, b"got %d\\n" % got))
    print("ready")
    while True:
        time.sleep(0.05)
"""


def test_ranks_get_their_grace_until_a_second_ctrl_c(launcher):
    process = start_ready(launcher, ANSWERS, "--grace", 600)
    for number in (signal.SIGUSR1, signal.SIGINT):
        process.send_signal(number)
        answers = sorted(process.stdout.readline() for _ in range(2))
        assert answers == [f"[{rank}] got {number:d}\n" for rank in range(2)]
    process.send_signal(signal.SIGINT)
    assert launcher.finish(process).returncode == 130


def test_a_job_under_nohup_survives_a_hangup(launcher):
    process = start_ready(launcher, ANSWERS, prefix=["nohup"])
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGTERM)
    assert launcher.finish(process).returncode == 128 + signal.SIGTERM


def test_ctrl_z_suspends_the_ranks_and_fg_resumes_them(launcher):
    process = start_ready(launcher, ANSWERS)
    [keeper] = psutil.Process(process.pid).children()
    everyone = [psutil.Process(process.pid), *keeper.children()]

    def stopped():
        return sum(member.status() == psutil.STATUS_STOPPED for member in everyone)

    process.send_signal(signal.SIGTSTP)
    launcher.wait_until(lambda: stopped() == 3)
    process.send_signal(signal.SIGCONT)
    launcher.wait_until(lambda: stopped() == 0)
    assert process.poll() is None


def test_run_job_raises_its_callbacks_error_and_restores_the_process():
    me = psutil.Process()
    before = (set(me.children()), me.num_fds(), signal.getsignal(signal.SIGINT))
    with pytest.raises(ZeroDivisionError):
        run_job(Job(["sh", "-c", "echo; sleep 600"], 2), lambda *line: 1 / 0)
    assert (set(me.children()), me.num_fds(), signal.getsignal(signal.SIGINT)) == before


def test_more_ranks_than_the_soft_limit_on_files_allows(launcher):
    limited = ["sh", "-c", 'ulimit -Sn 64; exec "$@"', "sh"]
    done = launcher.run("-n", 40, "--no-python", "echo", prefix=limited)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 40)

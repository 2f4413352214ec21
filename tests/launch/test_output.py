"""Labels, progress bars, prompts and broken readers."""

import os
import pty
import signal
import subprocess

import pytest


def read_until(fd, ending):
    seen = b""
    while ending not in seen:
        data = os.read(fd, 4096)
        assert data, seen
        seen += data
    return seen


@pytest.fixture
def terminal(launcher):
    """Start a job that has a terminal for its own, and return it with the keyboard's end."""
    ours, theirs = pty.openpty()

    def start(*args):
        own = ["setsid", "--ctty"]
        return launcher.start(*args, prefix=own, stdin=theirs, stdout=theirs, stderr=theirs), ours

    yield start
    os.close(ours)
    os.close(theirs)


def test_lines_stay_whole_and_in_order(launcher):
    script = launcher.script("""
        for index in range(200):
            os.write(1, f"{index} ".encode())
            time.sleep(0.2 * rank if index == 5 else 0)
            print(str(rank) * 5000)
    """)
    lines = launcher.run("-n", 3, script).stdout.splitlines()
    assert len(lines) == 600
    for rank in "012":
        own = [line for line in lines if line.startswith(f"[{rank}]")]
        assert own == [f"[{rank}] {index} {rank * 5000}" for index in range(200)]


def test_bytes_pass_through_on_their_own_stream(launcher):
    script = launcher.script(r"os.write(1, b'\xff\xfe\r\n\nno end'); os.write(2, b'warning\n')")
    done = launcher.run(script, text=False)
    assert done.stdout == b"[0] \xff\xfe\n[0] \n[0] no end\n"
    assert done.stderr == b"[0] warning\n"


def test_labels_line_up(launcher):
    lines = sorted(launcher.run("-n", 11, "--no-python", "echo", "x").stdout.splitlines())
    assert (lines[0], lines[-1]) == ("[ 0] x", "[10] x")


BAR = r"""
    print("\r  0%", end="")
    input()
    for percent in range(1, 101):
        print(f"\r{percent:3}%", end="")
    print()
"""


def test_a_log_gets_a_progress_bar_now_and_then(launcher):
    process = launcher.start(launcher.script(BAR), text=False)
    assert read_until(process.stdout.fileno(), b"\n") == b"[0]   0%\n"
    assert launcher.finish(process, b"\n").stdout == b"[0] 100%\n"


def test_a_terminal_redraws_a_progress_bar_behind_its_label(launcher, terminal):
    process, keyboard = terminal(launcher.script(BAR))
    assert read_until(keyboard, b"%") == b"[0]   0%"
    os.write(keyboard, b"\n")
    assert read_until(keyboard, b"100%\r\n").endswith(b"\r\x1b[K[0] 100%\r\n")
    assert process.wait() == 0


def test_only_rank_0_reads_stdin(launcher):
    done = launcher.run("-n", 2, launcher.script("print(repr(sys.stdin.read()))"), input="hello")
    assert sorted(done.stdout.splitlines()) == ["[0] 'hello'", "[1] ''"]


def test_a_prompt_shows_through_a_pipe(launcher):
    process = launcher.start(launcher.script("print(input('Name? '))"))
    assert read_until(process.stdout.fileno(), b"? ") == b"[0] Name? "
    assert launcher.finish(process, "Ada\n").stdout == "Ada\n"


def test_pdb_and_ctrl_c_work_at_a_terminal(launcher, terminal):
    script = launcher.script("""
        if rank == 0:
            import pdb; pdb.Pdb(nosigint=True).set_trace()
            print("resumed")
        time.sleep(600)
    """)
    process, keyboard = terminal("-n", 2, script)
    read_until(keyboard, b"[0] (Pdb) ")
    os.write(keyboard, b"p 1234 * 2\ncontinue\n")
    assert b"2468" in read_until(keyboard, b"resumed")
    os.write(keyboard, b"\x03")
    read_until(keyboard, b"ringway: ended the job on SIGINT")
    assert process.wait() == 130
    assert not launcher.survivors()


def test_a_reader_that_leaves_ends_the_job(launcher):
    process = launcher.start("-n", 2, "--no-python", "yes")
    process.stdout.readline()
    process.stdout.close()
    assert process.wait() == 128 + signal.SIGPIPE
    assert process.stderr.read() == "ringway: ended the job: its output was closed\n"
    assert not launcher.survivors()


@pytest.mark.parametrize("redirection", [">&-", "<&- >&- 2>&-", ">/dev/full"])
def test_the_job_runs_with_nowhere_to_print(launcher, redirection):
    script = launcher.script("print('x' * 200_000); open('finished', 'w')")
    done = launcher.run(script, prefix=["sh", "-c", f'exec "$@" {redirection}', "sh"])
    assert (done.returncode, done.stderr) == (0, "")
    assert (launcher.directory / "finished").exists()


def test_a_reader_that_stalls_does_not_keep_the_job_alive(launcher):
    script = launcher.script("""
        os.set_blocking(1, False)
        while True:
            try:
                os.write(1, b"line\\n" * 800)
            except BlockingIOError:
                open("stalled", "w")
                time.sleep(0.01)
    """)
    process = launcher.start(script, stderr=subprocess.STDOUT)
    launcher.wait_until((launcher.directory / "stalled").exists)
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    assert not launcher.survivors()

"""The keeper: a small process that is the parent of this host's ranks, and leaves none behind.

A launcher that gets SIGKILL cannot clean up, and process groups miss whatever calls setsid. So
the ranks are children of a second process, in a session of its own, which adopts their orphans.
It holds one end of a socket. When the launcher's end closes, for any reason, the keeper ends all
its descendants and exits. It decides nothing else.

On the socket, the launcher sends one line of JSON that lists the ranks, and then single bytes,
each a signal for all of them. The keeper sends one line of JSON for each rank that exits.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import psutil

from ringway._launch.console import say

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
# Time for stragglers to tidy up: multiprocessing's tracker unlinks shared memory as it ends.
_SWEEP_GRACE = 0.5
_FAREWELL = 0  # In place of a signal: the launcher is about to hang up, and is not being killed.


@dataclass(frozen=True)
class Start:
    """How to start one rank. The keeper takes over the two descriptors."""

    rank: int
    argv: list[str]
    env: dict[str, str]
    stdout: int
    stderr: int
    reports: int  # Shared by all ranks, and the launcher's to close.


@dataclass(frozen=True)
class Exit:
    """A rank has ended. A negative `code` is the signal that killed it."""

    rank: int
    pid: int
    code: int


class Keeper:
    """The launcher's handle on a keeper, which starts the ranks at once. Rank 0 gets stdin."""

    def __init__(self, starts: Sequence[Start]) -> None:
        self._socket, theirs = socket.socketpair()
        outputs = [fd for start in starts for fd in (start.stdout, start.stderr)]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno(), *outputs, starts[0].reports],
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        for fd in outputs:
            os.close(fd)
        self._socket.sendall(json.dumps([asdict(start) for start in starts]).encode() + b"\n")
        self._reports = self._socket.makefile("rb")

    def exits(self) -> Iterator[Exit]:
        """Wait for each rank's exit in turn, until the keeper is gone."""
        with self._reports, contextlib.suppress(ConnectionError):
            for line in self._reports:
                yield Exit(**json.loads(line))

    def send_signal(self, number: int) -> None:
        """Signal each running rank, along with the children in its process group."""
        with contextlib.suppress(ConnectionError):
            self._socket.send(bytes([number]))

    def close(self) -> None:
        """End every process of the job, and wait until they are gone."""
        self.send_signal(_FAREWELL)
        if self._process.wait():  # It was killed itself. What it left is still in its session.
            for pid in psutil.pids():
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    if os.getsid(pid) == self._process.pid:
                        os.kill(pid, signal.SIGKILL)
        self._socket.close()


def die_with(parent: int) -> None:
    """Have the kernel kill this process when `parent`, which started it, dies."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, ctypes.c_ulong(value), 0, 0, 0):
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")


def _spawn(start: Start) -> int:
    """Start a rank in a process group of its own, and return its pid."""
    process = subprocess.Popen(
        start.argv,
        env=start.env,
        stdin=None if start.rank == 0 else subprocess.DEVNULL,
        stdout=start.stdout,
        stderr=start.stderr,
        pass_fds=[start.reports],
        process_group=0,
        preexec_fn=partial(die_with, os.getpid()),
    )
    process.returncode = 0  # `_reap` collects the real one, and Popen must not get there first.
    return process.pid


def _reap() -> Iterator[tuple[int, int]]:
    """The pid and exit code of each child that has ended, adopted ones included."""
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            yield child[0], os.waitstatus_to_exitcode(child[1])


def _keep(launcher: socket.socket) -> bool:
    """Start the ranks, and pass signals down and exits up. True if told to end in good order."""

    def report(ended: Exit) -> None:
        launcher.sendall(json.dumps(asdict(ended)).encode() + b"\n")

    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    # Slurm and systemd signal every process of a job. Acting on that is the launcher's part.
    for name in ("CHLD", "INT", "TERM", "QUIT", "USR1", "USR2"):
        signal.signal(signal.Signals[f"SIG{name}"], lambda *_: None)

    received = bytearray()
    while b"\n" not in received:
        if not (data := launcher.recv(1 << 20)):
            return True
        received += data
    plan, _, signals = bytes(received).partition(b"\n")

    running = {}
    for start in (Start(**fields) for fields in json.loads(plan)):
        try:
            running[_spawn(start)] = start.rank
        except OSError as error:
            os.write(start.stderr, os.fsencode(f"cannot run {start.argv[0]}: {error.strerror}\n"))
            report(Exit(start.rank, 0, 126))
        os.close(start.stdout)
        os.close(start.stderr)

    poller = select.poll()
    poller.register(launcher, select.POLLIN)
    poller.register(woken, select.POLLIN)
    while True:
        for number in signals:
            if number == _FAREWELL:
                return True
            for pid in running:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, number)
        signals = b""
        for fd, _ in poller.poll():
            if fd == woken:
                os.read(woken, 4096)
                for pid, code in _reap():
                    if pid in running:
                        report(Exit(running.pop(pid), pid, code))
            elif not (signals := launcher.recv(4096)):
                return False


def _signal_descendants(*numbers: int) -> bool:
    """Whether any living descendant took the signals."""
    list(_reap())
    found = False
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            for number in numbers:
                process.send_signal(number)
            found = True
    return found


def _sweep() -> None:
    """End every descendant. One that forks meanwhile is adopted, and found by the next pass."""
    deadline = time.monotonic() + _SWEEP_GRACE
    _signal_descendants(signal.SIGTERM, signal.SIGCONT)
    while time.monotonic() < deadline and _signal_descendants():
        time.sleep(0.01)
    while _signal_descendants(signal.SIGKILL):
        time.sleep(0.01)


def _main() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    with socket.socket(fileno=int(sys.argv[1])) as launcher:
        dismissed = False
        try:
            with contextlib.suppress(ConnectionError):
                dismissed = _keep(launcher)
        finally:
            _sweep()
    if not dismissed:
        say("ended the job: its launcher was killed", patience=0)


if __name__ == "__main__":
    _main()

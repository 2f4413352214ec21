"""Real processes that run a test's functions, each as one rank.

A function may be nested and may assert. It gets the rank as its first argument.
"""

import contextlib
import multiprocessing
import multiprocessing.forkserver
import os
import subprocess
import sys
import tempfile
import time
import traceback
from datetime import timedelta
from multiprocessing.connection import Client, Listener, wait
from pathlib import Path
from unittest import mock

import cloudpickle
import psutil

TESTS = Path(__file__).parents[1]
# Set before torch loads, or threads that start later use all cores and round differently.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

# Forking from a process that has imported torch saves seconds a rank.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["torch", "torch._dynamo", "pytest", "cloudpickle"])


class Died:
    """In place of the result of a rank whose process ended."""


class Ranks:
    """With `start`, which gets the command of a worker, the caller starts the processes.

    With `setup`, rank i first runs the source `setup[i]`.
    """

    def __init__(self, size, *, env=None, start=None, setup=None):
        self.size = size
        self.healthy = True
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)
        address = str(self.folder / "socket")
        # These ranks outlive their failures, which the watch would not let them.
        env = {**ONE_THREAD, "GLOO_SOCKET_IFNAME": "lo", "RINGWAY_GUARD": "off", **(env or {})}
        with Listener(address, backlog=size) as listener:
            listener._listener._socket.settimeout(120)
            if start:
                command = [sys.executable, "-m", "support.ranks", address]
                self._started = start(command, {**os.environ, **env, "PYTHONPATH": str(TESTS)})
            else:
                with mock.patch.dict(os.environ, ONE_THREAD):
                    multiprocessing.forkserver.ensure_running()
                self._started = [
                    _forks.Process(target=serve, args=(address, env, rank, source))
                    for rank, source in enumerate(setup or [""] * size)
                ]
                for process in self._started:
                    process.start()
            arrivals = [listener.accept() for _ in range(size)]
        known = sorted(((*pipe.recv(), pipe) for pipe in arrivals), key=lambda row: row[0])
        self.processes = [psutil.Process(pid) for _, pid, _ in known]
        self._pipes = [pipe for _, _, pipe in known]

    def join(self, backend="ringway", timeout=60):
        """Make the default group."""
        self.run(join, self.size, self.folder / "store", backend, timeout)
        return self

    def submit(self, function, *args):
        module = sys.modules[function.__module__]
        if not module.__name__.startswith("support"):
            cloudpickle.register_pickle_by_value(module)
        job = cloudpickle.dumps((function, args))
        for pipe in self._pipes:
            pipe.send_bytes(job)

    def outcomes(self, seconds=120, *, until_error=False):
        """Each rank's result or exception."""
        found, deadline = {}, time.monotonic() + seconds
        while len(found) < self.size:
            waiting = [pipe for pipe in self._pipes if pipe not in found]
            ready = wait(waiting, deadline - time.monotonic())
            self.healthy &= bool(ready)
            assert ready, f"ranks {[self._pipes.index(pipe) for pipe in waiting]} hang"
            for pipe in ready:
                try:
                    found[pipe] = cloudpickle.loads(pipe.recv_bytes())
                except (EOFError, ConnectionError):
                    found[pipe] = Died()
                if until_error and isinstance(found[pipe], BaseException | Died):
                    self.healthy = False
                    assert not isinstance(found[pipe], Died), "a rank died"
                    raise found[pipe]
        return [found[pipe] for pipe in self._pipes]

    def run(self, function, *args, seconds=120):
        """Each rank's result. The first exception is raised here."""
        self.submit(function, *args)
        return self.outcomes(seconds, until_error=True)

    def attempt(self, function, *args):
        self.submit(function, *args)
        return self.outcomes(60)

    def close(self):
        for pipe in self._pipes:
            pipe.close()
        for process in self.processes:
            with contextlib.suppress(psutil.NoSuchProcess):  # A closed pipe ends it too.
                process.kill()
        for process in self._started:
            process.wait() if isinstance(process, subprocess.Popen) else process.join()
        self._folder.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def join(rank, size, path, backend="ringway", timeout=60):
    import torch.distributed as dist

    dist.init_process_group(
        backend, f"file://{path}", timedelta(seconds=timeout), world_size=size, rank=rank
    )


def serve(address, env, rank, setup=""):
    os.environ.update(env)
    exec(setup, {})
    import torch

    torch.set_num_threads(1)
    with Client(address) as pipe:
        pipe.send((rank, os.getpid()))
        while True:
            try:
                job = pipe.recv_bytes()
            except EOFError:
                return
            try:
                function, args = cloudpickle.loads(job)
                outcome = function(rank, *args)
            except BaseException as error:
                error.add_note(f"on rank {rank}:\n{traceback.format_exc()}")
                outcome = error
            pipe.send_bytes(cloudpickle.dumps(outcome))


if __name__ == "__main__":
    serve(sys.argv[1], {}, int(os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"]))

"""Run the `ringway` command as a user would, and see what it leaves behind."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
import uuid

import psutil

# Only bounds a hang. Nothing here asserts a speed.
PATIENCE = 60


class Launcher:
    """Runs `ringway run` in a directory of its own, and finds whatever processes come of it."""

    def __init__(self, directory, mark=None, prefix=(), env=None):
        self.directory = directory
        self._mark = mark or uuid.uuid4().hex
        self._prefix, self._env = prefix, env or {}
        self._started = []

    def script(self, source, name="script.py"):
        prelude = "import os, signal, sys, time\nrank = int(os.environ['RANK'])\n"
        (self.directory / name).write_text(prelude + textwrap.dedent(source))
        return name

    def start(self, *args, env=None, prefix=(), command="run", **options):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.endswith("_NUM_THREADS") and not name.startswith(("RINGWAY_", "PET_"))
        }
        inherited["RINGWAY_KERNEL_CACHE"] = os.environ["RINGWAY_KERNEL_CACHE"]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(
            [*self._prefix, *prefix, sys.executable, "-m", "ringway", command, *map(str, args)],
            env=inherited | {"LAUNCH_TEST": self._mark} | self._env | (env or {}),
            **pipes | {"text": True, "cwd": self.directory} | options,
        )
        self._started.append(process)
        return process

    def finish(self, process, input=None, patience=PATIENCE):
        stdout, stderr = process.communicate(input, timeout=patience)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def run(self, *args, input=None, **options):
        return self.finish(self.start(*args, **options), input)

    def survivors(self):
        """Live processes that inherited this test's mark."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("LAUNCH_TEST") == self._mark:
                    found.append(process)
        return found

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.02)

    def close(self):
        for process in self.survivors():
            with contextlib.suppress(psutil.Error):
                process.kill()
        for process in self._started:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()

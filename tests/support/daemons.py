"""Keep a test's own daemons running, and run `ringway submit` against them."""

import contextlib
import json
import os
import subprocess
import time

from support.launcher import PATIENCE, Launcher
from support.tools import unavailable


def require_root():
    if os.geteuid():
        unavailable("the imitated clusters need root")


@contextlib.contextmanager
def daemon(command, log, env=None):
    with (
        log.open("w") as output,
        subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env=env, cwd=log.parent
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def until(condition, logs=None, pause=0.2):
    """Return the condition's first true value. `logs` is a folder whose *.log may explain."""
    deadline = time.monotonic() + 5 * PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            said = (
                [f"{p.name}: {p.read_text()[-1500:]}" for p in logs.glob("*.log")] if logs else []
            )
            raise AssertionError("\n".join(["the condition never came true", *said]))
        time.sleep(pause)
    return value


class Desk(Launcher):
    """Where the user sits, with a list of jobs of its own."""

    def __init__(self, folder, mark=None, prefix=(), env=None, name="project"):
        (directory := folder / name).mkdir()
        state = {"XDG_STATE_HOME": str(folder / "state"), "RINGWAY_RESULTS": "results"}
        super().__init__(directory, mark, prefix, state | (env or {}))

    def submit(self, *args, **options):
        process = self.start(*args, command="submit", **options)
        stdout, stderr = process.communicate(timeout=5 * PATIENCE)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def ok(self, *args, **options):
        done = self.submit(*args, **options)
        assert done.returncode == 0, (done.stdout, done.stderr)
        return done.stdout

    def status(self, job):
        return json.loads(self.ok("status", job, "--json"))

    def await_state(self, job, state, detail=""):
        def reached():
            now = self.status(job)
            assert now["state"] in (state, "pending", "running"), (now, self.ok("logs", job))
            return now["state"] == state and detail in now["detail"] and now

        return until(reached, pause=2)

    def await_output(self, job, text, count=1):
        until(lambda: self.ok("logs", job).count(text) >= count, pause=2)

    def records(self, folder="results"):
        found = [json.loads(path.read_text()) for path in (self.directory / folder).glob("*.json")]
        return sorted(found, key=lambda record: record["finished"])

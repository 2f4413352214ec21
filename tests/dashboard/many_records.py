"""Time the reading of 10,000 records: `python tests/dashboard/many_records.py RESULTS FOLDER`.

They are made in FOLDER, unless it exists, from the tasks' runs in RESULTS. Each gets a new id and
setting, and enough points of loss for a size drawn evenly from 5 to 50 kB.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import httpx

COUNT = 10_000
RINGWAY = [sys.executable, "-m", "ringway"]


def multiply(source, folder):
    runs = [json.loads(path.read_text()) for path in sorted(source.glob("*.json"))]
    runs, draw = [run for run in runs if run.get("ranks")], random.Random(0)
    folder.mkdir()
    for _ in range(COUNT):
        run = draw.choice(runs) | {
            "id": uuid.UUID(int=draw.getrandbits(128)).hex,
            "task": f"task-{draw.randrange(25)}",
            "workers": draw.choice([1, 2, 4, 8]),
            "bandwidth": draw.choice([None, 10**8, 10**9, 10**10]),
        }
        run["training"]["metrics"] = {}
        points = (draw.randrange(5_000, 50_000) - len(json.dumps(run, indent=2))) // 120
        losses = [{"seconds": n / 7, "step": n, "value": draw.random()} for n in range(points)]
        run["training"]["metrics"] = {"loss": losses}
        (folder / f"{run['id']}.json").write_text(json.dumps(run, indent=2))


def forget(folder):
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def timed(what, action, *arguments, **options):
    start = time.perf_counter()
    outcome = action(*arguments, **options)
    print(f"{time.perf_counter() - start:6.2f} s  {what}", flush=True)
    return outcome


def measure(folder):
    command = [*RINGWAY, "dashboard", f"--results={folder}", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(timeout=60, trust_env=False) as client:
                base, _, token = server.stdout.readline().strip().partition("/?token=")
                client.headers["Authorization"] = f"Bearer {token}"
                client.get(f"{base}/api/benchmarks")  # Until it has started. This reads no record.
                first = timed("/api/records, the first time", client.get, f"{base}/api/records")
                assert len(first.json()["records"]) == COUNT
                for path in ("/api/records", "/records", "/"):
                    timed(path, client.get, base + path).raise_for_status()
        finally:
            server.terminate()
    with tempfile.TemporaryDirectory() as scratch:
        command = [*RINGWAY, "report", f"--results={folder}", f"--output={scratch}/page.html"]
        timed("ringway report", subprocess.run, command, check=True, capture_output=True)
        print(f"{Path(scratch, 'page.html').stat().st_size / 1e6:6.2f} MB  its page")


if __name__ == "__main__":
    source, folder = map(Path, sys.argv[1:])
    if not folder.exists():
        multiply(source, folder)
    print("From the disk:")
    forget(folder)
    measure(folder)
    print("From the page cache:")
    measure(folder)

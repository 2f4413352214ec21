"""Many random faults, a long overload, and many ranks."""

import os
import random
import subprocess
import sys
import time

import pytest
from support.jobs import HEAD, Jobs

pytestmark = pytest.mark.slow

# Training with some of everything. `strike` runs before each call, and once within backward.
TRAINING = """
    import random
    size = dist.get_world_size()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    half = [dist.new_group(range(parity, size, 2)) for parity in (0, 1)][rank % 2]
    stop = torch.zeros(1)
    while not stop:
        loss = model(torch.randn(8, 64)).sum()
        loss.register_hook(lambda _: strike("backward"))
        loss.backward()
        strike("between")
        dist.all_reduce(x.zero_(), group=half)
        strike("between")
        sending = dist.isend(torch.ones(50_000), (rank + 1) % size)
        dist.recv(torch.ones(50_000), (rank - 1) % size)
        sending.wait()
        strike("aligned")
        dist.all_reduce(stop.fill_(finished()))
"""

# What the culprit does, when it may do so, and how the verdict must begin.
FAULTS = {
    "raise": ("raise ValueError", "backward between", "rank {} raised ValueError"),
    "exit": ("sys.exit(0)", "between aligned", "rank {} exited with code 0"),
    "exit hard": ("os._exit(3)", "backward between", "rank {} exited with code 3"),
    "kill": ("later(signal.SIGKILL)", "backward between", "rank {} was killed by SIGKILL"),
    "terminate": ("later(signal.SIGTERM)", "between", "rank {} was killed by SIGTERM"),
    "freeze": ("later(signal.SIGSTOP)", "backward between", "rank {} is frozen"),
    "segfault": ("ctypes.string_at(0)", "backward between", "rank {} was killed by SIGSEGV"),
    "length": ("dist.all_reduce(torch.ones(2))", "aligned", "  rank {}: all_reduce float32[2]"),
    "operation": ("dist.barrier()", "aligned", "  rank {}: barrier"),
    "deadlock": ("dist.recv(x, tag=9)", "aligned", "  rank {} waits for rank"),
}


@pytest.mark.parametrize("seed", range(200))
def test_a_random_fault_gets_the_right_verdict(jobs, seed):
    dice = random.Random(seed)
    action, moments, expected = FAULTS[dice.choice(list(FAULTS))]
    culprit, moment = dice.randrange(size := dice.randint(2, 5)), dice.choice(moments.split())
    prelude = f"""
    import itertools, resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    chances, finished = itertools.count(), bool
    def later(number):
        threading.Timer({dice.random() / 20}, os.kill, [os.getpid(), number]).start()
    def strike(moment):
        if (rank, moment) == ({culprit}, {moment!r}) and next(chances) == {dice.randrange(30)}:
            {action}
    """
    transport = dice.choice(["shm", "tcp"])
    done = jobs.run(size, prelude + TRAINING, RINGWAY_SILENCE="3", RINGWAY_TRANSPORT=transport)
    verdict, expected = done.verdict(), expected.format(culprit)
    assert expected in verdict if expected[0] == " " else verdict.startswith(expected)
    assert all(code for rank, code in enumerate(done.codes) if rank != culprit)


@pytest.mark.timeout(900)
def test_ten_minutes_of_overload_give_no_verdict(jobs):
    prelude = """
    end = time.monotonic() + 600
    def finished():
        return time.monotonic() > end
    def strike(moment):
        if random.random() < 0.002:
            random.choice([time.sleep, ctypes.PyDLL(None).sleep])(random.randint(1, 4))
    """
    hog = [sys.executable, "-c", "while True: pass"]
    cores = len(os.sched_getaffinity(0))
    # In sessions of their own, like the ranks, or the scheduler might count them all as one.
    hogs = [subprocess.Popen(hog, start_new_session=True) for _ in range(8 * cores)]
    try:
        jobs.start(4, prelude + TRAINING)
        deadline = time.monotonic() + 600
        while time.monotonic() < deadline and jobs.code(jobs.pids[0]) is None:
            time.sleep(1)
        assert jobs.finish().is_clean()
    finally:
        for process in hogs:
            process.kill()
            process.wait()


# Counts, in a file, the bytes that a sentry sends and receives.
COUNTER = """
import mmap, os, socket, sys
if "ringway._watch.sentry" in sys.orig_argv and os.environ["RANK"] == "0":
    with open("bytes", "w+b") as file:
        file.truncate(8)
        total = memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")
    def counting(name, size):
        def method(*args):
            result = original(*args)
            total[0] += size(result)
            return result
        original = getattr(socket.socket, name)
        setattr(socket.socket, name, method)
    counting("send", int), counting("sendmsg", int), counting("recv", len)
"""

# No torch and no data: files stand in for the store, and each rank only keeps a ledger.
LIGHT_RANK = """
    import json, pathlib
    from ringway._watch import agent, ledger, start
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    def exchange(topic, note):
        with open(topic, "a") as file:
            file.write(json.dumps([rank, note]) + "\\n")
        while (text := pathlib.Path(topic).read_text()).count("\\n") < size:
            time.sleep(1)
        return [note for _, note in sorted(map(json.loads, text.splitlines()))]
    start.together(rank, exchange, None, probing=False)
    book = agent.current.open_ledger("world", range(size))
    print("up", flush=True)
    while not (rank == size - 1 and os.path.exists("fail")):
        agent.check()
        book.collective(ledger.Act.of("rooted", "broadcast"), ("job.py", 1))
        time.sleep(0.2)
    1 / 0
"""


@pytest.mark.timeout(900)
def test_traffic_grows_linearly_up_to_256_ranks(tmp_path, monkeypatch):
    monkeypatch.setattr("support.jobs.PATIENCE", 400)
    (tmp_path / "sitecustomize.py").write_text(COUNTER)
    rates = {}
    for size in (16, 64, 256):
        (folder := tmp_path / str(size)).mkdir()
        jobs = Jobs(folder, None)
        try:
            script = jobs.write(LIGHT_RANK, HEAD)
            for rank in range(size):
                jobs.spawn(sys.executable, script, PYTHONPATH=tmp_path, **jobs.identity(rank, size))
            jobs.await_output("up", size)

            def counted(folder=folder):
                return int.from_bytes((folder / "bytes").read_bytes(), sys.byteorder)

            time.sleep(2)
            before = counted()
            time.sleep(10)
            rates[size] = (counted() - before) / 10 / size
            (folder / "fail").touch()
            assert jobs.finish().verdict().startswith(f"rank {size - 1} raised ZeroDivisionError")
        finally:
            jobs.close()
    print("bytes a second for each rank, at the hub:", rates)
    assert 0 < rates[256] < 1.25 * rates[16]

"""What holds under both schedulers, each of them real."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest
from support import awkward

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

EXAMPLES = Path(__file__).parents[2] / "examples"
ONE_THREAD = "--env=OMP_NUM_THREADS=1"  # The nodes share this host's cores.
SUM = """
import socket, torch, torch.distributed as dist
from helper import OFFSET
dist.init_process_group(sys.argv[1])
dist.all_reduce(total := torch.tensor([rank + OFFSET]))
print("sum", total.item(), "of", dist.get_world_size(), "on", socket.gethostname())
dist.destroy_process_group()
"""
SLEEP = """
def save(*_):
    print("saved")
    sys.exit(1)
signal.signal(signal.SIGTERM, save)
print("working")
time.sleep(600)
"""


@pytest.mark.parametrize("backend", ["ringway", "gloo"])
def test_ranks_on_two_nodes_make_one_job(user, backend):
    (user.directory / "helper.py").write_text("OFFSET = 10\n")
    output = user.ok(*user.scheduler, "--nodes=2", "-n2", "--wait", user.script(SUM), backend)
    hosts = dict(re.findall(r"^\[(\d)\] sum 46 of 4 on (\S+)$", output, re.M))
    assert sorted(hosts) == ["0", "1", "2", "3"]
    assert hosts["0"] == hosts["1"] != hosts["2"] == hosts["3"]


def test_text_arrives_as_it_was_typed(user):
    script = user.script(awkward.ECHO, "$(HOME) it's 5%j.py")
    flags = ["--nodes=2", "--name=50% $(off)", "-x", f"NOTE={awkward.NOTE}", "-x", "KEPT"]
    job = user.ok(*user.scheduler, *flags, script, *awkward.WORDS, env={"KEPT": "$(x)"}).strip()
    assert user.await_state(job, "succeeded")["status"] == 0
    lines = re.findall(r"^\[\d\] (.*)$", user.ok("logs", job), re.M)
    assert list(map(json.loads, lines)) == [[awkward.WORDS, awkward.NOTE, "$(x)"]] * 2


def test_a_failure_gives_its_status_and_one_verdict(user):
    script = user.script("""
        import torch.distributed as dist
        dist.init_process_group("ringway")
        print("joined")
        dist.barrier()
        if rank == 1:
            sys.exit(7)
        dist.barrier()
    """)
    done = user.submit(*user.scheduler, "--nodes=2", "--wait", script)
    assert done.returncode == 7, done
    assert "failed with status 7" in done.stderr
    for output in (done.stdout, user.ok("logs")):
        assert len(re.findall(r"ringway: rank 1 .* exited with code 7", output)) == 1, output
        assert output.count("joined") == 2


def test_a_job_restarts_within_its_nodes(user):
    script = user.script("""
        print("attempt", attempt := os.environ["TORCHELASTIC_RESTART_COUNT"])
        sys.exit(rank == 1 and attempt == "0")
    """)
    output = user.ok(*user.scheduler, "--nodes=2", "--max-restarts=1", "--wait", script)
    assert output.count("attempt 1") == 2
    assert output.count("restarting the job") == 1


def test_cancelling_lets_ranks_save_and_keeps_their_output(user):
    job = user.ok(*user.scheduler, "--nodes=2", "--grace=10", user.script(SLEEP)).strip()
    user.await_output(job, "working", 2)
    assert user.status(job)["state"] == "running"
    assert "cancel it first" in user.submit("delete", job).stderr

    follower = user.start("logs", "--follow", job, command="submit")
    assert "working" in follower.stdout.readline()
    follower.send_signal(signal.SIGINT)
    assert f"{job} goes on" in user.finish(follower).stderr
    assert user.status(job)["state"] == "running"

    user.ok("cancel", job)
    done = user.submit("logs", "--follow", job)
    assert (done.returncode, done.stdout.count("saved")) == (1, 2), done
    assert user.status(job)["state"] == "cancelled"
    user.ok("delete", job)
    assert user.ok("status") == ""


def test_a_sweep_spans_the_nodes_and_its_records_come_back(user):
    sweep = ["bench", "digits", "--workers=1,2,4", "--backend=ringway", "--epochs=1"]
    job = user.ok(*user.scheduler, "--nodes=4", ONE_THREAD, "--results=my results", *sweep).strip()
    user.await_state(job, "succeeded")
    for _ in range(2):
        user.ok("fetch", job)
    records = user.records("my results")
    assert [record["workers"] for record in records] == [1, 2, 4]
    for record in records:
        assert list(record["hosts"].values()) == [1] * record["workers"]
        assert record["quality"] > 0.3
    assert records[-1]["transport"] == "tcp"
    assert "ringway-record" not in user.ok("logs", job)


def test_a_sweep_on_one_node_runs_as_at_a_desk(user):
    sweep = ["bench", "allreduce", "--sizes=1K", "--budget=0.05", "--backend=ringway,gloo"]
    user.ok(*user.scheduler, "--wait", *sweep)
    records = {record["backend"]: record for record in user.records()}
    assert records.keys() == {"ringway", "gloo"}
    assert (records["ringway"]["transport"], records["ringway"]["timing"]["wrong"]) == ("shm", 0)


def test_a_sweep_file_runs_a_task_of_ones_own(user):
    (user.directory / "mine").mkdir()
    shutil.copy(EXAMPLES / "my_task.py", user.directory / "mine")
    keys = 'task = "my_task.py"\nworkers = [2]\nbackend = "ringway"\nlight = true\n'
    (user.directory / "mine/sweep.toml").write_text(keys)
    user.ok(*user.scheduler, "--nodes=2", ONE_THREAD, "--wait", "mine/sweep.toml")
    (record,) = user.records()
    assert (record["task"], record["status"], len(record["hosts"])) == ("my_task", "reached", 2)


def test_a_trackers_record_comes_back(user):
    script = user.script("""
        import ringway
        with ringway.Tracker("my loop") as tracker:
            print("unfinished", end="")
    """)
    output = user.ok(*user.scheduler, "--results=out", "--wait", script)
    assert [record["task"] for record in user.records("out")] == ["my loop"]
    assert "[0] unfinished\n" in output and "ringway-record" not in output


def test_a_cancelled_sweep_records_the_run_that_it_was_at(user):
    sweep = ["bench", "digits", "--backend=ringway", "--workers=2,1", "--target=1", "--epochs=9999"]
    job = user.ok(*user.scheduler, "--nodes=2", ONE_THREAD, *sweep).strip()
    user.await_output(job, "epoch")
    user.ok("cancel", job)
    user.await_state(job, "cancelled")
    user.ok("delete", job)
    assert [(r["workers"], r["status"]) for r in user.records()] == [(2, "failed")]

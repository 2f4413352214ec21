"""What `ringway run` accepts, and what its ranks are told."""

import json
import subprocess
import sys

import pytest

import ringway
from ringway._core import ports
from ringway._core.cores import usable_cores
from ringway._launch.job import Job
from ringway._launch.supervisor import run_job


def environments(launcher, *flags, **options):
    script = launcher.script("import json; print(json.dumps(dict(os.environ)))")
    done = launcher.run(*flags, script, **options)
    assert done.returncode == 0, done.stderr
    return [json.loads(line.partition("] ")[2]) for line in sorted(done.stdout.splitlines())]


def test_ranks_get_torchruns_variables(launcher):
    first, second = environments(launcher, "-n", 2, env={"RANK": "7"})
    expected = {
        "RANK": "1",
        "LOCAL_RANK": "1",
        "ROLE_RANK": "1",
        "GROUP_RANK": "0",
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "ROLE_WORLD_SIZE": "2",
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": first["MASTER_PORT"],
        "TORCHELASTIC_RUN_ID": first["TORCHELASTIC_RUN_ID"],
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_USE_AGENT_STORE": "False",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
    }
    assert {name: second[name] for name in expected} == expected


def test_cores_are_shared(launcher):
    shares = [env["OMP_NUM_THREADS"] for env in environments(launcher, "-n", 3)]
    assert shares == [str(max(1, usable_cores() // 3))] * 3


def test_the_users_thread_count_is_not_overridden_through_mkl(launcher):
    [env] = environments(launcher, env={"OMP_NUM_THREADS": "5"})
    assert env["OMP_NUM_THREADS"] == "5"
    assert "MKL_NUM_THREADS" not in env


def test_the_store_port_is_within_the_allowed_range(launcher):
    with ports.reserve() as holder:
        port = str(holder.getsockname()[1])
        [env] = environments(launcher, env={"RINGWAY_PORTS": f"{port}-{port}"})
    assert env["MASTER_PORT"] == port


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        ("--standalone --nnodes=1:1 --nproc_per_node=2", {}),
        ("--rdzv-backend c10d --rdzv_endpoint localhost:0 --nproc-per-node 2", {}),
        ("", {"PET_NPROC_PER_NODE": "2"}),
    ],
)
def test_torchruns_one_host_recipes(launcher, flags, env):
    assert [env["RANK"] for env in environments(launcher, *flags.split(), env=env)] == ["0", "1"]


def test_a_rank_for_each_core(launcher):
    done = launcher.run("-n", "cpu", "--no_python", "printenv", "RANK")
    assert len(done.stdout.splitlines()) == usable_cores()


@pytest.mark.parametrize("target", [["script.py"], ["-m", "script"]])
def test_what_follows_the_script_is_the_scripts(launcher, target):
    launcher.script("print(sys.argv[1:])")
    args = ["-n", "5", "--help", "--", "--batch_size=a b", "", "-m"]
    assert launcher.run(*target, *args).stdout == f"[0] {args}\n"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("missing.py", "'missing.py' does not exist"),
        ("--no-python no-such-program", "cannot run 'no-such-program'"),
        ("-m --no-python script.py", "cannot go with --no-python"),
        ("-n 0 script.py", "at least 1 rank"),
        ("-n two script.py", "-n must be a number"),
        ("--grace -1 script.py", "--grace must be"),
        ("--max-restarts -1 script.py", "--max-restarts must be 0 or more"),
        ("--nnodes 2 --master-addr 127.0.0.1:29500 script.py", "--master-addr must have no port"),
        ("--no-python ./script.py", "it needs `chmod +x`"),
        ("--bandwidth 1 gbit script.py", "has no unit"),
        ("--bandwidth 100 script.py", "has no unit"),
        ("--bandwidth 1kbit script.py", "must be from 10 kb/s to 1 Tb/s"),
        ("--bandwidth 1gbit --nnodes 2 script.py", "--nnodes must be 1"),
        ("--standalone --nnodes 2 script.py", "--nnodes must be 1"),
        ("--nnodes 1:4 script.py", "cannot grow or shrink"),
        ("--nnodes 2 --node-rank 2 script.py", "--node-rank must be from 0 to 1"),
        ("--nnodes 2 --master-port 0 script.py", "cannot be 0"),
        ("--master-port 70000 script.py", "from 1 to 65535"),
        ("--rdzv-backend etcd script.py", "must be static or c10d"),
        ("--rdzv-endpoint localhost:http script.py", "must be HOST, HOST:PORT"),
    ],
)
def test_bad_input_gets_one_line(launcher, args, cause):
    launcher.script("print('started')")
    done = launcher.run(*args.split())
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert line.startswith("ringway: ")
    assert cause in line


def test_settings_are_checked_before_any_rank_starts(launcher):
    done = launcher.run("--no-python", "echo", env={"RINGWAY_TRANSPORT": "pigeon"})
    assert (done.returncode, done.stdout) == (2, "")
    assert "RINGWAY_TRANSPORT must be" in done.stderr


def test_a_busy_port_is_reported(launcher):
    with ports.listen("127.0.0.1") as busy:
        done = launcher.run("--master-port", busy.getsockname()[1], "--no-python", "true")
    assert done.returncode == 2
    assert "Address already in use" in done.stderr


def test_run_job_hands_lines_to_its_caller():
    lines = []
    job = Job(["sh", "-c", r"echo $WORD$RANK; printf 'x\377' >&2"], 2, env={"WORD": "r"})
    assert run_job(job, lambda *line: lines.append(line)) == 0
    assert sorted(lines) == [
        (0, "stderr", "x\ufffd"),
        (0, "stdout", "r0"),
        (1, "stderr", "x\ufffd"),
        (1, "stdout", "r1"),
    ]


@pytest.mark.parametrize("args", [["--help"], ["run", "--help"], ["run", "--no-python", "true"]])
def test_the_command_does_not_import_torch(args):
    command = [sys.executable, "-X", "importtime", "-m", "ringway", *args]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert "torch" not in imported


def test_version():
    shown = subprocess.check_output([sys.executable, "-m", "ringway", "--version"], text=True)
    assert shown == f"ringway {ringway.__version__}\n"

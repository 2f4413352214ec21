"""What is Slurm's own, against a real one."""

import contextlib
import re

import pytest
from support import mpi
from support.daemons import Desk, until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

# As scripts for srun are written: they read Slurm's variables themselves.
UNDER_SRUN = """
import os, sys, time
os.environ.update(RANK=os.environ["SLURM_PROCID"], WORLD_SIZE=os.environ["SLURM_NTASKS"])
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(total := torch.ones(1))
print("sum", int(total), flush=True)
dist.barrier()
if dist.get_rank() == 1:
    {fault}
dist.barrier()
dist.destroy_process_group()
"""


def srun(slurm, desk, source, *flags, env=None):
    (desk.directory / "script.py").write_text(source)
    command = ["srun", "--kill-on-bad-exit=0", *flags, "ringway", "guard", "script.py"]
    return slurm.run(*command, cwd=desk.directory, env=env)


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("pass", None),
        ("raise ValueError('bad batch')", r"ringway: rank 1 \(n2, pid \d+\) raised ValueError"),
        ("sys.exit(0)", r"ringway: rank 1 \(n2, pid \d+\) exited with code 0"),
        ("os.kill(os.getpid(), 9)", r"ringway: rank 1 \(n2, pid \d+\) .*SIGKILL"),
    ],
)
def test_the_guard_under_srun(slurm_cluster, login, fault, verdict):
    store = {"MASTER_ADDR": slurm_cluster.address("n1"), "MASTER_PORT": "29500"}
    env = store | {"GLOO_SOCKET_IFNAME": "ring0"}
    done = srun(slurm_cluster, login, UNDER_SRUN.format(fault=fault), "-wn[1-3]", "-n3", env=env)
    assert done.stdout == "sum 3\n" * 3, done.stderr
    assert bool(done.returncode) == bool(verdict), done.stderr
    assert done.stderr.count("ringway: ") == bool(verdict), done.stderr
    assert re.search(verdict or "", done.stderr), done.stderr


def test_the_guard_finds_a_deadlock_of_mpi4py_under_srun(slurm_cluster, login):
    source = "from mpi4py import MPI\nMPI.COMM_WORLD.recv(source=1 - MPI.COMM_WORLD.rank)\n"
    _, env = mpi.launcher("MPICH", 2)
    done = srun(slurm_cluster, login, source, "--mpi=pmi2", "-N1", "-n2", env=env)
    assert done.returncode
    assert len(re.findall("ringway: .*deadlock", done.stderr)) == 1, done.stderr


def test_srun_must_end_the_tasks_that_wait_for_one_that_never_started_mpi(slurm_cluster, login):
    source = "import os\nassert os.environ['SLURM_PROCID'] == '0'\nfrom mpi4py import MPI\n"
    _, env = mpi.launcher("MPICH", 2)
    flags = ["--mpi=pmi2", "-N1", "-n2", "--kill-on-bad-exit"]
    done = srun(slurm_cluster, login, source, *flags, env=env)
    assert done.returncode
    assert re.search(r"ringway: rank 1 .* raised AssertionError", done.stderr), done.stderr


def test_slurm_gets_what_was_asked_for(slurm_cluster, login):
    comment = """it's "50%" \\ $HOME # --nodes=3"""
    flags = ["-N2", "--gpus=2", "--cpus=3", "--memory=1GiB", "--time=90s", "-p", "closed"]
    flags += [f"--sbatch=comment={comment}", login.script("")]
    job = login.ok("slurm", *flags, env={"SBATCH_TIMELIMIT": "9"}).strip()
    number = login.await_state(job, "pending", "PartitionDown")["id"]
    shown = slurm_cluster.run("scontrol", "show", "job", number).stdout
    for part in ("NumNodes=2", "CPUs/Task=3", "MinMemoryNode=1G", "TimeLimit=00:02:00", "gpu:2"):
        assert part in shown
    assert f"Comment={comment} \n" in shown
    login.ok("cancel", number)
    assert login.status(job)["state"] == "cancelled"


def test_each_gpu_gets_a_rank(login):
    script = login.script("print(os.environ['WORLD_SIZE'], os.environ['CUDA_VISIBLE_DEVICES'])")
    assert login.ok("slurm", "--gpus=2", "--wait", script).count("] 2 0,1\n") == 2


def test_a_refusal_is_given_in_sbatchs_words(login):
    done = login.submit("slurm", "--partition=nowhere", login.script(""))
    assert done.returncode == 2
    assert "invalid partition specified: nowhere" in done.stderr
    assert login.ok("status") == ""


def test_two_jobs_share_their_nodes(login):
    script = login.script("""
        open(f"{sys.argv[1]}-{rank}.ready", "w").close()
        while sum(name.endswith(".ready") for name in os.listdir()) < 4:
            time.sleep(0.1)
        print("port", os.environ["MASTER_PORT"])
    """)
    flags = ["slurm", "-N2", "--sbatch=nodelist=n[1-2]", script]
    ports = set()
    for job in [login.ok(*flags, side).strip() for side in "ab"]:
        ports |= set(re.findall(r"port (\d+)", login.ok("logs", "--follow", job)))
    assert len(ports) == 2


def test_a_sweep_resumes_on_other_nodes(login):
    sweep = ["bench", "allreduce", "--workers=1,2", "--sizes=1K", "--backend=ringway"]
    job = login.ok("slurm", "-N2", "--sbatch=nodelist=n[1-2]", *sweep).strip()
    log = login.directory / f"{job}.out"
    until(lambda: log.exists() and "2 workers" in log.read_text())
    login.ok("cancel", job)
    login.await_state(job, "cancelled")
    output = login.ok("slurm", "-N2", "--sbatch=nodelist=n[3-4]", "--wait", *sweep)
    assert "resuming a sweep with 1 of its 2 jobs done" in output
    done = [list(record["hosts"]) for record in login.records() if record["status"] != "failed"]
    assert done == [["n1"], ["n3", "n4"]]


@pytest.mark.parametrize("folder", ["50%j %%", 'back\\slash "%j"'])
def test_the_printed_script_runs_by_itself(slurm_cluster, tmp_path, folder):
    with contextlib.closing(Desk(tmp_path, name=folder)) as desk:
        script = desk.ok("slurm", "--dry-run", desk.script("print(os.getcwd())"))
    slurm_cluster.run("sbatch", "--wait", input=script, cwd="/").check_returncode()
    (log,) = desk.directory.glob("*.out")
    assert log.read_text() == f"[0] {desk.directory}\nringway: the job ended with status 0\n"


def test_a_job_that_slurm_has_forgotten_is_known_by_its_log(slurm_cluster, login):
    script = login.script("print('up'); time.sleep(int(sys.argv[1])); sys.exit(int(sys.argv[2]))")
    ends = [("0", "0"), ("0", "5"), ("600", "0"), ("600", "0")]
    good, bad, cancelled, late = (login.ok("slurm", script, *end).strip() for end in ends)
    for job in (cancelled, late):
        login.await_output(job, "up")
    slurm_cluster.run("scancel", f"--name={cancelled}").check_returncode()
    number = login.status(late)["id"]
    slurm_cluster.run("scontrol", "update", f"job={number}", "EndTime=now+2").check_returncode()
    with slurm_cluster.forgetful():
        until(lambda: not slurm_cluster.run("squeue", "-h", "--states=all").stdout)
    states = [login.status(job) for job in (good, bad, cancelled, late)]
    assert [state["state"] for state in states] == ["succeeded", "failed", "cancelled", "failed"]
    assert (states[1]["status"], states[3]["detail"]) == (5, "its time ran out")

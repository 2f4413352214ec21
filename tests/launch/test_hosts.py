"""Jobs of several launchers. Each meeting imports torch, so few of these run by default."""

import pytest
from support import namespaces

from ringway._core import ports

NAMES = ["RANK", "WORLD_SIZE", "GROUP_RANK", "LOCAL_RANK"]
REPORT = ["--no-python", "sh", "-c", "echo " + " ".join(f"${name}" for name in NAMES)]


@pytest.fixture
def port():
    with ports.reserve() as holder:
        yield holder.getsockname()[1]


def test_hosts_may_bring_different_numbers_of_ranks(launcher, port):
    flags = ["--nnodes", 2, "--master_addr", "127.0.0.1", "--master-port", port]
    second = launcher.start(*flags, "--node_rank", 1, "-n", 1, *REPORT)
    first = launcher.run(*flags, "--node-rank", 0, "-n", 2, *REPORT)
    assert sorted(first.stdout.splitlines()) == ["[0] 0 3 0 0", "[1] 1 3 0 1"], first.stderr
    assert launcher.finish(second).stdout == "[2] 2 3 1 0\n"
    assert not launcher.survivors()


def test_c10d_makes_the_endpoints_owner_host_0_and_gloo_then_runs(launcher):
    script = launcher.script("""
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.tensor(rank + 1))
        print(total.item(), os.environ["TORCHELASTIC_RUN_ID"])
        dist.destroy_process_group()
    """)
    with namespaces.hosts(2) as hosts:
        flags = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-id=trial"]
        flags.append(f"--rdzv-endpoint={hosts[1].address}")
        started = [launcher.start(*flags, script, prefix=h.prefix, env=h.env) for h in hosts]
        done = [launcher.finish(process) for process in started]
    assert [each.stdout for each in done] == ["[1] 3 trial\n", "[0] 3 trial\n"], done


def test_sigkill_during_the_meeting_leaves_nothing(launcher, port):
    process = launcher.start("--nnodes", 2, "--master-port", port, *REPORT)
    launcher.wait_until(lambda: len(launcher.survivors()) == 2)
    process.kill()
    launcher.wait_until(lambda: not launcher.survivors())


@pytest.mark.slow
def test_c10d_numbers_launchers_that_share_a_machine(launcher, port):
    flags = ["--nnodes", 3, "--rdzv-backend", "c10d", "--rdzv-endpoint", f"localhost:{port}"]
    started = [launcher.start(*flags, *REPORT) for _ in range(3)]
    outputs = sorted(launcher.finish(process).stdout for process in started)
    assert outputs == [f"[{rank}] {rank} 3 {rank} 0\n" for rank in range(3)]


@pytest.mark.slow
def test_wrong_hosts_are_refused_and_the_job_waits_for_the_right_one(launcher, port):
    def start(index, hosts=3):
        return launcher.start(
            "--nnodes", hosts, "--node-rank", index, "--master-port", port, *REPORT
        )

    def refusal(process):
        done = launcher.finish(process)
        assert done.returncode == 2
        return done.stderr

    first, twins = start(0), [start(1), start(1)]
    launcher.wait_until(lambda: any(twin.poll() for twin in twins))
    admitted, duplicate = sorted(twins, key=lambda twin: twin.returncode or 0)
    assert "--node-rank 1 is taken" in refusal(duplicate)
    assert "host 0 was started with --nnodes 3" in refusal(start(2, hosts=4))
    assert "give each host its own --node-rank" in refusal(start(0))
    assert first.stderr.readline().startswith("ringway: waiting for host 2 to arrive")

    outputs = [launcher.finish(process).stdout for process in (first, admitted, start(2))]
    assert outputs == [f"[{rank}] {rank} 3 {rank} 0\n" for rank in range(3)]

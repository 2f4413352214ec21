"""Jobs that start through a real sshd, and end well."""

import contextlib
import json
import os
import sys

import pytest
from support.lab import ALL, NAMES, built

TRAIN = """
    import socket, torch, torch.distributed as dist
    dist.init_process_group(sys.argv[1])
    dist.all_reduce(total := torch.full([20_000_000], rank + 1.0))  # More than /dev/shm holds.
    transport = getattr(dist.group.WORLD, "transport", "")
    print(socket.gethostname(), total.unique().tolist(), transport)
    dist.destroy_process_group()
"""


def lines(done):
    assert done.returncode == 0, done.stderr
    return sorted(done.stdout.splitlines())


def test_a_job_needs_only_ssh_and_ringways_ports(desk):
    done = desk.run("--hosts", "alpha:2,beta,gamma", "--copy", desk.script(TRAIN), "ringway")
    hosts = ["alpha", *NAMES]
    assert lines(done) == [f"[{r}] {host}-pc [10.0] shm+tcp" for r, host in enumerate(hosts)]
    assert done.stderr.count("ringway: ") == 1 and "on alpha, beta, gamma" in done.stderr
    assert not desk.survivors()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["ringway", "gloo"])
def test_hosts_that_have_only_ipv6(tmp_path, backend):
    with built(tmp_path, ipv6_only=True) as lab, contextlib.closing(lab.launcher()) as desk:
        for name in NAMES if backend == "gloo" else ():
            lab.firewall(name, "all")
        done = desk.run("--hosts", "beta,gamma", "--copy", desk.script(TRAIN), backend)
    assert [line.split()[1:3] for line in lines(done)] == [
        ["beta-pc", "[3.0]"],
        ["gamma-pc", "[3.0]"],
    ]


@pytest.mark.slow
def test_gloo_runs_although_the_hosts_names_point_to_loopback(lab, desk):
    for name in NAMES:
        lab.firewall(name, "all")
    done = desk.run("--hosts", "alpha,beta", "--copy", desk.script(TRAIN), "gloo")
    assert lines(done) == ["[0] alpha-pc [3.0] ", "[1] beta-pc [3.0] "]
    assert "any port" not in done.stderr


def test_a_host_file_gives_each_its_python_devices_ranks_and_variables(lab, desk):
    (lab.disk("beta") / "my python").write_text(
        f'#!/bin/sh\nexport WRAPPED=yes\nexec {sys.executable} "$@"\n'
    )
    (lab.disk("beta") / "my python").chmod(0o755)
    (desk.directory / "lab.toml").write_text("""
        env = { COLOUR = "red" }
        [[hosts]]
        name = "alpha"
        devices = ["cuda:3", "cuda:1"]
        [[hosts]]
        name = "beta"
        python = "~/my python"
        env = { COLOUR = "blue" }
        [[hosts]]
        name = "localhost"
        ranks = 1
        devices = "cpu"
    """)
    lab.firewall("alpha", "all")
    names = "WORLD_SIZE LOCAL_RANK GROUP_RANK RINGWAY_DEVICE CUDA_VISIBLE_DEVICES COLOUR WRAPPED"
    report = "echo " + " ".join(f"${{{name}:--}}" for name in names.split())
    done = desk.run("--hostfile", "lab.toml", "-n", 2, "--no-python", "sh", "-c", report)
    assert lines(done) == [
        "[0] 5 0 0 cuda:0 3,1 red -",
        "[1] 5 1 0 cuda:1 3,1 red -",
        "[2] 5 0 1 - - blue yes",
        "[3] 5 1 1 - - blue yes",
        "[4] 5 0 2 cpu - red -",
    ]


def test_gloo_is_given_the_interface_of_an_address_that_is_a_name(desk):
    (desk.directory / "hosts").write_text("alpha address=alpha.lan\nbeta address=beta.lan\n")
    done = desk.run("--hosts", "hosts", "--no-python", "sh", "-c", "echo $GLOO_SOCKET_IFNAME")
    assert lines(done) == ["[0] ring0", "[1] ring0"]


def test_arguments_settings_and_input_arrive_as_they_were_typed(lab, desk):
    script = desk.script("""
        import json
        names = ["RINGWAY_GRACE", "RINGWAY_REPLACE", "RINGWAY_ADDRESS", "PASSED", "SET", "KEPT"]
        print(json.dumps([sys.argv[1:], *map(os.getenv, names), len(sys.stdin.read())]))
    """)
    odd = ["a b", "$(touch hacked)", "it's", "", "line\nbreak", "*", os.fsdecode(b"\xff")]
    env = {"RINGWAY_GRACE": "7", "RINGWAY_ADDRESS": "desk", "PASSED": "a;b", "KEPT": "private"}
    flags = ["--hosts", "alpha,beta", "--copy", "--replace", "-x", "PASSED", "--env", "SET=$1"]
    done = desk.run(*flags, script, *odd, env=env, input="x" * 3_000_000)
    assert [json.loads(line[4:]) for line in lines(done)] == [
        [odd, "7", "gloo,nccl", None, "a;b", "$1", None, size] for size in (3_000_000, 0)
    ]


def test_output_is_merged_whole_and_in_each_ranks_order(desk):
    script = desk.script("""
        for number in range(20_000):
            print(number, str(rank) * 100)
        print("last", file=sys.stderr, end="")
    """)
    done = desk.run("--hosts", ALL, "--copy", script)
    for rank in range(3):
        own = [line for line in done.stdout.splitlines() if line.startswith(f"[{rank}]")]
        assert own == [f"[{rank}] {number} {str(rank) * 100}" for number in range(20_000)]
    assert sorted(done.stderr.splitlines()[1:]) == [f"[{rank}] last" for rank in range(3)]


@pytest.mark.slow
def test_each_job_has_a_secret_of_its_own_that_no_command_line_shows(desk):
    script = desk.script("""
        import psutil
        token = os.environ["RINGWAY_TOKEN"]
        commands = [str(each.info) for each in psutil.process_iter(["cmdline"])]
        print(token, any(token in command for command in commands))
    """)
    runs = [lines(desk.run("--hosts", "alpha,beta", "--copy", script)) for _ in range(2)]
    first, second = ({line[4:] for line in run} for run in runs)
    assert len(first) == len(second) == 1 and first != second
    assert first.pop().endswith(" False")


def test_as_cupy_reaches_other_hosts(desk):
    script = desk.script("import cupy; print(cupy.__name__)")
    done = desk.run("--hosts", "alpha,beta", "--copy", "--as-cupy", script)
    assert lines(done) == ["[0] ringway.array", "[1] ringway.array"]

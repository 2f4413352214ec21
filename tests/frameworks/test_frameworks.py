"""Ordinary scripts of other frameworks on two ranks, against the same scripts on Gloo."""

import json
import os
import re
import socket
import subprocess
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest
from frameworks import model
from support.tools import BIN, unavailable

HERE = Path(__file__).parent
SCRIPTS = HERE / "scripts"
RINGWAY_RUN = [BIN / "ringway", "run", "-n", "2"]
TORCHRUN = [BIN / "torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]

# Each case's command line, and the packages that it needs.
CASES = {
    "trainer": ("hf_trainer.py", "accelerate peft transformers"),
    "trainer-lora": ("hf_trainer.py --lora", "accelerate peft transformers"),
    "accelerate": ("accelerate_loop.py", "accelerate"),
    "lightning": ("lightning_trainer.py", "lightning"),
    "fabric": ("fabric_loop.py", "lightning"),
}

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@dataclass
class Run:
    losses: list[float]
    gradient_bytes: int  # Of all steps, as float32.
    backend: str
    sent: int | None  # By rank 1, since rank 0 also hands out the initial weights.
    notes: list[str]


def need(packages):
    for package in packages:
        if not find_spec(package):
            unavailable(f"{package} is not installed; `make test-all` installs it")
    if "transformers" in packages and not model.is_cached():
        unavailable(f"{model.NAME} is not in the cache; `make test-all` fetches it")


def execute(folder, command, **env):
    """On CPUs, and with no traffic to the hub."""
    ours = ("RINGWAY_", "ACCELERATE_")
    env |= {name: text for name, text in os.environ.items() if not name.startswith(ours)}
    env |= {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    env |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    return done


def launch(folder, case, launcher, **env):
    line, packages = CASES[case]
    script, *args = line.split()
    assert "ringway" not in (SCRIPTS / script).read_text().lower()
    need(packages.split())
    done = execute(folder, [*launcher, HERE / "counted.py", SCRIPTS / script, *args], **env)

    (result,) = map(json.loads, re.findall(r'\{"losses".*', done.stdout))
    counts = json.loads((folder / "counts-1.json").read_text())
    assert counts["size"] == 2
    notes = re.findall(r"ringway: (.*)", done.stderr)
    gradient_bytes = 4 * result["trained"] * result["steps"]
    return Run(result["losses"], gradient_bytes, counts["backend"], counts["sent"], notes)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def on_gloo(case, tmp_path_factory):
    """Ringway has no part in this run, so the frameworks must be told to use both ranks."""
    told = {"ACCELERATE_USE_CPU": "true", "PL_TRAINER_DEVICES": "2"}
    folder = tmp_path_factory.mktemp("gloo")
    run = launch(folder, case, TORCHRUN, TORCH_DEVICE_BACKEND_AUTOLOAD="0", **told)
    assert (run.backend, run.sent, run.notes) == ("gloo", None, [])
    assert run.losses[-1] < 0.9 * run.losses[0]
    return run


def test_ringway_carries_the_gradients_and_the_losses_are_gloo_s(case, on_gloo, tmp_path):
    run = launch(tmp_path, case, [*RINGWAY_RUN, "--replace"])
    assert run.backend == "ringway"
    assert run.losses == on_gloo.losses  # Two numbers have one sum, in either order.
    assert run.gradient_bytes <= run.sent < 1.05 * run.gradient_bytes
    about_settings = [note for note in run.notes if "RINGWAY_" in note]
    assert about_settings == ["standing in for gloo, as RINGWAY_REPLACE asks"]


def test_compression_sends_a_quarter_of_the_bytes(case, on_gloo, tmp_path):
    run = launch(tmp_path, case, [*RINGWAY_RUN, "--replace", "--compression", "int8"])
    assert run.gradient_bytes / 4 <= run.sent < run.gradient_bytes / 3.5
    assert run.losses != on_gloo.losses
    assert run.losses == pytest.approx(on_gloo.losses, rel=0.05, abs=0.02)
    about_compression = [note for note in run.notes if "COMPRESSION" in note]
    assert about_compression == ["compressing gradients with int8, as RINGWAY_COMPRESSION asks"]


def test_the_variables_work_under_torchrun(tmp_path):
    run = launch(
        tmp_path, "accelerate", TORCHRUN, RINGWAY_REPLACE="gloo", RINGWAY_COMPRESSION="bf16"
    )
    assert run.gradient_bytes / 2 <= run.sent < run.gradient_bytes / 1.9


@pytest.mark.parametrize(
    ("arguments", "env", "joined"),
    [("backend='nccl'", {}, "MULTI_CPU 2"), ("", {"ACCELERATE_USE_CPU": "false"}, "NO 1")],
)
def test_accelerate_joins_the_ranks_on_cpus_unless_it_is_told_not_to(
    tmp_path, arguments, env, joined
):
    need(["accelerate"])
    source = f"""
        import accelerate
        state = accelerate.PartialState({arguments})
        print(state.distributed_type.value, state.num_processes)
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(source))
    done = execute(tmp_path, [*RINGWAY_RUN, "--replace", "job.py"], **env)
    assert done.stdout.count(joined) == 2


@pytest.mark.parametrize(("script", "ranks"), [("lightning_trainer.py", 1), ("fabric_loop.py", 2)])
def test_lightning_joins_the_hosts(tmp_path, script, ranks):
    need(["lightning"])
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = f"--nnodes 2 --master-addr 127.0.0.1 --master-port {free.getsockname()[1]}"

    def host(number):
        flags = [*meeting.split(), f"--node-rank={number}", f"-n{ranks}", "--replace"]
        return execute(
            tmp_path, [BIN / "ringway", "run", *flags, HERE / "counted.py", SCRIPTS / script]
        )

    with ThreadPoolExecutor(2) as pool:
        first, _ = pool.map(host, range(2))
    counts = json.loads((tmp_path / "counts-1.json").read_text())
    assert counts["size"] == 2 * ranks and counts["sent"] > 10**6
    assert "Lightning gets num_nodes=2" in first.stderr

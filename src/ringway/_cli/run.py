"""`ringway run`: start a script's ranks on this host. It takes torchrun's flags."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ringway._core import methods, settings
from ringway._core.cores import usable_cores
from ringway._core.errors import UsageError
from ringway._core.units import parse_bandwidth, parse_seconds
from ringway._launch.job import Job

CONTEXT = {
    # Whatever follows the script is the script's, even a flag that `run` knows.
    "allow_interspersed_args": False,
    # torchrun takes --node_rank as well as --node-rank.
    "token_normalize_func": lambda flag: flag.replace("_", "-"),
}

_HOSTS = "Several hosts (torchrun's flags)"


def _torchrun(name: str, *short: str, help: str, metavar: str | None = None) -> Any:
    """An option that torchrun has too. Kubeflow sets these through PET_* variables."""
    return typer.Option(
        *short,
        f"--{name}",
        help=help,
        metavar=metavar,
        envvar=f"PET_{name.replace('-', '_').upper()}",
        show_envvar=False,
        rich_help_panel=None if short or name in ("no-python", "max-restarts") else _HOSTS,
    )


def run(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="What each rank runs.")],
    args: Annotated[
        list[str] | None, typer.Argument(metavar="ARGS", help="The script's own arguments.")
    ] = None,
    ranks: Annotated[
        str,
        _torchrun(
            "nproc-per-node",
            "-n",
            metavar="N",
            help="Ranks on this host, or cpu, gpu, xpu or auto.",
        ),
    ] = "1",
    module: Annotated[
        bool, _torchrun("module", "-m", help="SCRIPT is a module, as for python -m.")
    ] = False,
    no_python: Annotated[bool, _torchrun("no-python", help="SCRIPT is any program.")] = False,
    bandwidth: Annotated[
        str | None,
        typer.Option(metavar="RATE", help="Put each rank behind a link this fast, such as 1gbit."),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Stand in for Gloo and NCCL, with no edit.")
    ] = False,
    compression: Annotated[
        str | None,
        typer.Option(metavar="CODEC", help="Compress the gradients of stock DDP, as with int8."),
    ] = None,
    grace: Annotated[
        str | None,
        typer.Option(metavar="SECONDS", help="Time that ranks get to end before they are killed."),
    ] = None,
    max_restarts: Annotated[
        int, _torchrun("max-restarts", metavar="K", help="Restart a failed job up to K times.")
    ] = 0,
    nnodes: Annotated[str, _torchrun("nnodes", metavar="N", help="Number of hosts.")] = "1",
    node_rank: Annotated[
        int, _torchrun("node-rank", metavar="N", help="This host's number, from 0.")
    ] = 0,
    master_addr: Annotated[
        str | None, _torchrun("master-addr", metavar="HOST", help="Host 0's address.")
    ] = None,
    master_port: Annotated[
        int | None, _torchrun("master-port", metavar="PORT", help="The store's port on host 0.")
    ] = None,
    rdzv_backend: Annotated[
        str,
        _torchrun("rdzv-backend", metavar="NAME", help="static, or c10d to need no --node-rank."),
    ] = "static",
    rdzv_endpoint: Annotated[
        str | None, _torchrun("rdzv-endpoint", metavar="HOST:PORT", help="Both of host 0's in one.")
    ] = None,
    rdzv_id: Annotated[
        str | None, _torchrun("rdzv-id", metavar="ID", help="A name that all hosts must give.")
    ] = None,
    standalone: Annotated[
        bool, _torchrun("standalone", help="One host and a free port, which is the default.")
    ] = False,
) -> None:
    """Start ranks of a script, label their output, and end them all when one fails."""
    from ringway._launch.supervisor import run_job

    if settings.transport() == "mpi":
        raise UsageError("with RINGWAY_TRANSPORT=mpi, start the ranks with mpiexec")
    hosts, count = _count_hosts(nnodes), _count_ranks(ranks)
    rate = None if bandwidth is None else parse_bandwidth(bandwidth)
    if rdzv_backend not in ("static", "c10d"):
        raise UsageError(f"--rdzv-backend must be static or c10d, not {rdzv_backend!r}")
    if standalone and hosts > 1:
        raise UsageError(f"--standalone means one host, so --nnodes must be 1, not {nnodes}")
    if standalone or (hosts == 1 and rdzv_backend == "c10d"):
        master_addr = master_port = None
    elif rdzv_endpoint:
        master_addr, port = _split_endpoint(rdzv_endpoint)
        master_port = master_port if port is None else port
    if hosts > 1 and master_port == 0:
        raise UsageError("several hosts need a port that they all know, so it cannot be 0")

    job = Job(
        _program([script, *(args or [])], module=module, no_python=no_python),
        count,
        bandwidth=rate,
        env=_settings(replace, compression),
        grace=None if grace is None else parse_seconds(grace, "--grace", 0),
        max_restarts=max_restarts,
        hosts=hosts,
        host_index=node_rank if rdzv_backend == "static" else None,
        store_address=master_addr.strip("[]") if master_addr else None,
        store_port=master_port or None,
        run_id=rdzv_id,
    )
    raise typer.Exit(run_job(job))


def _settings(replace: bool, compression: str | None) -> dict[str, str]:
    chosen = {}
    if replace:
        chosen["RINGWAY_REPLACE"] = ",".join(sorted(settings.replace() or settings.REPLACEABLE))
    if compression is not None:
        chosen["RINGWAY_COMPRESSION"] = str(methods.compression(compression) or "none")
    return chosen


def _program(command: list[str], *, module: bool, no_python: bool) -> list[str]:
    if module and no_python:
        raise UsageError("-m runs a Python module, so it cannot go with --no-python")
    if no_python:
        return command
    if not module and not Path(command[0]).exists():
        raise UsageError(
            f"the script {command[0]!r} does not exist; "
            "put -m before a module, or --no-python before another program"
        )
    target = ["-m", *command] if module else command
    if python := os.environ.get("PYTHON_EXEC"):  # It may not have Ringway.
        return [python, *target]
    from ringway._guard import script

    return script.command(None, target)


def _count_ranks(text: str) -> int:
    if text.isdecimal():
        return int(text)
    if text not in ("cpu", "gpu", "xpu", "auto"):
        raise UsageError(f"-n must be a number of ranks, or cpu, gpu, xpu or auto, not {text!r}")
    accelerators = 0 if text == "cpu" else _count_accelerators()
    if not accelerators and text in ("gpu", "xpu"):
        raise UsageError(f"-n {text} starts a rank for each accelerator, and PyTorch finds none")
    return accelerators or usable_cores()


def _count_accelerators() -> int:
    """Ask in a child, so that the launcher holds neither torch's memory nor a device."""
    question = "import torch; print(torch.accelerator.device_count())"
    answer = subprocess.check_output([sys.executable, "-P", "-c", question], text=True)
    return int(answer.split()[-1])


def _count_hosts(text: str) -> int:
    match = re.fullmatch(r"([0-9]+)(?::\1)?", text)
    if not match:
        raise UsageError(
            f"--nnodes must be one number, not {text!r}; a job cannot grow or shrink as it runs"
        )
    return int(match[1])


def _split_endpoint(text: str) -> tuple[str, int | None]:
    match = re.fullmatch(r"([\w.-]+|\[[\w:.%]+\])(?::([0-9]+))?", text.strip())
    if not match:
        raise UsageError(f"--rdzv-endpoint must be HOST, HOST:PORT or [IPV6]:PORT, not {text!r}")
    return match[1], int(match[2]) if match[2] else None

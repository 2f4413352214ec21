"""`ringway guard`: run one unmodified rank under the guard."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ringway._cli.run import AsCupy
from ringway._compat.as_cupy import variables
from ringway._core import settings
from ringway._core.errors import UsageError
from ringway._core.units import parse_seconds


def guard(
    script: Annotated[str, typer.Argument(metavar="SCRIPT", help="What this rank runs.")],
    args: Annotated[
        list[str] | None, typer.Argument(metavar="ARGS", help="The script's own arguments.")
    ] = None,
    module: Annotated[
        bool, typer.Option("-m", "--module", help="SCRIPT is a module, as for python -m.")
    ] = False,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="SECONDS", help="End the job if no rank communicates for so long."),
    ] = None,
    report_only: Annotated[
        bool, typer.Option("--report-only", help="Print the verdict, but end no rank.")
    ] = False,
    as_cupy: AsCupy = False,
) -> None:
    """Run one rank of a job on mpi4py, Gloo or NCCL, so that any failure ends the whole job."""
    from ringway._guard.script import command

    settings.validate()
    if not module and not Path(script).exists():
        raise UsageError(
            f"the script {script!r} does not exist; name it without `python`, or put -m before a "
            "module"
        )
    seconds = None if timeout is None else parse_seconds(timeout, "--timeout", 1)
    options = {"timeout": seconds, "report_only": report_only}
    if as_cupy:
        os.environ.update(variables(os.environ))
    os.execv(sys.executable, command(options, [*["-m"] * module, script, *(args or [])]))

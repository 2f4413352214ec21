"""Run a scheduler's own commands."""

import shutil
import subprocess
import textwrap
from collections.abc import Mapping, Sequence

from ringway._core.errors import UsageError

_SECONDS = 120
_SLURM = "run this on a login node of the cluster"


def require(program: str) -> str:
    if path := shutil.which(program):
        return path
    cure = "install it, and give it your cluster" if program == "kubectl" else _SLURM
    raise UsageError(f"`{program}` is not installed here; {cure}")


def ask(
    command: Sequence[str], purpose: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Raise UsageError, with the program's own words, unless it succeeds."""
    program, *args = command
    try:
        done = subprocess.run(
            [require(program), *args], input=stdin, env=env, capture_output=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise UsageError(f"{program} did not {purpose} within {_SECONDS} s") from None
    if done.returncode:
        raise UsageError(f"{program} could not {purpose}:\n{quoted(done.stderr)}")
    return done


def quoted(said: bytes) -> str:
    lines = dict.fromkeys(said.decode(errors="replace").strip().splitlines())
    return textwrap.indent("\n".join(line[:600] for line in list(lines)[-8:]), "  ")

"""Get a note or a verdict to the user: through `ringway run` if that started the rank."""

import contextlib
import functools
import os
import socket
from pathlib import Path

from msgspec.structs import replace

from ringway._core import settings
from ringway._watch.messages import Message, Say, encode, printable

LONGEST = 200_000  # Bytes in one packet to the launcher.
# These launchers join the output of all ranks, though each has a pipe of its own.
_JOINERS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_STEP_ID")


def address_of(fd: int) -> str:
    """How the launcher names its socket to the ranks. A wrapper may have reused the number."""
    return f"{fd}:{os.fstat(fd).st_ino}"


@functools.cache
def launcher() -> socket.socket | None:
    address = os.environ.get(settings.SUPERVISED, "")
    with contextlib.suppress(OSError, ValueError):
        if address_of(fd := int(address.partition(":")[0])) == address:
            return socket.socket(fileno=os.dup(fd))
    return None


def tell_launcher(message: Message) -> bool:
    """Whether there is one to tell."""
    with contextlib.suppress(OSError):
        if link := launcher():
            link.send(encode(message), socket.MSG_NOSIGNAL)
            return True
    return False


def say(said: Say) -> None:
    whole = printable(said.verdict.text if said.verdict else said.text, LONGEST // 4)
    verdict = replace(said.verdict, text=whole) if said.verdict and said.verdict.watched else None
    if not tell_launcher(verdict or Say(whole)):
        with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stderr:
            stderr.write(f"ringway: {said.text}\n".encode())


def audience() -> str:
    """Equal for ranks whose notes reach the same reader."""
    link = launcher()
    if not link and any(name in os.environ for name in _JOINERS):
        return "all"
    with contextlib.suppress(OSError):
        file = os.fstat(link.fileno() if link else 2)
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}:{file.st_dev}:{file.st_ino}"
    return "none"

"""Every RINGWAY_* variable, read and validated. docs/settings.md lists them for users.

`import torch` reaches this module, so it imports little.
"""

import os
import re

from ringway._core.errors import UsageError

TRANSPORTS = ("auto", "shm", "tcp", "mpi")
ALGORITHMS = ("auto", "ring", "doubling", "two-level")
REPLACEABLE = ("gloo", "nccl")

# Set by `ringway run` for its ranks, never by users.
SUPERVISED = "_RINGWAY_SUPERVISED"


def raw(name: str) -> str:
    """The text of RINGWAY_<name>, unchecked. Unset and blank mean the same."""
    return os.environ.get(f"RINGWAY_{name}", "").strip()


def _choice(name: str, choices: tuple[str, ...]) -> str:
    value = raw(name).lower().replace("_", "-") or choices[0]
    if value not in choices:
        raise UsageError(f"RINGWAY_{name} must be one of {', '.join(choices)}, not {raw(name)!r}")
    return value


def transport() -> str:
    """What carries the data."""
    return _choice("TRANSPORT", TRANSPORTS)


def algorithm() -> str:
    """The all-reduce algorithm."""
    return _choice("ALGORITHM", ALGORITHMS)


def replace() -> frozenset[str]:
    """The backends that Ringway stands in for."""
    names = frozenset(raw("REPLACE").lower().replace(",", " ").split())
    if not names <= set(REPLACEABLE):
        raise UsageError(f"RINGWAY_REPLACE must list gloo, nccl or both, not {raw('REPLACE')!r}")
    return names


def ports() -> range | None:
    """The TCP ports that listeners may use, or None for any."""
    text = raw("PORTS")
    if not text:
        return None
    match = re.fullmatch(r"([0-9]{1,5})(?:\s*[-:]\s*([0-9]{1,5}))?", text)
    if match:
        first, last = int(match[1]), int(match[2] or match[1])
        if 1 <= first <= last <= 65535:
            return range(first, last + 1)
    raise UsageError(
        f"RINGWAY_PORTS must be FIRST-LAST with 1 <= FIRST <= LAST <= 65535, not {text!r}"
    )


def address() -> str | None:
    """The name or IP address at which other hosts reach this one, where it cannot be found out."""
    host = raw("ADDRESS").removeprefix("[").removesuffix("]")
    if host and (host.count(":") == 1 or not re.fullmatch(r"[\w.:%-]+", host)):
        raise UsageError(
            "RINGWAY_ADDRESS must be one host name or IP address with no port, "
            f"not {raw('ADDRESS')!r}; RINGWAY_PORTS sets the ports"
        )
    return host or None


def token() -> bytes:
    """A secret that a rank must hold to join. Empty when none is set."""
    return os.fsencode(raw("TOKEN"))


def supervised() -> bool:
    """Whether `ringway run` started this process."""
    return SUPERVISED in os.environ


def validate() -> None:
    """Raise UsageError for the first variable that cannot be read."""
    for read in (transport, algorithm, replace, ports, address):
        read()

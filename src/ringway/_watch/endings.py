"""Say how a process ended."""

import os
import signal
from collections.abc import Iterator

from ringway._watch import messages as m
from ringway._watch import stacks
from ringway._watch.process import Process

_FATAL = {
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Illegal instruction": signal.SIGILL,
    "Floating": signal.SIGFPE,
}


def describe(name: str, code: int) -> tuple[str, int]:
    """In words, and as an exit status. A negative code is a signal."""
    if code >= 0:
        return f"{name} exited with code {code}", code
    known = {number.value: number.name for number in signal.Signals}
    return f"{name} was killed by {known.get(-code, f'signal {-code}')}", 128 - code


def report(
    brief: m.Brief, name: str, process: Process, leaving: m.Leaving | None, last_words: str
) -> Iterator[m.Message]:
    """What a sentry tells the hub when its rank has ended."""
    stack = stacks.of_dump(last_words)
    engraved, complete, _ = os.pread(brief.last_call, 1 << 20, 0).partition(b"\n")
    if complete and not leaving:
        yield m.decode(engraved)

    code = process.code if process.code is not None else _inferred(leaving, last_words)
    if code != 0 and not (leaving and leaving.stays):
        text, status = describe(name, code or -signal.SIGKILL)
        if code is None:
            text += ", it seems: it ended without a word"
        elif leaving and leaving.code == code:
            text = f"{name} {leaving.how}"
        terminated = code == -signal.SIGTERM
        if code in (None, -signal.SIGKILL):
            text += f"\n{process.memory_evidence()}"
        elif stack and not terminated:
            text += f"\n{stack}"
        # Launchers answer one rank's failure with SIGTERM to the others.
        yield m.Failed(m.Verdict(text, [brief.rank], status), terminated, terminated)
    yield m.Exited()
    yield m.State(stack=stack)


def _inferred(leaving: m.Leaving | None, last_words: str) -> int | None:
    """Before Linux 6.15, only a parent can be sure to learn how its child ended."""
    for phrase, number in _FATAL.items():
        if f"Fatal Python error: {phrase}" in last_words:
            return -number
    if last_words:
        return -signal.SIGTERM
    return (leaving.code or 0) if leaving else None

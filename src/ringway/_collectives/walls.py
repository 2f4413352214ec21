"""End a job whose backend needs ports that the hosts' firewalls are known to block."""

import contextlib
import os
import threading
from collections.abc import Iterator

from ringway._core import settings
from ringway._watch import speech
from ringway._watch.messages import Failed, Say, Verdict

CONNECT_SECONDS = 10.0

_alarms: list[threading.Timer] = []


@contextlib.contextmanager
def watching(rank: int, backend: str) -> Iterator[bool]:
    """Around `init_process_group`. Yields whether `all_have_come` is awaited.

    The backend may yet get through, since only one end of each pair calls the other.
    """
    walled = os.environ.get(settings.WALLED)
    if not walled or backend.lower() in ("ringway", "fake"):
        yield False
        return
    reason = (
        f"only RINGWAY_PORTS={settings.raw('PORTS')} is open on {walled}. Add --replace, or open "
        "all TCP ports between the hosts."
    )
    speech.say(Say(f"{backend} listens on any port, and may not get through: {reason}"))
    verdict = Verdict(f"{backend} did not connect within {CONNECT_SECONDS:g} s: {reason}", [rank])
    _alarms[:] = [
        alarm := threading.Timer(CONNECT_SECONDS, speech.tell_launcher, [Failed(verdict)])
    ]
    try:
        yield True
    finally:
        alarm.cancel()
        _alarms.clear()


def all_have_come() -> None:
    """From now on, only the network can hold the backend up."""
    while _alarms:
        _alarms.pop().start()

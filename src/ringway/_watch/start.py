"""Put this rank under a watch: introduce the ranks, and start the sentry and the agent."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from ringway._core import addresses, handshake, ports, settings
from ringway._core.errors import JobError
from ringway._watch import agent, hooks, speech
from ringway._watch.evidence import Evidence
from ringway._watch.messages import MARK, Brief, Card, Stage, Terms

# Posts this rank's note on a topic, and returns the notes of all ranks in order.
Exchange = Callable[[str, Any], list[Any]]

# The sentry is no child of the rank's, and ignores the signals that are meant for a whole job.
_DETACH = 'trap "" HUP INT QUIT TERM USR1 USR2; "$@" &'
_LAUNCHERS = ("TORCHELASTIC_RUN_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


@dataclass
class Wishes:
    """What `ringway.guard()` was given."""

    guarded: bool = False
    timeout: float | None = None
    report_only: bool = False


wishes = Wishes()


def together(rank: int, exchange: Exchange, store_host: str | None, *, probing: bool) -> None:
    """All ranks of a job call this, and it returns once all are watched."""
    with contextlib.ExitStack() as stack:
        card = _own_card(probing)
        listeners = [stack.enter_context(handshake.open_door(card.door))]
        cards = msgspec.convert(exchange("sentry", msgspec.to_builtins(card)), list[Card])
        leader = next(number for number, other in enumerate(cards) if handshake.answers(other.door))
        place: tuple[int, list[str], int] = (leader, [], 0)
        if leader == rank and not all(handshake.answers(other.door) for other in cards):
            reach = addresses.reach(store_host)
            listeners.append(stack.enter_context(ports.listen(reach.listen_on)))
            place = (leader, reach.candidates, listeners[-1].getsockname()[1])
        for other, where in zip(cards, exchange("sentry's place", place), strict=True):
            other.leader, other.addresses, other.port = where
        _launch(rank, dict(enumerate(cards)), listeners, store_host)
    speech.tell_launcher(Stage(rank, "watched"))


def alone(rank: int) -> None:
    """For a rank that has not met the others yet."""
    card = _own_card(probing=False)
    card.leader = rank
    with handshake.open_door(card.door) as listener:
        _launch(rank, {rank: card}, [listener], None)
    speech.tell_launcher(Stage(rank, "watched"))


def _own_card(probing: bool) -> Card:
    report_only = wishes.report_only or settings.guard() == "report"
    terms = Terms(
        settings.grace(),
        settings.silence(),
        settings.patience(),
        wishes.timeout,
        report_only,
        probing,
    )
    host, door, secret = socket.gethostname(), handshake.new_door(), secrets.token_hex(16)
    return Card(host, os.getpid(), speech.audience(), door, secret, terms)


def _launch(
    rank: int, cards: dict[int, Card], listeners: list[socket.socket], store_host: str | None
) -> None:
    agent.leave("joined another job")
    agent.check()
    evidence = Evidence()
    launched = not settings.supervised() and any(name in os.environ for name in _LAUNCHERS)
    files = (evidence.last_words, evidence.last_call, evidence.bell)
    fds = [listener.fileno() for listener in listeners]
    parent = os.getppid() if launched else None
    brief = Brief(rank, cards, parent, evidence.mark, store_host, fds, *files)

    env = {name: value for name, value in os.environ.items() if name != MARK}
    shared = [*fds, *files]
    if link := speech.launcher():
        env[settings.SUPERVISED] = speech.address_of(link.fileno())
        shared.append(link.fileno())
    ours, theirs = socket.socketpair()
    with theirs:
        program = [sys.executable, "-P", "-m", "ringway._watch.sentry", str(theirs.fileno())]
        subprocess.run(
            ["/bin/sh", "-c", _DETACH, "sh", *program],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env=env,
            pass_fds=[theirs.fileno(), *shared],
            start_new_session=True,
            check=True,
        )
    evidence.arm()
    hooks.install()
    made = agent.current = agent.Agent(ours, brief, evidence)
    if made.await_start():
        return
    if made.verdict:
        raise made.error()
    agent.current = None
    evidence.close()
    raise JobError(f"the sentry of {made.name} did not start; RINGWAY_GUARD=off does without one")

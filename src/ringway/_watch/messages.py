"""What agents, sentries, the hub and launchers say to each other, as lines of JSON.

Ranks are numbered as the whole job counts them.
"""

import os
import signal
import socket
from typing import Literal

import msgspec
from msgspec import Struct

ANY = -1  # As a peer or a tag.
TICK = 0.25  # Seconds between two looks at a rank.
# Makes a rank write out its stack without the GIL. With no handler it does nothing.
DUMP_SIGNAL = signal.SIGURG
# In the environment of all that a rank starts. Its value also names a file that its forks hold.
MARK = "_RINGWAY_RANK"

# A collective is "whole" if no rank can finish it before all have called it.
Kind = Literal["whole", "rooted", "send", "recv"]


class Terms(Struct, frozen=True):
    """The settings of a watch. Times are in seconds."""

    grace: float
    silence: float
    patience: float
    timeout: float | None  # For a job in which no rank makes a call.
    report_only: bool
    probing: bool  # Whether the data takes the same routes as the watch.


class Card(Struct):
    """Introduces a rank and its sentry."""

    host: str
    pid: int
    audience: str  # Equal for ranks whose stderr has the same reader.
    door: str
    secret: str
    terms: Terms
    leader: int = 0  # The first rank on its host. Only leaders have a port.
    addresses: list[str] = []
    port: int = 0


class Step(Struct, array_like=True, frozen=True):
    """One call."""

    group: str
    kind: Kind
    number: int  # Among the group's collectives, or among the messages with this peer and tag.
    text: str
    site: str
    peer: int = ANY
    tag: int = ANY
    digest: int = 0  # Of the group's collectives up to this one.


class Wait(Struct):
    """What one thread has been waiting for since the tick before."""

    steps: list[Step]
    any_will_do: bool = False
    main: bool = True


class Mail(Struct):
    """Counts of messages, as rows of peer, tag and count."""

    sent: list[tuple[int, int, int]] = []
    posted: list[tuple[int, int, int]] = []
    received: list[tuple[int, int, int]] = []
    ordered: bool = True  # Whether the nth receive of a kind gets the nth such message.


class Book(Struct, omit_defaults=True):
    """One rank's account of one group. What is left out stands as it was."""

    count: int
    members: list[tuple[int, int]] | None = None  # As ranges.
    marks: dict[int, int] = {}  # The digests at some counts.
    recent: list[Step] | None = None
    mail: Mail | None = None
    closed: bool = False
    comparable: bool = True  # False once a call could not be put into words.


class Leaving(Struct):
    """A rank will make no more calls."""

    how: str
    code: int | None = None
    stays: bool = False  # The process goes on, and no longer belongs to the job.
    final: bool = False  # No Python code is left to run.


class Message(Struct, tag=True, omit_defaults=True):
    pass


class Verdict(Message):
    """Names a job's first failure. The first line of the text can stand alone."""

    text: str
    culprits: list[int]
    status: int = 1
    watched: bool = False  # Sentries will tell the ranks, and end them.
    grace: float | None = None  # If it must be shorter than usual.


class State(Message):
    """A rank's news, sent when there is any and in answer to a Survey."""

    books: dict[str, Book] = {}
    waits: list[Wait] = []
    blocked: bool = False  # No thread could make another call.
    calls: int | None = None
    leaving: Leaving | None = None
    doom: Verdict | None = None  # An exception that counts once others wait for this rank.
    stack: str | None = None  # Only in answer to a Survey, as is the next.
    handling: str = ""  # The traceback of an exception that the main thread is dealing with.


class Failed(Message):
    """A failure of the sender's. A `weak` one may be the echo of another rank's."""

    verdict: Verdict
    weak: bool = False
    with_stacks: bool = False


class Trouble(Message):
    """A group of the ringway backend has failed, for the reason that its engine gives."""

    text: str
    cause: Literal["mismatch", "timeout", "other"]
    suspects: list[int]
    group: str
    number: int = 0  # Of the collective, or 0 for a message.
    tag: int = ANY


class Beat(Message):
    frozen: bool = False  # Upwards: the rank's process is stopped.
    finished: bool = False  # Downwards: the hub's own rank has left.


class Exited(Message):
    """The rank's process is gone."""


class Survey(Message):
    """Asks for a whole State, with so many of the last calls on each group."""

    depth: int


class StacksWanted(Message):
    pass


class Probe(Message):
    """Asks a sentry to call these ranks' sentries. It answers with those that it did not reach."""

    ranks: list[int]


class Say(Message):
    """Asks a sentry to print a note or a verdict. It answers with an empty one."""

    text: str = ""
    verdict: Verdict | None = None


class Amendment(Message):
    terms: Terms


class Go(Message):
    """Lets a rank go on: all sentries are connected, or its farewell has been heard."""


class Over(Message):
    """The watch has ended without a verdict, or with one that spares this rank."""


class End(Message):
    """The grace period is over."""


class Stage(Message):
    """Tells the launcher how far a rank has come."""

    rank: int
    stage: Literal["joining", "joined", "watched", "unwatched"]


class Brief(Message):
    """All that a new sentry needs. The numbers after `store_host` are descriptors."""

    rank: int
    cards: dict[int, Card]
    launcher: int | None  # The pid of a parent whose death ends the job.
    mark: str
    store_host: str | None
    listeners: list[int]
    last_words: int
    last_call: int
    bell: int


_decoder = msgspec.json.Decoder(
    Verdict | State | Failed | Trouble | Beat | Exited | Survey | StacksWanted
    | Probe | Say | Amendment | Go | Over | End | Stage | Brief
)  # fmt: skip


def encode(message: Message) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def decode(line: bytes) -> Message:
    message: Message = _decoder.decode(line)
    return message


def name(rank: int, host: str, pid: int) -> str:
    return f"rank {rank} ({host}, pid {pid})"


def own_name(rank: int) -> str:
    return name(rank, socket.gethostname(), os.getpid())


def printable(text: str, limit: int = 20_000) -> str:
    """Text that JSON can hold, with its middle cut out if it is too long."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}\n[...]\n{text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()

"""What the conductor and its deputies say to each other. Both run the same source."""

from msgspec import Struct

from ringway._core.devices import Spec
from ringway._launch.allies import Idle, Lost, NeverJoined, Stop
from ringway._launch.output import Source


class Message(Struct, tag=True):
    pass


class Beat(Message):
    pass


class Consumed(Message):
    """A paced message has been dealt with, so another may follow."""


# Requests, each with its answer. Any of them may be answered by a Refusal.


class Refusal(Message):
    text: str


class Done(Message):
    pass


class Greet(Message):
    index: int
    env: dict[str, str]


class About(Message):
    executable: str
    torch: str | None


class Entry(Struct, array_like=True):
    """A file of the folder that is copied, or a link to anything but a file."""

    stamp: str  # Changes when the file does.
    mode: int = 0
    mtime_ns: int = 0
    link: bytes | None = None


class Offer(Message):
    copy: str  # The name of the copy.
    entries: dict[bytes, Entry]  # By their paths within it.
    folders: list[bytes]  # A job may count on one that is empty.
    code: dict[bytes, str]  # Digests that the copy must have, whatever has happened to it.


class Wanted(Message):
    root: str
    paths: list[bytes]
    in_use: list[bytes]  # Those of them that will change under a job that is running.


class Piece(Message):
    """Paced, and not answered."""

    path: bytes
    data: bytes
    last: bool


class Sent(Message):
    """All pieces have been."""


class Enter(Message):
    folders: list[str]  # The first that exists becomes the working directory.
    target: list[str]  # What `code.digests` takes.
    create: bool


class Entered(Message):
    folder: str | None
    code: dict[bytes, str]


class Listen(Message):
    alone: bool


class Listening(Message):
    addresses: list[str]
    port: int
    allowed: tuple[int, int]  # The ends of RINGWAY_PORTS.
    any_port: int

    @property
    def allowed_ports(self) -> range:
        return range(self.allowed[0], self.allowed[1] + 1)


class Call(Message):
    hosts: list[Listening]


class Route(Struct):
    address: str | None  # Or else `attempts` says why not.
    attempts: str = ""
    walled: bool = False  # Whether only RINGWAY_PORTS is open.


class Called(Message):
    routes: dict[int, Route]


class Measure(Message):
    host: int
    address: str
    port: int


class Measured(Message):
    round_trip: float
    bandwidth: float  # Bits a second.


class Examine(Message):
    module: str  # Run as a program.
    arguments: list[str]


class Examined(Message):
    stdout: str


class Order(Message):
    """A job, but for what depends on the host."""

    command: list[bytes]
    under_python: bool  # Whether the host's interpreter comes before the command.
    ranks: str
    devices: list[Spec] = []
    grace: float | None = None
    max_restarts: int = 0


class Ready(Message):
    ranks: int
    grace: float  # After a signal.


class Start(Message):
    counts: list[int]  # Of each host's ranks.
    store_address: str
    store_port: int
    run_id: str
    own_addresses: list[str]
    walled: list[str]


class Finished(Message):
    status: int


# While a job runs.


class Lines(Message):
    """Paced."""

    source: Source
    lines: list[bytes]


class Preview(Message):
    """Paced."""

    source: Source
    text: bytes
    redrawn: bool


class Begun(Message):
    attempt: int


class Said(Message):
    text: str


class Input(Message):
    """Paced. Empty at the end."""

    data: bytes


class Signal(Message):
    name: str  # Numbers differ between systems.


Spoken = (
    Beat | Consumed | Refusal | Done | Greet | About | Offer | Wanted | Piece | Sent | Enter
    | Entered | Listen | Listening | Call | Called | Measure | Measured | Examine | Examined
    | Order | Ready | Start | Finished | Lines | Preview | Begun | Said | Input | Signal
    | Stop | NeverJoined | Idle | Lost
)  # fmt: skip

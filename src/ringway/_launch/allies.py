"""Keep the launchers of a job's hosts in touch, so that they end and restart together.

The others call host 0 on the store's port, in the moment between their meeting and the start of the
ranks. Host 0 passes on whatever one of them says.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

import msgspec
from msgspec import Struct

from ringway._core import handshake, settings
from ringway._core.errors import UsageError
from ringway._launch import console, meeting
from ringway._launch.job import Job, Placement
from ringway._watch.messages import Verdict

_CONNECT_SECONDS = 30.0


class News(Struct, tag=True):
    attempt: int


class Stop(News):
    """A launcher is ending its ranks. If `final`, the job is not to be restarted."""

    verdict: Verdict
    final: bool


class NeverJoined(News):
    """A rank has exited with code 0, without having joined a group."""

    name: str


class Idle(News):
    """The ranks of a host have all ended."""

    host: int


class Lost(Struct, tag=True):
    """A launcher is gone, or cannot be reached."""

    host: int
    why: str | None = None


_decoder = msgspec.json.Decoder(Stop | NeverJoined | Idle)


class Allies:
    say = staticmethod(console.say)

    def __init__(self, lines: dict[int, socket.socket], events: "SimpleQueue[Any]") -> None:
        self._lines = lines
        self._events = events
        self._speaking = threading.Lock()
        for host, line in lines.items():
            threading.Thread(target=self._listen, args=(host, line), daemon=True).start()

    def tell(self, news: News, but: int | None = None) -> None:
        with self._speaking:
            for host, line in self._lines.items():
                if host != but:
                    with contextlib.suppress(OSError):
                        line.sendall(msgspec.json.encode(news) + b"\n", socket.MSG_NOSIGNAL)

    def _listen(self, host: int, line: socket.socket) -> None:
        with contextlib.suppress(OSError, msgspec.DecodeError), line.makefile("rb") as said:
            for text in said:
                self.tell(news := _decoder.decode(text), but=host)
                self._events.put(news)
        self._events.put(Lost(host))


@contextlib.contextmanager
def allied(job: Job, placement: Placement, events: "SimpleQueue[Any]") -> Iterator[Allies]:
    """What the others say is put among the events."""
    lines: dict[int, socket.socket] = {}
    if job.hosts > 1:
        key = placement.run_id.encode() + settings.token()
        lines = _call(placement, key) if placement.host_index else _answer(job, placement, key)
    with contextlib.ExitStack() as held:
        for line in lines.values():
            _keep_alive(held.enter_context(line))
            held.callback(_hang_up, line)
        yield Allies(lines, events)


def _hang_up(line: socket.socket) -> None:
    with contextlib.suppress(OSError):
        line.shutdown(socket.SHUT_WR)


def _keep_alive(line: socket.socket) -> None:
    """The kernel answers for a launcher that is suspended, but not for a host that is gone."""
    line.settimeout(None)
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (
        (socket.TCP_KEEPIDLE, 1),
        (socket.TCP_KEEPINTVL, 1),
        (socket.TCP_USER_TIMEOUT, int(1000 * settings.silence())),
    ):
        line.setsockopt(socket.IPPROTO_TCP, option, value)


def _persist(attempt: Callable[[], Any], awaited: str) -> Any:
    deadline = time.monotonic() + _CONNECT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if outcome := attempt():
                return outcome
        time.sleep(0.02)
    raise UsageError(f"the hosts have met, but {awaited}; is RINGWAY_TOKEN the same on all?")


def _answer(job: Job, placement: Placement, key: bytes) -> dict[int, socket.socket]:
    where = (placement.store_address, placement.store_port)
    with contextlib.closing(handshake.Reception(key, lambda: None)) as reception:
        reception.listen(_persist(lambda: meeting.listen(*where), "their port is taken"))
        _persist(lambda: len(reception.links) == job.hosts - 1, "not all have called host 0")
    lines = {host: link.socket for (host, _), link in reception.links.items()}
    for line in lines.values():
        line.send(b"\n")  # The port is free for rank 0.
    return lines


def _call(placement: Placement, key: bytes) -> dict[int, socket.socket]:
    def attempt() -> socket.socket | None:
        with socket.create_connection((placement.store_address, placement.store_port), 5) as line:
            handshake.call(line, key, placement.host_index, 0)
            line.settimeout(_CONNECT_SECONDS)
            return line.dup() if line.recv(1) else None

    return {0: _persist(attempt, "host 0 does not answer")}

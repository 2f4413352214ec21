"""A sentry's connections, and its sense of time."""

import asyncio
import contextlib
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from ringway._core import addresses, dialing, handshake, settings
from ringway._watch.messages import TICK, Brief, Card, Message, decode, encode

# What a caller wants.
JOIN, PROBE = 0, 1
_LONGEST_LINE = 1 << 28


class Line:
    """Sending never waits and never fails. A broken line just has no more to read."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def over(cls, connection: socket.socket) -> "Line":
        return cls(*await asyncio.open_connection(sock=connection, limit=_LONGEST_LINE))

    def send(self, message: Message) -> None:
        if not self._writer.is_closing():
            self._writer.write(encode(message))

    async def __aiter__(self) -> AsyncIterator[Message]:
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while True:
                yield decode(await self._reader.readuntil())

    async def close(self) -> None:
        """Once all that was sent has gone, or after a second."""
        self._writer.close()
        await briefly(self._writer.wait_closed(), 1)


class Clock:
    """Counts only the time in which this process ran, so a suspended job does not age."""

    def __init__(self, interval: float) -> None:
        """It must be read at least that often."""
        self._longest = 2 * max(interval, TICK)
        self._seconds, self._read_at = 0.0, time.monotonic()

    def now(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        self._seconds += min(self._read_at - before, self._longest)
        return self._seconds

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Whether the condition came true in time."""
        deadline, pause = self.now() + seconds, 0.001
        while not condition() and self.now() < deadline:
            await asyncio.sleep(pause := min(1.5 * pause, 0.02))
        return bool(condition())


async def briefly(awaitable: Awaitable[object], seconds: float) -> None:
    """Not `wait_for`, which on Python 3.11 may swallow a cancellation."""
    with contextlib.suppress(OSError):  # TimeoutError is one.
        async with asyncio.timeout(seconds):
            await awaitable


def key(card: Card) -> bytes:
    return card.secret.encode() + settings.token()


def dial(brief: Brief, peer: int, purpose: int, seconds: float) -> socket.socket:
    """Call another sentry: a leader, or one on this host. Raise OSError with each attempt's end."""
    card = brief.cards[peer]

    def greet(connection: socket.socket) -> socket.socket:
        return handshake.call(connection, key(card), brief.rank, purpose).socket

    if card.leader != brief.cards[brief.rank].leader:
        places = addresses.resolved(card.addresses, brief.store_host)
        return dialing.dial(places, card.port, seconds, greet)[1]
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(card.door)
            connection.settimeout(seconds)
            return greet(connection).dup()
        except OSError as error:
            raise OSError(f"\n  its Unix socket: {error.strerror or error}") from None


async def unanswered(brief: Brief, peers: Iterable[int], seconds: float) -> list[int]:
    """Those of the peers' sentries that cannot be reached now."""

    async def fails(peer: int) -> bool:
        try:
            (await asyncio.to_thread(dial, brief, peer, PROBE, seconds)).close()
        except OSError:
            return True
        return False

    asked = list(peers)
    failures = await asyncio.gather(*map(fails, asked))
    return [peer for peer, failed in zip(asked, failures, strict=True) if failed]

"""A deputy's part in finding out which hosts reach which, at what address, and how fast."""

import contextlib
import functools
import os
import socket
import statistics
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from ringway._core import addresses, dialing, firewall, handshake, ports, settings
from ringway._core.errors import UsageError
from ringway._launch.lab import messages as m

_PROBE, _MEASURE = 0, 1  # What a caller wants.
_DIAL_SECONDS = 5.0  # TCP tries three times in it.
_ANY_PORT_SECONDS = 0.5  # Where it is closed, every start takes this much longer.
_PINGS = 21
_RAMP_SECONDS, _STREAM_SECONDS = 0.25, 1.0  # TCP gathers speed in the first part of the stream.
_RATE = struct.Struct("<d")


class Beacon:
    """Answers the other hosts' deputies, on a port within RINGWAY_PORTS and on one outside."""

    def __init__(self, index: int, *, alone: bool) -> None:
        self._index = index
        where = "127.0.0.1" if alone else ""
        listeners = [ports.listen(where), ports.listen(where, 0)]
        port, any_port = (listener.getsockname()[1] for listener in listeners)
        own = [where] if alone else _own_addresses()
        allowed = settings.ports() or firewall.USUAL_PORTS
        self.listening = m.Listening(own, port, (allowed[0], allowed[-1]), any_port)
        self._reception = handshake.Reception(_key(index), self._answer)
        for listener in listeners:
            self._reception.listen(listener)

    def close(self) -> None:
        self._reception.close()

    def call(self, hosts: list[m.Listening]) -> m.Called:
        others = [index for index in range(len(hosts)) if index != self._index]
        with ThreadPoolExecutor(len(hosts)) as pool:
            routes = pool.map(lambda index: self._route(index, hosts[index]), others)
            return m.Called(dict(zip(others, routes, strict=True)))

    def measure(self, request: m.Measure) -> m.Measured:
        try:
            _, line = self._dial(request.host, [request.address], request.port, _MEASURE)
            with line:
                return _time(line)
        except (OSError, struct.error) as error:
            raise UsageError(f"the stream to {request.address} broke off: {error}") from None

    def _route(self, index: int, host: m.Listening) -> m.Route:
        started = time.monotonic()
        try:
            address, line = self._dial(index, host.addresses, host.port, _PROBE)
        except OSError as attempts:
            return m.Route(None, str(attempts))
        with line, contextlib.suppress(OSError):
            if "%" not in address:  # A name tells its host nothing about the interface.
                address = line.getpeername()[0]
        seconds = _ANY_PORT_SECONDS + time.monotonic() - started
        try:
            self._dial(index, [address], host.any_port, _PROBE, seconds)[1].close()
        except OSError:
            return m.Route(address, walled=True)
        return m.Route(address)

    def _dial(
        self, host: int, places: list[str], port: int, purpose: int, seconds: float = _DIAL_SECONDS
    ) -> tuple[str, socket.socket]:
        greet = functools.partial(handshake.call, key=_key(host), rank=self._index, lane=purpose)
        address, link = dialing.dial(places, port, seconds, greet)
        return address, link.socket

    def _answer(self) -> None:
        while self._reception.links:
            (_, purpose), link = self._reception.links.popitem()
            if purpose == _MEASURE:
                threading.Thread(target=_be_timed, args=[link.socket], daemon=True).start()
            else:
                link.close()


def _key(index: int) -> bytes:
    """Each host has its own, since a bridge's address may lead back to the caller."""
    return b"%d " % index + settings.token()


def _own_addresses() -> list[str]:
    """The best first: the one that the user gave, or else the one by which ssh came in."""
    if given := settings.address():
        return [given]
    by_ssh = os.environ.get("SSH_CONNECTION", "").split()[2:3]
    return list(dict.fromkeys([*by_ssh, *addresses.interfaces()])) or ["127.0.0.1"]


def _time(line: socket.socket) -> m.Measured:
    line.settimeout(30)
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    trips = []
    for _ in range(_PINGS):
        started = time.perf_counter()
        line.sendall(b".")
        line.recv(1)
        trips.append(time.perf_counter() - started)
    block, end = bytes(1 << 18), time.monotonic() + _STREAM_SECONDS
    while time.monotonic() < end:
        line.send(block)
    line.shutdown(socket.SHUT_WR)
    return m.Measured(statistics.median(trips), *_RATE.unpack(line.recv(_RATE.size)))


def _be_timed(line: socket.socket) -> None:
    """The receiver counts, since a sender sees only how fast its own buffer fills."""
    with line, contextlib.suppress(OSError):
        line.settimeout(30)
        for _ in range(_PINGS):
            line.sendall(line.recv(1))
        block, started, count = bytearray(1 << 18), time.perf_counter(), 0
        since = started
        while size := line.recv_into(block):
            count += size
            if (now := time.perf_counter()) < started + _RAMP_SECONDS:
                since, count = now, 0
        line.sendall(_RATE.pack(8 * count / (time.perf_counter() - since)))

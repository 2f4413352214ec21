"""The ceiling: plain sockets on which each rank streams to the next, all at once."""

import os
import select
import socket
from contextlib import closing, suppress
from functools import partial
from time import perf_counter

import torch
import torch.distributed as dist

from ringway._bench.buffers import Buffers
from ringway._bench.peers import Call
from ringway._core import ports
from ringway._core.addresses import route
from ringway._core.errors import JobError
from ringway._train.peers import Peers

_FIRST_PROBE, _LARGEST_PROBE = 2**16, 2**25  # Bytes.
_PROBE_SECONDS = 0.15  # Long enough to hide a shaper's burst.


class BareTcp:
    """A Peer whose only collective is sendrecv. All ranks make it together."""

    transport = "tcp"

    def __init__(self) -> None:
        self._workers = dist.get_world_size()
        self._before = (dist.get_rank() - 1) % self._workers
        after = (dist.get_rank() + 1) % self._workers
        with ports.listen(route(os.environ["MASTER_ADDR"])[0]) as listener:
            addresses = [("", 0)] * self._workers
            dist.all_gather_object(addresses, listener.getsockname()[:2])
            self._outgoing = socket.create_connection(addresses[after])
            dist.all_gather_object(addresses, self._outgoing.getsockname()[:2])
            self._incoming = _accept_from(listener, addresses[self._before])
        self._outgoing.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._outgoing.setblocking(False)
        self._incoming.setblocking(False)
        self.barrier: Call = self._pass_token

    def bind(self, buffers: Buffers) -> Call:
        send, receive = (
            tensor.view(torch.uint8).numpy().data for tensor in (buffers.send, buffers.receive)
        )
        return partial(self._exchange, send, receive)

    def close(self) -> None:
        self._outgoing.close()
        self._incoming.close()

    def time(self, size: int) -> float:
        """The seconds in which every rank streams so many bytes."""
        send, receive = memoryview(bytes(size)), memoryview(bytearray(size))
        dist.barrier()
        start = perf_counter()
        self._exchange(send, receive)
        return max(Peers().gather(perf_counter() - start))

    def _pass_token(self) -> None:
        for _ in range(self._workers - 1):
            self._exchange(memoryview(b"."), memoryview(bytearray(1)))

    def _exchange(self, send: memoryview, receive: memoryview) -> None:
        while send or receive:
            readable, writable, _ = select.select(
                [self._incoming] if receive else [], [self._outgoing] if send else [], []
            )
            with suppress(BlockingIOError):
                if writable:
                    send = send[self._outgoing.send(send) :]
                if readable:
                    received = self._incoming.recv_into(receive)
                    if not received:
                        raise JobError(f"rank {self._before} closed its bare TCP connection")
                    receive = receive[received:]


def bandwidth() -> int:
    """Bits a second of payload on the ring's slowest link. All ranks call this together."""
    with closing(BareTcp()) as ring:
        size = _FIRST_PROBE
        while (seconds := ring.time(size)) < _PROBE_SECONDS and size < _LARGEST_PROBE:
            size *= 2
    return round(8 * size / seconds)


def _accept_from(listener: socket.socket, address: tuple[str, int]) -> socket.socket:
    """The connection from one address and port. Strays are dropped."""
    while True:
        connection, origin = listener.accept()
        if origin[:2] == address:
            return connection
        connection.close()

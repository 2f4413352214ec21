"""Build a group's links.

Each rank posts its card, and tries the others' Unix sockets: the ranks it reaches are on its
host. Only if some peer needs TCP does it listen on a port, which it posts too. Then it calls every
rank before it, and waits for those after it. No listener stays open.
"""

import contextlib
import dataclasses
import functools
import resource
import socket
import threading
from dataclasses import dataclass

from ringway import _native
from ringway._collectives.mesh import cards
from ringway._collectives.mesh.board import Board
from ringway._collectives.mesh.cards import Card
from ringway._core import addresses, dialing, firewall, handshake, ports, settings
from ringway._core.errors import JobError
from ringway._core.handshake import Link, Reception

# A rank's links to the others on its host share this many slots of shared memory, 8 MiB in all.
# A page costs memory only once it is used.
SLOTS = 256
FEWEST_SLOTS, MOST_SLOTS = 4, 64
CONNECT_SECONDS = 10.0
LANES = (0, 1)  # One for collectives, and one for messages between two ranks.


@dataclass
class Mesh:
    rank: int
    cards: list[Card]
    hosts: list[list[int]]
    links: dict[int, list[Link]]  # For each peer, one a lane.
    transport: str


@dataclass
class _Whereabouts:
    first_neighbour: int  # The lowest rank on the same host.
    candidates: list[str]
    port: int


def build(board: Board) -> Mesh:
    """Every rank of the group calls this."""
    _allow_files(4 * len(board.numbers))
    builder = _Builder(board)
    try:
        return builder.build()
    except BaseException as error:
        own = f"{builder.card.name(board.numbers[board.rank])} could not join the group: {error!r}"
        board.give_up(str(error) if isinstance(error, JobError) else own)
        for link in builder.links.values():
            link.close()
        raise


class _Builder:
    def __init__(self, board: Board) -> None:
        self.card = Card.own()
        self._board = board
        self._rank = board.rank
        self._store_host = board.store_host
        self._tcp_only = settings.transport() == "tcp"
        self._news = threading.Event()
        self._reception = Reception(self.card.key(), self._news.set)
        self._cards: list[Card] = []
        self._where: list[_Whereabouts] = []
        self._proven: dict[int, str] = {}  # For each host, the address that led there.
        self.links = self._reception.links

    def build(self) -> Mesh:
        with contextlib.closing(self._reception):
            self._introduce()
            hosts = self._locate()
            for peer in range(self._rank):
                for lane in LANES:
                    self.links[peer, lane] = self._call(peer, lane)
            self._await_callers()
        for link in self.links.values():
            if link.memory is None:
                _tune(link.socket)
        peers = [peer for peer in range(len(self._cards)) if peer != self._rank]
        links = {peer: [self.links[peer, lane] for lane in LANES] for peer in peers}
        shared = not self._tcp_only and any(len(host) > 1 for host in hosts)
        networked = bool(peers) and (self._tcp_only or len(hosts) > 1)
        transport = "+".join(["shm"] * shared + ["tcp"] * networked) or "none"
        return Mesh(self._rank, self._cards, hosts, links, transport)

    def _introduce(self) -> None:
        self._reception.listen(handshake.open_door(self.card.door))
        notes = self._board.exchange("card", dataclasses.asdict(self.card))
        self._cards = [Card(**note) for note in notes]
        cards.compare(self._cards, self._board.numbers)

    def _locate(self) -> list[list[int]]:
        nearby = [rank for rank, card in enumerate(self._cards) if handshake.answers(card.door)]
        alone = len(nearby) == len(self._cards)
        own = _Whereabouts(nearby[0], [], 0)
        slots = max(FEWEST_SLOTS, min(SLOTS // max(1, len(nearby) - 1), MOST_SLOTS))
        self._reception.memory_size = _native.shm_file_size(slots)
        if not alone and settings.transport() == "shm":
            far = min(set(range(len(self._cards))) - set(nearby))
            raise JobError(
                f"RINGWAY_TRANSPORT=shm, but {self._name(self._rank)} cannot share memory with "
                f"{self._name(far)}; with RINGWAY_TRANSPORT=auto they would use TCP"
            )
        if len(self._cards) > 1 and (self._tcp_only or not alone):
            reach = addresses.LOOPBACK if alone else addresses.reach(self._store_host)
            listener = ports.listen(reach.listen_on)
            self._reception.listen(listener)
            own.candidates, own.port = reach.candidates, listener.getsockname()[1]

        notes = self._board.exchange("whereabouts", dataclasses.asdict(own))
        self._where = [_Whereabouts(**note) for note in notes]
        hosts: dict[int, list[int]] = {}
        for rank, where in enumerate(self._where):
            hosts.setdefault(where.first_neighbour, []).append(rank)
        return list(hosts.values())

    def _call(self, peer: int, lane: int) -> Link:
        card, where = self._cards[peer], self._where[peer]
        host = where.first_neighbour
        if host == self._where[self._rank].first_neighbour and not self._tcp_only:
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(card.door)
            return handshake.call(connection, card.key(), self._rank, lane)

        candidates = addresses.resolved(where.candidates, self._store_host)
        candidates.sort(key=lambda address: address != self._proven.get(host))
        greet = functools.partial(handshake.call, key=card.key(), rank=self._rank, lane=lane)
        try:
            self._proven[host], link = dialing.dial(candidates, where.port, CONNECT_SECONDS, greet)
        except OSError as attempts:
            self._board.check([])  # The peer may have closed its port because the job has failed.
            raise JobError(
                f"{self._name(self._rank)} cannot reach {self._name(peer)}{attempts}\n"
                + firewall.advice(card.host, where.port)
            ) from None
        return link

    def _await_callers(self) -> None:
        later = range(self._rank + 1, len(self._cards))
        while missing := [peer for peer in later if (peer, LANES[-1]) not in self.links]:
            if self._reception.error:
                raise self._reception.error
            if not self._news.wait(0.1):
                self._board.check(missing)
            self._news.clear()

    def _name(self, rank: int) -> str:
        return self._cards[rank].name(self._board.numbers[rank])


def _tune(connection: socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # BBR paces by its last estimate of the link, which bursts of gradients keep too low. The
    # administrator decides whether a user may choose CUBIC.
    with contextlib.suppress(OSError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")


def _allow_files(count: int) -> None:
    """Make room for a large group's sockets: the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 8 * count > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, soft + 8 * count), hard))

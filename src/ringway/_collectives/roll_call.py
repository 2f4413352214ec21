"""Before the default group is made: refuse ranks that do not belong, and name those that are late.

PyTorch's own rendezvous counts connections, and waits for the right number in silence.
"""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import psutil
import torch.distributed as dist

from ringway._collectives import walls
from ringway._collectives.mesh.board import Board, attempt
from ringway._core import firewall, settings
from ringway._core.errors import JobError, UsageError
from ringway._core.units import format_ranks
from ringway._watch import agent, hooks, speech
from ringway._watch.messages import Say, Stage, name, own_name

NOTE_SECONDS = 10.0

_rounds = itertools.count()
_rendezvous = sys.modules["torch.distributed.rendezvous"]


@dataclasses.dataclass
class _Claim:
    host: str
    pid: int
    space: str  # Where that pid means something.
    born: float

    @classmethod
    def own(cls) -> "_Claim":
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        space = f"{boot}:{Path('/proc/self/ns/pid').readlink()}"
        return cls(socket.gethostname(), os.getpid(), space, psutil.Process().create_time())

    def lives(self) -> bool | None:
        """None if it cannot be seen from here."""
        own = self.own()
        if (self.host, self.space) != (own.host, own.space):
            return None
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.born) < 2 and process.status() != "zombie"
        return False


@contextlib.contextmanager
def joining(given: dict[str, Any], *, taking_roll: bool) -> Iterator[None]:
    """Around `init_process_group`, with the arguments that it was given."""
    own = os.environ.get("RANK", "")
    whole = given.get("world_size", -1) == -1 or str(given["world_size"]) == os.getenv("WORLD_SIZE")
    with contextlib.ExitStack() as stack:
        if whole and own.isdecimal():
            speech.tell_launcher(Stage(int(own), "joining"))
            stack.callback(speech.tell_launcher, Stage(int(own), "joined"))
            backend = str(given.get("backend") or "the default backend")
            taking_roll |= stack.enter_context(walls.watching(int(own), backend))
        if taking_roll and settings.guard() != "off" and not dist.is_initialized():
            hooks.mourners.clear()
            stack.enter_context(_swapped(dist.distributed_c10d, "rendezvous", _calling_the_roll))
            stack.enter_context(_swapped(_rendezvous, "_create_c10d_store", _opening_the_store))
            if given.get("store") is not None and given.get("backend") != "fake":
                timeout = given.get("timeout") or dist.constants.default_pg_timeout
                _call(given["store"], given.get("rank", -1), given.get("world_size", -1), timeout)
        yield


@contextlib.contextmanager
def _swapped(module: Any, function: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    original = getattr(module, function)
    setattr(module, function, functools.partial(wrapper, original))
    try:
        yield
    finally:
        setattr(module, function, original)


def _calling_the_roll(original: Callable[..., Any], *args: Any, timeout: timedelta) -> Any:
    store, rank, size = next(original(*args, timeout=timeout))
    _call(store, rank, size, timeout)
    yield store, rank, size


def _opening_the_store(
    original: Callable[..., dist.Store],
    host: str,
    port: int,
    rank: int,
    size: int,
    timeout: timedelta,
    use_libuv: bool = True,
) -> dist.Store:
    _check_range(rank, size)
    if _rendezvous._torchelastic_use_agent_store() or not 0 <= port < 1 << 16:
        return original(host, port, rank, size, timeout, use_libuv)
    if rank > 0:
        _await_store(host, port, timeout.total_seconds())
    try:
        return dist.TCPStore(
            host, port, size, rank == 0, timeout, False, multi_tenant=True, use_libuv=use_libuv
        )
    except dist.DistNetworkError as error:
        if "EADDRINUSE" not in str(error) and "already in use" not in str(error):
            raise
        raise JobError(
            f"{own_name(0)} is refused: port {port} is taken, by another rank 0 or another job"
        ) from None


def _await_store(host: str, port: int, seconds: float) -> None:
    started, noted = time.monotonic(), False
    while True:
        try:
            return socket.create_connection((host, port), 1).close()
        except OSError as error:
            state = f"nothing answers at {host}:{port} ({error.strerror or error})"
            if host not in ("127.0.0.1", "localhost", "::1"):
                blocked = f"If rank 0 has started, {socket.gethostname()} cannot reach it."
                state += f"\n{blocked} {firewall.advice(host, port)}"
        agent.check()
        if (waited := time.monotonic() - started) > seconds:
            raise JobError(f"rank 0 did not join the group within {seconds:g} s: {state}")
        if waited > NOTE_SECONDS and not noted:
            noted = True
            speech.say(Say(f"still waiting for rank 0 to join: {state}"))
        time.sleep(0.05)


def _check_range(rank: int, size: int) -> None:
    if not 0 <= rank < size:
        raise UsageError(
            f"{own_name(rank)} is refused: a job of {size} has {format_ranks(range(size))}"
            if size > 0
            else f"a job needs a world size of at least 1, not {size}"
        )


def _call(store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
    """Return once all ranks are here."""
    _check_range(rank, size)
    terms = f"{attempt()}/roll/{next(_rounds)}"
    try:
        if not _rendezvous._torchelastic_use_agent_store():  # Then torchrun hands out the ranks.
            _claim(store, terms, rank, size)
        _Roll(store, terms, rank, size, timeout.total_seconds()).take()
    except dist.DistNetworkError:
        raise JobError("rank 0, which holds the store, went away before all had joined") from None
    walls.all_have_come()


class _Roll:
    def __init__(self, store: dist.Store, terms: str, rank: int, size: int, seconds: float) -> None:
        self._store = store
        self._terms = terms
        self._size = size
        self._board = Board(store, rank, range(size), seconds)
        self._noted = False
        self._complete_at = 0.0

    def take(self) -> None:
        """Twice, since a rank that came early may have died while it waited for the others."""
        self._board.exchange("roll", "", self._while_late)
        self._complete_at = self._board.waited
        self._board.exchange("still here", "", self._while_silent)

    def _while_late(self, missing: Iterable[int]) -> None:
        store, waited = self._store, self._board.waited
        if store.check([farewell := f"{attempt()}/farewell"]):
            store.add(f"{farewell}/read", 1)
            raise JobError(store.get(farewell).decode())
        if not self._noted and waited > NOTE_SECONDS and (late := list(missing)):
            self._noted = True
            if store.add(f"{self._terms}/noted", 1) == 1:
                speech.say(Say(f"still waiting for {format_ranks(late)} of {self._size} to join"))

    def _while_silent(self, missing: Iterable[int]) -> None:
        waited = self._board.waited - self._complete_at
        for rank in missing if waited > 0.5 else ():
            key = f"{self._terms}/rank/{rank}"
            holder = (
                _Claim(**json.loads(self._store.get(key))[2]) if self._store.check([key]) else None
            )
            if waited > settings.silence() or (holder and holder.lives() is False):
                who = name(rank, holder.host, holder.pid) if holder else f"rank {rank}"
                raise JobError(f"{who} came to join, but has since died or stopped answering")


def _claim(store: dist.Store, terms: str, rank: int, size: int) -> None:
    """A store may outlive a job, so a claim counts only while its process may be alive."""
    own = _Claim.own()
    for subject in (f"rank/{rank}", "size"):
        note = json.dumps([rank, size, dataclasses.asdict(own)])
        their_rank, their_size, fields = json.loads(
            store.compare_set(f"{terms}/{subject}", "", note)
        )
        holder = _Claim(**fields)
        if holder == own or (subject == "size" and their_size == size):
            continue
        if (lives := holder.lives()) or (lives is None and isinstance(store, dist.TCPStore)):
            who = name(their_rank, holder.host, holder.pid)
            reason = f"its world size is {size}, and that of {who} is {their_size}"
            reason = reason if subject == "size" else f"it is a duplicate of {who}"
            if subject == "size":
                store.set(f"{terms}/rank/{rank}", "")
            raise JobError(f"{own_name(rank)} is refused: {reason}")
        store.set(f"{terms}/{subject}", note)

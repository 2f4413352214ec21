"""Let the launchers of a job's hosts meet, to learn how many ranks each one brings.

They meet in a torch.distributed store, at the address where rank 0 opens the job's own store a
moment later, so a firewall needs one port for both. The store needs torch and the launcher stays
free of it, so each launcher sends a short-lived child: this file, run as a program. The child
answers in lines of JSON, each a note, an error or the placement.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any

from ringway._core import firewall, ports, settings
from ringway._core.errors import UsageError
from ringway._launch.console import say
from ringway._launch.job import Job, Placement
from ringway._launch.keeper import die_with

_TIMEOUT = 900.0
_NOTE_AFTER = 8.0


@dataclass(frozen=True)
class _Guest:
    """What one host brings to the meeting."""

    address: str
    port: int
    hosts: int
    host_index: int | None
    ranks: int
    run_id: str | None
    max_restarts: int


def meet(job: Job) -> Placement:
    """Wait for all of the job's hosts. Each must call this, and they then agree on the ranks."""
    allowed = settings.ports()
    torchruns_port = 29400 if job.host_index is None else 29500
    port = job.store_port or (allowed[0] if allowed else torchruns_port)
    address = job.store_address or "127.0.0.1"
    guest = _Guest(
        address, port, job.hosts, job.host_index, job.ranks, job.run_id, job.max_restarts
    )
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(os.getpid()), json.dumps(asdict(guest))],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as child:
        assert child.stdout is not None
        last_words = "no message"
        try:
            for line in child.stdout:
                match json.loads(line) if line.startswith('{"') else {}:
                    case {"note": note}:
                        say(note)
                    case {"error": error}:
                        raise UsageError(error)
                    case {"placement": fields}:
                        return Placement(**fields)
                    case _:
                        last_words = line.strip() or last_words
        finally:
            child.kill()
    raise UsageError(f"the hosts could not meet at {address}:{port}: {last_words}")


def _answer(**fields: object) -> None:
    print("\n" + json.dumps(fields), flush=True)


class Wait:
    """Paces a polling loop, and tells the user what is awaited: once early, and on giving up."""

    def __init__(self, note: Callable[[str], None] = lambda text: _answer(note=text)) -> None:
        self._note = note
        self._start = time.monotonic()
        self._noted = False

    def pause(self, awaited: str) -> None:
        waited = time.monotonic() - self._start
        if waited > _TIMEOUT:
            raise UsageError(f"gave up after {_TIMEOUT:.0f} s of waiting for {awaited}")
        if waited > _NOTE_AFTER and not self._noted:
            self._noted = True
            self._note(f"waiting for {awaited}")
        time.sleep(0.1)


def _is_ours(address: str) -> bool:
    if address == settings.address():  # Behind NAT, no interface has it.
        return True
    with contextlib.suppress(OSError):
        for family, _, _, _, where in socket.getaddrinfo(address, 0, type=socket.SOCK_STREAM):
            with contextlib.suppress(OSError), socket.socket(family) as probe:
                probe.bind(where)
                return True
    return False


def listen(address: str, port: int | None = None) -> socket.socket:
    """Listen everywhere unless loopback was asked for: a host's own name often points there."""
    address = "127.0.0.1" if address == "localhost" else address
    with contextlib.suppress(ValueError):
        if ports.is_loopback(address):
            return ports.listen(address, port)
    return ports.listen("", port)


def _arrive(guest: _Guest) -> socket.socket | None:
    """Return the listener if this is host 0. Otherwise wait until host 0 listens."""
    wait, where = Wait(), f"{guest.address}:{guest.port}"
    while True:
        if guest.host_index == 0 or (guest.host_index is None and _is_ours(guest.address)):
            try:
                return listen(guest.address, guest.port)
            except OSError as error:  # With no index given, a launcher beside us was first.
                if guest.host_index == 0:
                    raise UsageError(
                        f"cannot listen at {where}: {os.strerror(error.errno or 0)}; give each "
                        "host its own --node-rank, and each job its own --master-port"
                    ) from None
        try:
            socket.create_connection((guest.address, guest.port), timeout=2).close()
        except OSError as error:
            wait.pause(
                f"host 0 at {where} ({error.strerror or error})\n"
                f"If it has started, {socket.gethostname()} cannot reach it. "
                + firewall.advice(guest.address, guest.port)
            )
        else:
            return None


def _join(store: Any, guest: _Guest) -> int:
    """Check that this is the job that we came for, and claim an index in it."""
    wait = Wait()
    while not store.check(["terms"]):
        wait.pause(f"host 0; the store at {guest.address}:{guest.port} seems to be another job's")
    if (terms := store.get("terms").decode()) != _terms(guest):
        raise UsageError(f"host 0 was started with {terms}, and this host with {_terms(guest)}")
    index: int = store.add("arrivals", 1) if guest.host_index is None else guest.host_index
    if index >= guest.hosts:
        raise UsageError(f"the job already has its {guest.hosts} hosts")
    if store.add(f"claims/{index}", 1) > 1:
        raise UsageError(
            f"--node-rank {index} is taken; give each host its own, or start host 0 afresh"
        )
    return index


def _terms(guest: _Guest) -> str:
    backend = "c10d" if guest.host_index is None else "static"
    run_id = f" --rdzv-id {guest.run_id}" if guest.run_id else ""
    restarts = f" --max-restarts {guest.max_restarts}" if guest.max_restarts else ""
    return f"--nnodes {guest.hosts} --rdzv-backend {backend}{run_id}{restarts}"


def _attend(guest: _Guest, dist: Any) -> Placement:
    listener = _arrive(guest)
    store = dist.TCPStore(
        guest.address if listener is None else _own_end(listener),
        guest.port,
        is_master=listener is not None,
        master_listen_fd=listener and listener.detach(),
        wait_for_workers=False,
        timeout=timedelta(seconds=_TIMEOUT),
    )
    if listener:
        store.multi_set(["terms", "run_id"], [_terms(guest), uuid.uuid4().hex])
    index = 0 if listener else _join(store, guest)
    store.set(f"ranks/{index}", str(guest.ranks))

    wait, everyone = Wait(), range(guest.hosts)
    while not store.check(keys := [f"ranks/{host}" for host in everyone]):
        missing = [str(host) for host in everyone if not store.check([keys[host]])]
        if missing:
            wait.pause(f"host {', '.join(missing)} to arrive at {guest.address}:{guest.port}")
    counts = [int(count) for count in store.multi_get(keys)]
    run_id = store.get("run_id").decode()

    # Host 0 leaves once all have read. The others stay until it has, or their ranks could take
    # this store for the job's.
    store.set(f"read/{index}", "")
    if listener:
        store.wait([f"read/{host}" for host in everyone])
    else:
        with contextlib.suppress(dist.DistError):
            store.wait(["never"])
    return Placement(guest.address, guest.port, sum(counts), index, sum(counts[:index]), run_id)


def _own_end(listener: socket.socket) -> str:
    """The loopback address at which a listener answers."""
    address: str = listener.getsockname()[0]
    return address if ports.is_loopback(address) else "127.0.0.1"


def _main() -> None:
    die_with(int(sys.argv[1]))
    guest = _Guest(**json.loads(sys.argv[2]))
    dist = import_module("torch.distributed")  # In this child only, never in the launcher.
    try:
        _answer(placement=asdict(_attend(guest, dist)))
    except UsageError as error:
        _answer(error=str(error))
    except dist.DistError as error:
        reason = str(error).partition("\n")[0]
        _answer(error=f"lost host 0 at {guest.address}:{guest.port} before all had met: {reason}")


if __name__ == "__main__":
    _main()

"""Open the store for `env://` ourselves, under `ringway run` or when MPI starts the job.

PyTorch's store listens on all addresses. But a process has only one server a port, so if we open
it first, on a socket of our choice, PyTorch's own code joins ours.
"""

import contextlib
import os
import socket
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch.distributed as dist

from ringway._core import ports, settings

_LOOPBACK = {"127.0.0.1": "127.0.0.1", "localhost": "127.0.0.1", "::1": "::1"}

# PyTorch shares a server only while a store holds it. Ours stays for later groups.
_servers: dict[int, dist.Store] = {}


def install() -> None:
    handlers = sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers
    original: Callable[..., Iterator[Any]] = handlers["env"]

    def handler(url: str, **options: Any) -> Iterator[Any]:
        if settings.transport() == "mpi" and "MASTER_ADDR" not in os.environ:
            from_mpi()
        elif settings.supervised() and os.environ.get("RANK") == "0":
            _serve_on_loopback()
        return original(url, **options)

    handlers["env"] = handler


def from_mpi() -> None:
    """All ranks that `mpiexec` started call this, and can then join through `env://`."""
    from ringway._collectives import mpi_start

    if listener := mpi_start.fill_environment():
        _serve(listener)


def _serve_on_loopback() -> None:
    address, port = (
        _LOOPBACK.get(os.environ.get("MASTER_ADDR", "")),
        os.environ.get("MASTER_PORT", ""),
    )
    if address and port.isdecimal() and int(port) not in _servers:
        with contextlib.suppress(OSError):  # If the port is taken, PyTorch says so.
            _serve(ports.listen(address, int(port)))


def _serve(listener: socket.socket) -> None:
    port = listener.getsockname()[1]
    _servers[port] = dist.TCPStore(
        os.environ["MASTER_ADDR"],
        port,
        is_master=True,
        wait_for_workers=False,
        multi_tenant=True,
        master_listen_fd=listener.detach(),
    )

"""Take TCP ports, always within RINGWAY_PORTS."""

import errno
import ipaddress
import socket
from collections.abc import Callable
from random import SystemRandom

from ringway._core import settings
from ringway._core.errors import UsageError


def is_loopback(address: str) -> bool:
    """Whether a numeric address can be reached from this host only."""
    return ipaddress.ip_address(address).is_loopback


def listen(address: str, port: int | None = None) -> socket.socket:
    """Listen on a numeric address, or on all for "". Without `port`, take any that is allowed."""
    everywhere = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if everywhere or ":" in address else socket.AF_INET

    def attempt(number: int) -> socket.socket:
        return socket.create_server(
            (address, number), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=everywhere
        )

    return _on_free_port(attempt) if port is None else attempt(port)


def reserve() -> socket.socket:
    """Hold a port for another process to listen on. The kernel gives it to no one else unasked."""

    def attempt(number: int) -> socket.socket:
        holder = socket.socket()
        try:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", number))
        except OSError:
            holder.close()
            raise
        return holder

    return _on_free_port(attempt)


def _on_free_port(attempt: Callable[[int], socket.socket]) -> socket.socket:
    allowed = settings.ports()
    if allowed is None:
        return attempt(0)
    # In random order, so that ranks and jobs that start together seldom want the same port.
    for number in SystemRandom().sample(allowed, len(allowed)):
        try:
            return attempt(number)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
    raise UsageError(
        f"no port in RINGWAY_PORTS={allowed[0]}-{allowed[-1]} is free on {socket.gethostname()}; "
        "allow one for each rank on a host, and two more"
    )

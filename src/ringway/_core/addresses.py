"""Find the address at which other hosts reach this one.

What the host's name resolves to is no guide: it is often loopback, or a container bridge.
"""

import ipaddress
import os
import socket
from typing import NamedTuple

import psutil

from ringway._core import ports, settings

# In place of an address: reach this rank as you reach the store.
AS_THE_STORE = "@store"


class Reach(NamedTuple):
    listen_on: str  # Empty for all addresses.
    candidates: list[str]


LOOPBACK = Reach("127.0.0.1", ["127.0.0.1"])


def reach(store_host: str | None) -> Reach:
    """For a rank that has peers on other hosts."""
    if advertised := settings.address():
        return Reach("", [advertised])
    if proven := os.environ.get(settings.PROVEN):
        return Reach("", proven.split())
    if store_host is None:
        return Reach("", interfaces())
    local, target = route(store_host)
    if ports.is_loopback(local) or local == target:
        return Reach("", [AS_THE_STORE, *interfaces()])
    return Reach(local, [local])


def route(host: str) -> tuple[str, str]:
    """The addresses at both ends of a connection to the host: ours, and its own."""
    failure: OSError | None = None
    for family, kind, _, _, target in socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM):
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(target)  # Picks a route and sends nothing.
                return probe.getsockname()[0], str(target[0])
        except OSError as error:  # A name may have addresses of a family that this host lacks.
            failure = error
    assert failure is not None
    raise failure


def interface_of(address: str) -> str | None:
    """The name of this host's interface that has the address."""
    found = psutil.net_if_addrs().items()
    return next((name for name, all_its in found if address in (e.address for e in all_its)), None)


def interfaces() -> list[str]:
    """This host's addresses that mean something to others, IPv4 first."""
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    found = [
        ipaddress.ip_address(entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in up and entry.family in (socket.AF_INET, socket.AF_INET6)
    ]
    usable = [a for a in found if not a.is_loopback and not (a.version == 6 and a.is_link_local)]
    return [str(address) for address in sorted(usable, key=lambda address: address.version)]


def resolved(candidates: list[str], store_host: str | None) -> list[str]:
    """Another rank's candidates, as this rank must dial them."""
    named = (store_host if address == AS_THE_STORE else address for address in candidates)
    return list(dict.fromkeys(filter(None, named)))

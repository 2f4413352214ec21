import socket

import pytest

from ringway._core import ports
from ringway._core.errors import UsageError


@pytest.fixture
def only_port(monkeypatch):
    """Narrow RINGWAY_PORTS to one free port."""
    with ports.reserve() as holder:
        port = holder.getsockname()[1]
        monkeypatch.setenv("RINGWAY_PORTS", f"{port}-{port}")
        yield port


def test_a_listener_stays_in_the_range(only_port):
    with ports.listen("127.0.0.1") as listener:
        assert listener.getsockname() == ("127.0.0.1", only_port)


def test_a_full_range_is_reported(only_port):
    with ports.listen("127.0.0.1"):
        for take in (ports.reserve, lambda: ports.listen("127.0.0.1")):
            with pytest.raises(UsageError, match=f"no port in RINGWAY_PORTS={only_port}-"):
                take()


def test_a_reserved_port_takes_no_calls_until_its_user_listens():
    with ports.reserve() as holder:
        address = holder.getsockname()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        with ports.listen(*address), socket.create_connection(address) as client:
            assert client.getpeername() == address


def test_loopback_is_recognised():
    addresses = ["127.0.1.1", "::1", "192.0.2.1"]
    assert [ports.is_loopback(address) for address in addresses] == [True, True, False]

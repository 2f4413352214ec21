import contextlib
import socket
import threading

import pytest

from ringway._core import dialing


@pytest.fixture
def port():
    """127.0.0.1 answers "right" and .2 "wrong", .3 lets no call through, and .4 refuses."""
    with contextlib.ExitStack() as held:
        right = held.enter_context(socket.create_server(("127.0.0.1", 0)))
        number = right.getsockname()[1]
        wrong = held.enter_context(socket.create_server(("127.0.0.2", number)))
        held.enter_context(socket.create_server(("127.0.0.3", number), backlog=0))
        held.enter_context(socket.create_connection(("127.0.0.3", number)))  # Fills its queue.

        def answer(listener, word):
            with contextlib.suppress(OSError), listener.accept()[0] as caller:
                caller.send(word)

        for listener, word in ((right, b"right"), (wrong, b"wrong")):
            threading.Thread(target=answer, args=(listener, word), daemon=True).start()
            held.callback(listener.shutdown, socket.SHUT_RD)
        yield number


def greet(connection):
    with connection:
        if (word := connection.recv(5)) != b"right":
            raise ConnectionError("a stranger")
        return word


def test_a_silent_address_does_not_hold_up_the_right_one(port):
    addresses = [f"127.0.0.{last}" for last in (3, 2, 4, 1)]
    assert dialing.dial(addresses, port, 3600, greet) == ("127.0.0.1", b"right")


def test_each_address_is_given_with_its_end(port):
    with pytest.raises(OSError) as raised:
        dialing.dial(["127.0.0.3", "127.0.0.2", "127.0.0.4"], port, 1.5, greet)
    assert str(raised.value).splitlines()[1:] == [
        f"  127.0.0.3 port {port}: timed out",
        f"  127.0.0.2 port {port}: a stranger",
        f"  127.0.0.4 port {port}: Connection refused",
    ]

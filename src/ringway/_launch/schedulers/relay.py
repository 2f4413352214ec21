"""Stands in for ssh: joins its stdin and stdout to a deputy behind a node's door.

python -P -m ringway._launch.schedulers.relay DOORS [ssh's options] -- NODE COMMAND
"""

import contextlib
import json
import os
import secrets
import signal
import socket
import sys
import threading

from ringway._core import handshake

KEY = "_RINGWAY_DOOR_KEY"


def _main() -> None:
    # Slurm signals every process. The conductor must still reach the ranks, to end them.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    name = sys.argv[-2]
    try:
        line = socket.create_connection(tuple(json.loads(sys.argv[1])[name]), 10)
        handshake.call(line, bytes.fromhex(os.environ[KEY]), secrets.randbits(32), 0)
    except OSError as error:
        sys.exit(f"{name} has left the job, or cannot be reached: {error.strerror or error}")
    line.settimeout(None)
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=_hear, args=[line], daemon=True).start()
    with contextlib.suppress(OSError):
        while data := os.read(0, 1 << 16):
            line.sendall(data)
        line.shutdown(socket.SHUT_WR)
    threading.Event().wait(0.5)  # For the deputy to hang up in turn.
    os._exit(0)


def _hear(line: socket.socket) -> None:
    with contextlib.suppress(OSError), open(1, "wb") as stdout:
        while data := line.recv(1 << 16):
            stdout.write(data)
            stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    _main()

"""A guarded rank that ends before `init_process_group` leaves word in the store.

With no launcher, nothing else would tell the ranks that wait for it there.
"""

import contextlib
import os
import socket
import sys
import time
from datetime import timedelta

from ringway._watch import agent
from ringway._watch.messages import Verdict

# How long it waits for rank 0 to open the store or, as rank 0, for the others to read.
SECONDS = 10.0


def post(verdict: Verdict | None) -> None:
    """With no verdict, the rank has exited in good order, and perhaps was never meant to join."""
    watcher, address = agent.current, (os.environ["MASTER_ADDR"], os.getenv("MASTER_PORT", ""))
    size = os.environ.get("WORLD_SIZE", "")
    if not (watcher and address[1].isdecimal() and size.isdecimal() and int(size) > 1):
        return
    if not verdict and "torch" not in sys.modules:
        return
    text = verdict.text.partition("\n")[0] if verdict else f"{watcher.name} exited"
    deadline = time.monotonic() + (SECONDS if verdict else 1)
    while watcher.rank and not _answers(address[0], int(address[1])):
        if time.monotonic() > deadline:
            return
        time.sleep(0.05)

    import torch.distributed as dist

    from ringway._collectives.mesh.board import attempt

    with contextlib.suppress(dist.DistError):
        patience = timedelta(seconds=1)
        store = dist.TCPStore(address[0], int(address[1]), None, not watcher.rank, patience, False)
        key = f"{attempt()}/farewell"
        store.compare_set(key, "", f"{text}, before it joined the job")
        store.add(f"{key}/read", 1)
        while not watcher.rank and store.add(f"{key}/read", 0) < int(size):
            if time.monotonic() > deadline:
                return
            time.sleep(0.05)


def _answers(host: str, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((host, port), 1):
        return True
    return False

"""Put all ranks' spans on one timeline, in Chrome's trace format."""

import contextlib
import json
import socket
from collections.abc import Iterator
from pathlib import Path
from time import monotonic
from typing import Any

import torch
import torch.distributed as dist

from ringway._core.errors import UsageError
from ringway._train.parallel.replica import Replica
from ringway._train.parallel.timeline import Span
from ringway._train.peers import Peers

_TRACKS = ("loop", "network")
_MEETINGS = 16


@contextlib.contextmanager
def taken(replica: Replica, path: Path) -> Iterator[None]:
    """All ranks enter and leave this together, and the first writes the file."""
    timeline, wire = replica.timeline, replica.wire
    if timeline.spans is not None:
        raise UsageError("A trace of this model is being taken already.")
    peers = Peers(wire.drain()) if wire else Peers(alone=True)
    with peers.together():
        if peers.rank == 0:
            path.open("a").close()  # Fail now, and not after the steps.
    began = _meet(peers)
    timeline.rest()
    timeline.count_transfers()
    spans = timeline.spans = list[Span]()
    try:
        yield
        replica.finish()
        if wire:
            wire.drain()
        timeline.rest()
        timeline.count_transfers()
    finally:
        timeline.spans = None
    ended = _meet(peers)

    # Two hosts' clocks differ in pace too, so time is counted as a share of the first rank's.
    pace = peers.gather(ended - began)[0] / (ended - began) * 1e6
    rank = dist.get_rank() if wire else 0
    events = [
        _name("process", f"rank {rank} on {socket.gethostname()}", rank, 0),
        *(_name("thread", track, rank, tid) for tid, track in enumerate(_TRACKS)),
        *(
            {
                "ph": "X",
                "name": span.label,
                "pid": rank,
                "tid": _TRACKS.index(span.track),
                "ts": round((span.start - began) * pace, 3),
                "dur": round((span.stop - span.start) * pace, 3),
            }
            for span in spans
        ),
    ]
    everyone = [event for theirs in peers.gather(events) for event in theirs]
    with peers.together():
        if peers.rank == 0:
            path.write_text(json.dumps({"traceEvents": everyone, "displayTimeUnit": "ms"}))


def _name(of: str, name: str, pid: int, tid: int) -> dict[str, Any]:
    return {"ph": "M", "name": f"{of}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def _meet(peers: Peers) -> float:
    """One moment, by this rank's clock: the middle of the shortest of several all-reduces."""
    if peers.size == 1:
        return monotonic()
    token, times = torch.zeros(1, device=peers.device), []
    for _ in range(_MEETINGS):
        start = monotonic()
        dist.all_reduce(token, group=peers.group)
        token.item()
        times.append((start, monotonic()))
    lengths = zip(*peers.gather([stop - start for start, stop in times]), strict=True)
    _, shortest = min((max(each), i) for i, each in enumerate(lengths))
    return sum(times[shortest]) / 2

"""Have rank 0 say, as it exits, if RINGWAY_REPLACE or RINGWAY_COMPRESSION found nothing to do."""

import atexit
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from ringway._collectives import notes, patching
from ringway._core import settings

# A rank's children inherit its variables, and may import torch. This one names the rank itself.
_RANK_PID = "_RINGWAY_RANK_PID"

_joined = False
_speaker: str | None = None  # Rank 0's pid, if this process is rank 0 or was forked from it.


def install() -> None:
    global _speaker
    if os.environ.get("RANK") == os.environ.get("LOCAL_RANK") == "0":
        _speaker = os.environ.setdefault(_RANK_PID, str(os.getpid()))
    patching.wrap("init_process_group", _noticing)
    atexit.register(_report)


def _noticing(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        global _joined, _speaker
        made = original(*args, **kwargs)
        _joined, _speaker = True, str(os.getpid()) if dist.get_rank() == 0 else None
        return made

    return init_process_group


def _report() -> None:
    if _speaker != str(os.getpid()) or hasattr(sys, "last_value"):  # A failure is the real news.
        return
    idle = []
    alone = not _joined and os.environ.get("WORLD_SIZE", "1") != "1"
    if alone and settings.raw("REPLACE"):
        idle.append("RINGWAY_REPLACE")
    if settings.raw("COMPRESSION").lower() not in ("", "none") and not notes.mentioned("codec"):
        idle.append("RINGWAY_COMPRESSION")
    if idle:
        reason = "exchanged no gradients through DistributedDataParallel or parallelize"
        if alone:
            reason = "made no process group, so it worked without the other ranks"
        print(f"ringway: {' and '.join(idle)} had no effect: rank 0 {reason}", file=sys.stderr)

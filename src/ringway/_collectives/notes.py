"""What rank 0 says, once, about a setting that changes an unedited script."""

import os
import sys

import torch.distributed as dist

_said: set[tuple[str, str]] = set()


def say(topic: str, text: str) -> None:
    """Any rank may call this, any number of times."""
    if (topic, text) in _said:
        return
    _said.add((topic, text))
    rank = str(dist.get_rank()) if dist.is_initialized() else os.environ.get("RANK", "0")
    if rank == "0":
        print(f"ringway: {text}", file=sys.stderr)


def mentioned(topic: str) -> bool:
    return any(said == topic for said, _ in _said)

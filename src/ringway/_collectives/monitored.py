"""`monitored_barrier` refuses any backend that is not named gloo. Let it through to ours."""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from ringway._collectives import patching


def install() -> None:
    patching.wrap("monitored_barrier", _admitting_ours)


def _admitting_ours(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def monitored_barrier(
        group: Any = None, timeout: Any = None, wait_all_ranks: bool = False
    ) -> Any:
        chosen: Any = dist.group.WORLD if group is None else group
        if not type(chosen).__module__.startswith("ringway."):
            return original(group, timeout, wait_all_ranks)
        return chosen.monitored_barrier(
            timedelta(seconds=timeout) if isinstance(timeout, float) else timeout
        )

    return monitored_barrier

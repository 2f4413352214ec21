"""RINGWAY_REPLACE: give the backend to code that asks for another, or for none."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from ringway._collectives import notes, patching
from ringway._core import settings


def install() -> None:
    patching.wrap("init_process_group", functools.partial(_replacing, when_unnamed=True))
    # A new group with no backend takes that of the default group.
    patching.wrap("new_group", functools.partial(_replacing, when_unnamed=False))


def _replacing(original: Callable[..., Any], *, when_unnamed: bool) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        replaced = settings.replace()
        bound = inspect.signature(original).bind(*args, **kwargs)
        asked = str(bound.arguments.get("backend") or dist.Backend.UNDEFINED).lower()
        named = {pair.rpartition(":")[2].strip() for pair in asked.split(",")}  # "cpu:gloo,..."
        unnamed = asked == dist.Backend.UNDEFINED
        if not (replaced and when_unnamed if unnamed else named & replaced):
            return original(*args, **kwargs)
        bound.arguments["backend"] = "ringway"
        made = original(*bound.args, **bound.kwargs)
        if not notes.mentioned("replace"):
            what = "the default backend" if unnamed else asked
            notes.say("replace", f"standing in for {what}, as RINGWAY_REPLACE asks")
        return made

    return wrapper

"""The entry point that `import torch` calls, so it must be quick and must never raise."""

from ringway._collectives import plugin
from ringway._core import settings


def register() -> None:
    import torch.distributed as dist

    plugin.register()
    flagged = settings.raw("REPLACE") or settings.raw("COMPRESSION")
    if not (dist.is_available() and (flagged or settings.supervised())):
        return
    from ringway._unedited import cpu_ranks, ddp, effect

    cpu_ranks.install()
    if flagged:
        effect.install()
    if settings.raw("COMPRESSION"):
        ddp.install()

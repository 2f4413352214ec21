"""Read the flags that say how ranks keep in step: --overlap, --compression and --sync."""

from ringway._bench import catalog
from ringway._bench.plan import Way
from ringway._core import methods
from ringway._core.errors import UsageError


def for_a_task(overlap: str | None, compression: str | None, sync: str | None) -> list[Way]:
    """Each overlap with each compression, then each sync of weights, which takes neither."""
    overlaps = catalog.resolve_all(
        catalog.DDP if overlap is None else overlap, catalog.OVERLAPS, "--overlap"
    )
    codecs = [methods.compression(text) for text in _items(compression, "none")]
    syncs = [methods.sync(text) for text in _items(sync, "allreduce")]
    of_weights = [method for method in syncs if method.name != "allreduce"]

    ways = []
    if of_weights == syncs:
        for name in () if overlap is None else overlaps:
            methods.check(name, None, syncs[0])
        for codec in codecs:
            methods.check(methods.OVERLAPS[0], codec, syncs[0])
    else:
        if catalog.FLAT in overlaps and (
            None not in codecs or (len(overlaps) == 1 and any(codecs))
        ):
            raise UsageError(
                "--overlap flat takes no --compression; use --overlap none, or --baseline flat"
            )
        ways = [
            Way(overlap=name, compression=str(codec or "none"))
            for name in overlaps
            for codec in codecs
            if name != catalog.FLAT or codec is None
        ]
    ways += [Way(overlap=methods.OVERLAPS[0], sync=str(method)) for method in of_weights]
    return list(dict.fromkeys(ways))


def contenders(overlap: str | None) -> tuple[str, ...]:
    """For the overlap benchmark, in the order of its table. The floor always takes part."""
    if overlap is None:
        return catalog.CONTENDERS
    chosen = {catalog.FLOOR, *catalog.resolve_all(overlap, catalog.CONTENDERS, "--overlap")}
    return tuple(name for name in catalog.CONTENDERS if name in chosen)


def _items(text: str | None, default: str) -> list[str]:
    return [default] if text is None else text.split(",")

"""Where a rank is in its data, and the way back there.

A loader's workers cannot be asked for their random state. But all that a loader does in an epoch
follows from the generators' state when the epoch began. So we keep that, begin the epoch again from
it, and drop the batches that were already trained on. A `Sharder` can go straight to the place, and
does where loading those batches would restore nothing.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ringway._core.errors import UsageError
from ringway._train.checkpoints.randomness import Generator, Randomness
from ringway._train.sharding import Sharder

T = TypeVar("T")


class Position:
    def __init__(self, named: Mapping[str, Generator]) -> None:
        """A loader may draw from the `named` generators too, with no way for us to see it."""
        self._named = {f"objects.{name}": generator for name, generator in named.items()}
        self.epoch = 0
        self._samples = 0  # Handed to all the ranks in this epoch.
        self._start: dict[str, Any] | None = None  # The random state when this epoch began.
        self._randomness = Randomness({})  # With the loader's own generators.
        # From a resumption until the next call of `batches`:
        self._resumed: Mapping[str, Any] | None = None
        self._restore_random: Callable[[], None] = lambda: None

    def state_dict(self) -> Mapping[str, Any]:
        return self._resumed or {
            "epoch": self.epoch,
            "samples": self._samples,
            "start": self._start,
            "generators": self._randomness.state_dict()["named"],
        }

    def load(self, state: Mapping[str, Any], restore_random: Callable[[], None] | None) -> None:
        """`restore_random` returns to the moment of saving. None leaves every generator alone."""
        self.epoch = state["epoch"]
        self._resumed = state if restore_random else {**state, "start": None, "generators": {}}
        self._restore_random = restore_random or (lambda: None)

    def batches(
        self, loader: Iterable[T], epoch: int, ranks: int, devices: Iterable[torch.device]
    ) -> Iterator[T]:
        if self._resumed and epoch < self.epoch:
            raise UsageError(
                f"The checkpoint is in epoch {self.epoch}, but the loop asks for epoch {epoch}. "
                "Write `for epoch in range(checkpointer.epoch, ...)`."
            )
        if epoch < self.epoch:
            raise UsageError(
                f"The loop asks for epoch {epoch}, but batches() has reached epoch {self.epoch}. "
                "A checkpoint has one position, so use batches() once an epoch, for the training "
                "loader alone."
            )
        inner = _unwrapped(loader)
        generators = _prepare(inner, epoch)
        loaders = Randomness(generators)
        randomness = Randomness(self._named | generators, devices)
        sharder = _sharder(inner)
        stride = sharder.global_batch_size if sharder is not None else ranks * _batch_size(inner)
        resumed, self._resumed = self._resumed, None
        samples = resumed["samples"] if resumed and epoch == self.epoch else 0
        dropped = samples // stride
        if sharder is None:
            samples = dropped * stride
        else:
            if not (resumed and resumed["start"] and _has_hidden_randomness(inner)):
                dropped = 0
            sharder._seek(epoch, samples - dropped * stride)
        if resumed:
            loaders.load_named(resumed["generators"])
            if samples and resumed["start"]:
                randomness.load_state_dict(resumed["start"])
        self.epoch, self._samples = epoch, samples
        self._start, self._randomness = randomness.state_dict(), loaders

        batches = iter(loader)
        if resumed and samples:
            for _ in itertools.islice(batches, dropped):
                pass
            self._restore_random()
            loaders.load_named(resumed["generators"])
        for batch in batches:
            self._samples += stride
            yield batch
        self.epoch, self._samples, self._start = epoch + 1, 0, None


def _unwrapped(loader: Iterable[T]) -> Iterable[T]:
    """The loader whose sampler and generators decide the batches."""
    if isinstance(loader, enumerate | _BaseDataLoaderIter):
        raise UsageError(
            "batches() must start the loader itself, but was given enumerate(loader) or "
            "iter(loader). Put that around `checkpointer.batches(loader, epoch)`."
        )
    if any(kind.__name__ == "tqdm" for kind in type(loader).__mro__):
        return _unwrapped(getattr(loader, "iterable", ()))
    return loader


def _prepare(loader: Iterable[Any], epoch: int) -> dict[str, Generator]:
    """Set the loader up for an epoch, and find its generators."""
    batch_sampler = getattr(loader, "batch_sampler", None)
    parts: dict[str, Any] = {
        "loader": loader,
        "dataset": getattr(loader, "dataset", None),
        "batch_sampler": batch_sampler,
        "sampler": getattr(batch_sampler, "sampler", getattr(loader, "sampler", None)),
    }
    generators = {}
    for name, part in parts.items():
        if hasattr(part, "set_epoch"):
            part.set_epoch(epoch)
        if isinstance(generator := getattr(part, "generator", None), Generator):
            generators[name] = generator

    # Starting workers draws their seed. A job that was never interrupted did that in epoch 0.
    persistent = getattr(loader, "persistent_workers", False)
    if epoch and persistent and getattr(loader, "_iterator", None) is None:
        randomness = Randomness(generators)
        before = randomness.state_dict()
        iter(loader)
        randomness.load_state_dict(before)
    return generators


def _batch_size(loader: Iterable[Any]) -> int:
    return getattr(getattr(loader, "batch_sampler", None), "batch_size", None) or 1


def _sharder(loader: Iterable[Any]) -> Sharder | None:
    parts = (loader, getattr(loader, "batch_sampler", None), getattr(loader, "sampler", None))
    return next((part for part in parts if isinstance(part, Sharder)), None)


def _has_hidden_randomness(loader: Iterable[Any]) -> bool:
    """Whether it may draw from generators that are seeded each epoch, and that we cannot save."""
    reseeds = hasattr(getattr(loader, "dataset", None), "set_epoch")
    return reseeds or bool(getattr(loader, "num_workers", 0))

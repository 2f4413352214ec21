"""Everything that one rank saves, taken from the user's objects and put back into them."""

import functools
from collections.abc import Mapping
from typing import Any

from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from ringway._core.errors import UsageError
from ringway._train.checkpoints import ddp, trees
from ringway._train.checkpoints.position import Position
from ringway._train.checkpoints.randomness import Generator, Randomness


class State:
    def __init__(self, objects: Mapping[str, Any]) -> None:
        self.position = Position()
        self._objects: dict[str, Any] = {}
        self._generators: dict[str, Generator] = {}
        self._ddps: dict[str, DistributedDataParallel] = {}
        for name, each in objects.items():
            each = _uncompiled(each)
            if isinstance(each, DistributedDataParallel):
                self._ddps[name], each = each, _uncompiled(each.module)
            if isinstance(each, Generator):
                self._generators[name] = each
            elif isinstance(each, dict) or _has_state(each):
                self._objects[name] = each
            elif isinstance(each, DataLoader):
                raise UsageError(
                    f"{name} is a DataLoader, which has no state_dict(). Leave it out, and loop "
                    f"over `checkpointer.batches({name}, epoch)`."
                )
            else:
                raise UsageError(
                    f"{name} must have state_dict() and load_state_dict(), or be a dict or a "
                    f"random generator, but is a {type(each).__name__}."
                )

    def capture(self) -> dict[str, Any]:
        """CPU tensors are not copied, so write the result before training on."""
        wrappers = {name: ddp.state_dict(each) for name, each in self._ddps.items()}
        states = self._states()
        return {
            "objects": {name: trees.storable(state, name) for name, state in states.items()},
            "random": self._randomness(states).state_dict(),
            "position": self.position.state_dict(),
            "ddp": wrappers,
        }

    def check(self, saved: Mapping[str, Any]) -> None:
        held = [*saved["objects"], *saved["random"]["named"]]
        if missing := [name for name in (*self._objects, *self._generators) if name not in held]:
            raise UsageError(
                f"The checkpoint has no {', '.join(missing)}. It holds: {', '.join(held)}."
            )

    def restore(self, saved: Mapping[str, Any], *, own: bool) -> None:
        """`own` is false if another number of ranks saved it. Generators are then left alone."""
        for name, wrapper in self._ddps.items():
            if own and name in saved["ddp"]:
                ddp.load_state_dict(wrapper, saved["ddp"][name])
        for name, each in self._objects.items():
            _load(name, each, saved["objects"][name])
        restore_random = None
        if own:
            randomness = self._randomness(self._states())
            restore_random = functools.partial(randomness.load_state_dict, saved["random"])
            restore_random()
        self.position.load(saved["position"], restore_random)

    def _states(self) -> dict[str, Any]:
        return {
            name: each.state_dict() if _has_state(each) else dict(each)
            for name, each in self._objects.items()
        }

    def _randomness(self, states: dict[str, Any]) -> Randomness:
        devices = [tensor.device for tensor in trees.tensors(states).values()]
        return Randomness(self._generators, devices)


def _load(name: str, target: Any, state: Any) -> None:
    if not _has_state(target):
        target.clear()
        target.update(state)
        return
    try:
        target.load_state_dict(state)
    except (RuntimeError, ValueError, KeyError) as error:
        raise UsageError(f"The checkpoint does not fit {name}: {error}") from error


def _has_state(value: Any) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def _uncompiled(value: Any) -> Any:
    """What `torch.compile` wrapped, whose keys have no prefix."""
    return getattr(value, "_orig_mod", value)

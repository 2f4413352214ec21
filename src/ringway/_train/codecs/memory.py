"""What a rank remembers of earlier steps, by the parts' keys.

A residual is the share of earlier gradients that has not been sent yet. It joins the next gradient,
so compression delays information and loses none. Only the sum of the ranks' residuals has meaning.

An inf or a NaN in any bucket makes GradScaler skip the step and lower its scale. The residuals of
every bucket are then in the wrong unit, and hold parts of a gradient that is void. So all are
dropped when that step is over, which shows when a key comes round again.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ringway._train.codecs.contract import Part


class _Home(NamedTuple):
    """The residuals of one bucket, laid out as its gradients are."""

    parts: tuple[Part, ...]
    flat: Tensor


class Memory:
    def __init__(self) -> None:
        self.guesses: dict[str, Tensor] = {}  # On the CPU, and of use at any scale or rank.
        self._residuals: dict[str, Tensor] = {}
        self._homes: dict[str, _Home] = {}
        self._owner: list[int] = []  # A rank, and the size of its group.
        self._step: set[str] = set()
        self._spoilt = False

    def enter(self, parts: tuple[Part, ...], rank: int, ranks: int) -> None:
        """Call this before each bucket."""
        keys = [part.key for part in parts]
        if self._owner != [rank, ranks]:  # Copies of one rank's residual would count many times.
            self._owner = [rank, ranks]
            self._forget()
        if not self._step.isdisjoint(keys):
            if self._spoilt:
                self._forget()
            self._step.clear()
            self._spoilt = False
        self._step.update(keys)

    def spoil(self) -> None:
        self._spoilt = True

    def residual(self, values: Tensor, parts: tuple[Part, ...]) -> Tensor:
        """A tensor like `values`, to be changed in place."""
        home = self._homes.get(parts[0].key)
        if (
            home is None
            or home.parts != parts
            or home.flat.device != values.device
            or any(self._homes.get(part.key) is not home for part in parts)
        ):
            home = _Home(parts, torch.zeros_like(values))
            self.release(home.flat, parts)
            for part in parts:
                self._homes[part.key], self._residuals[part.key] = home, piece(home.flat, part)
        return home.flat

    def release(self, flat: Tensor, parts: tuple[Part, ...]) -> None:
        """Add the parts' residuals to `flat`, and keep them no longer."""
        for part in parts if self._residuals else ():
            self._homes.pop(part.key, None)
            held = self._residuals.pop(part.key, None)
            if held is not None and len(held) == math.prod(part.shape):
                piece(flat, part).add_(held.to(flat.device))

    def state_dict(self) -> dict[str, Any]:
        """Copies, since a view would be saved along with its whole bucket."""
        residuals = {} if self._spoilt else self._residuals
        return {
            "residuals": {key: held.clone() for key, held in residuals.items()},
            "guesses": {key: held.clone() for key, held in self.guesses.items()},
            "owner": list(self._owner),
            "step": sorted(self._step),
            "spoilt": self._spoilt,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._homes = {}
        self._residuals = {key: held.clone() for key, held in state["residuals"].items()}
        self.guesses = {
            key: held.to("cpu", torch.float32, copy=True).contiguous()
            for key, held in state["guesses"].items()
        }
        self._owner = list(state["owner"])
        self._step, self._spoilt = set(state["step"]), state["spoilt"]

    def _forget(self) -> None:
        self._residuals.clear()
        self._homes.clear()


def piece(flat: Tensor, part: Part) -> Tensor:
    return flat[part.start : part.start + math.prod(part.shape)]


def length(parts: tuple[Part, ...]) -> int:
    return parts[-1].start + math.prod(parts[-1].shape)

"""`overlap="stale"`: a round travels during the whole of the next step."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ringway._core.errors import UsageError
from ringway._train.parallel.gradients import Sequential
from ringway._train.parallel.layout import dtype_of
from ringway._train.parallel.round import Round


class Stale(Sequential):
    """A backward pass leaves the previous one's average in `.grad`. The first leaves zeros."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._travelling: Round | None = None
        self._arrived: dict[str, Tensor] | None = None  # None until a round has been sent.
        self._unapplied: list[Tensor] = []  # What the last round left, until a step uses it.

    def open_round(self) -> Round:
        self._excuse_overflow()
        if self._unapplied:
            self._unapplied = []
            raise UsageError(
                'With overlap="stale", a step must follow each backward pass, or the next step '
                "would get that pass's gradients. Put any other pass, forward and backward, "
                "within no_sync()."
            )
        return super().open_round()

    def send_rest(self, closing: Round, note: bytes) -> None:
        self._receive()
        super().send_rest(closing, note)

    def conclude(self, closed: Round) -> None:
        news = closed.hear()
        self.learn(news)
        arrived, kept = self._arrived, closed.kept
        self._travelling, self._arrived, closed.kept = closed, {}, {}
        for number, parameter in enumerate(self.layout.parameters):
            if arrived is not None:
                mean = arrived.get(self.layout.names[number])
            else:
                mean = parameter.new_zeros(()) if news.fused[number] else None
            if mean is not None:
                parameter.grad = _fitted(mean, parameter, kept.get(number))
                self._unapplied.append(parameter.grad.detach())

    def step(self, optimizer: Optimizer, whole: Callable[[], Any], *, plain: bool) -> Any:
        result = super().step(optimizer, whole, plain=plain)
        self._unapplied = []
        return result

    @contextlib.contextmanager
    def zeroing(self, parameters: Iterable[Tensor], set_to_none: bool) -> Iterator[None]:
        self._excuse_overflow()
        with super().zeroing(parameters, set_to_none):
            yield

    def synchronize(self) -> None:
        self._receive()

    def state_dict(self) -> dict[str, Any]:
        self._receive()
        return super().state_dict() | {"stale": self._arrived}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._receive()
        super().load_state_dict(state)
        self._arrived = state.get("stale")

    def _receive(self) -> None:
        if (previous := self._travelling) is not None:
            names = previous.layout.names
            self._arrived = {names[i]: mean for i, mean in previous.all_averages().items()}
            self._travelling = None

    def _excuse_overflow(self) -> None:
        """GradScaler skips a step whose gradients are not finite."""
        if not all(each.sum().isfinite() for each in self._unapplied):
            self._unapplied = []


def _fitted(mean: Tensor, parameter: Tensor, kept: Tensor | None) -> Tensor:
    """It may come from a checkpoint, and the script may hold the tensor that is to get it."""
    if mean.is_sparse:
        return mean.to(parameter.device)
    if kept is not None:
        return kept.copy_(mean)
    if (mean.device, mean.stride()) == (parameter.device, parameter.stride()):
        return mean
    return torch.empty_like(parameter, dtype=dtype_of(parameter)).copy_(mean)

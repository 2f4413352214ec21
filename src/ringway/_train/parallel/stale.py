"""`overlap="stale"`: a round travels during the whole of the next step."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.autograd.graph import Node

from ringway._train.parallel.gradients import Sequential, weakly
from ringway._train.parallel.round import Round, add


class Stale(Sequential):
    """A backward pass adds the previous one's average to each `.grad`. The first adds zeros."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._travelling: Round | None = None
        self._arrived: dict[str, Tensor] | None = None  # None until a round has been sent.
        # What was in `.grad` before this round. It is an average already, so it is not sent.
        self._aside: dict[int, Tensor] | None = None

    def listen(self, node: Node, number: int) -> None:
        super().listen(node, number)
        self._hooks.append((node, node.register_prehook(weakly(self._set_aside))))

    def send_rest(self, closing: Round) -> None:
        self._set_aside()
        self._receive()
        closing.close(self.buffers(), hurried=False, failed=False)

    def conclude(self, closed: Round) -> None:
        news = closed.hear()
        self.learn(news)
        aside, arrived = self._aside or {}, self._arrived
        self._travelling, self._aside, self._arrived = closed, None, {}
        for number, (name, parameter) in enumerate(
            zip(self.layout.names, self.layout.parameters, strict=True)
        ):
            if arrived is None:
                mean = parameter.new_zeros(parameter.shape) if news.fused[number] else None
            else:
                mean = arrived.get(name)
            if mean is not None and not mean.is_sparse and mean.stride() != parameter.stride():
                mean = parameter.detach().clone().copy_(mean)
            mean = None if mean is None else mean.to(parameter.device)
            earlier = aside.get(id(parameter))
            parameter.grad = earlier if mean is None else add(earlier, mean)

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

    def _set_aside(self, _: object = None) -> None:
        with self.lock:
            if self._aside is None:
                self._aside = {}
                for parameter in self.layout.parameters:
                    if parameter.grad is not None:
                        self._aside[id(parameter)], parameter.grad = parameter.grad, None

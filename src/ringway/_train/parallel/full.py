"""`overlap="full"`: transfers and updates run on into the next forward pass."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.optim import Optimizer

from ringway._core.errors import UsageError
from ringway._train.parallel import awaited, plan, updates
from ringway._train.parallel.flight import Flight
from ringway._train.parallel.gradients import Overlapped, weakly
from ringway._train.parallel.layout import Layout
from ringway._train.parallel.round import Round
from ringway._train.parallel.tally import News


class Crossing(Overlapped):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._flight: Flight | None = None
        self._hurried = False  # On this rank, in the last round.
        # Strays take a second exchange, which a rank must not be left to wait for by itself.
        self._strays_likely = True
        self._hold = False
        self._opaque = False
        self._overdue: set[int] = set()  # Parameters that the forward pass did not ask for.

    def lay_out(self, new: Layout) -> None:
        super().lay_out(new)
        modules = list(self.module.modules())
        self._opaque = any(map(_is_opaque, modules))
        for module in modules if not self._opaque else ():
            foreign = not type(module).__module__.startswith("torch.nn.")
            hooked = awaited.await_own in module._forward_pre_hooks.values()
            if foreign and not hooked and module._parameters:
                module.register_forward_pre_hook(awaited.await_own)

    def listen(self, node: Node, number: int) -> None:
        super().listen(node, number)
        self._hooks.append((node, node.register_prehook(weakly(self._check_asked, number))))

    def _check_asked(self, number: int, _: object) -> None:
        overdue = self._flight.overdue() if self._flight else self._overdue
        if id(self.layout.parameters[number]) in overdue:
            raise UsageError(
                f"{self.layout.names[number]} was used before its update, by code that does not "
                "go through PyTorch's Python functions. Call model.synchronize() first, or use "
                'overlap="backward".'
            )

    def open_round(self) -> Round:
        if self._flight:
            self._overdue = set(self._flight.overdue())
        return super().open_round()

    def order(self) -> plan.Order:
        return plan.order(self.layout.buckets, self._readiness, hold=self._hold)

    def learn(self, news: News) -> None:
        super().learn(news)
        self._strays_likely = any(news.dense) or any(news.sparse)
        self._hold = not (self._strays_likely or news.hurried[0])

    def send_rest(self, closing: Round) -> None:
        closing.close(self.buffers(), hurried=self._hurried, failed=False)

    def conclude(self, closed: Round) -> None:
        self._overdue = set()
        if self._strays_likely:
            closed.hear()
        self._flight = Flight(closed, self.timeline, self.lock)
        if closed.kept:  # The script can see these gradients without asking for them.
            self._hurry()

    def before_forward(self, compiled: bool) -> None:
        super().before_forward(compiled)
        self._overdue = set()
        if compiled or self._opaque:
            self._hurry()
        elif self._flight:
            self._flight.moved_on = True
            if not torch.is_grad_enabled():  # Attention's fast path avoids tensors that wait.
                self.finish()

    def step(self, optimizer: Optimizer, whole: Callable[[], Any], *, plain: bool) -> Any:
        self.check_step(optimizer, plain)
        with self.lock:
            # GradScaler lends an optimizer its scale only for the length of the call.
            at_once = updates.has_hooks(optimizer) or hasattr(optimizer, "grad_scale")
            if self._flight and plain and updates.is_divisible(optimizer) and not at_once:
                return self._flight.put_off(optimizer)
        self._hurry()
        result = whole()
        self._hurry()
        return result

    @contextlib.contextmanager
    def zeroing(self, parameters: Iterable[Tensor], set_to_none: bool) -> Iterator[None]:
        with super().zeroing(parameters, set_to_none), torch._C.DisableTorchFunctionSubclass():
            yield
        if self._flight:
            self._flight.zero(parameters, set_to_none)

    def finish(self, tensor: Tensor | None = None) -> None:
        with self.lock:
            if flight := self._flight:
                flight.land(tensor)
                if tensor is None:
                    self._flight, self._hurried = None, flight.hurried
                    self.learn(flight.round.hear())

    def _hurry(self) -> None:
        """Finish, and let the other ranks know that nothing is gained by holding slices back."""
        self.finish()
        self._hurried = True


def _is_opaque(module: nn.Module) -> bool:
    """Whether it runs as a whole, out of Python's sight."""
    compiled = "_orig_mod" in module._modules or module._compiled_call_impl is not None
    return compiled or isinstance(module, torch.jit.ScriptModule)

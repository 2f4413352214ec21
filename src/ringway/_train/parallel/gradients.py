"""Average gradients: listen to autograd, and run one round for each backward pass."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node, get_gradient_edge
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves
from torch.utils.hooks import RemovableHandle

from ringway._core.errors import UsageError
from ringway._train.codecs.contract import Codec
from ringway._train.parallel import layout, plan
from ringway._train.parallel.layout import Layout
from ringway._train.parallel.pace import Pace
from ringway._train.parallel.replica import Joined, in_backward
from ringway._train.parallel.round import Means, Round
from ringway._train.parallel.tally import News
from ringway._train.parallel.wire import Wire

_DRIFT = (
    "optimizer.step() would apply gradients that were never averaged, and the ranks would drift."
)


class Overlapped(Joined):
    """`overlap="backward"`: gradients leave during the backward pass, which waits for them."""

    def __init__(
        self, module: nn.Module, wire: Wire, pace: Pace, codec: Codec | None, *, buffers: bool
    ) -> None:
        super().__init__(module, wire, pace, sliced=codec is None, buffers=buffers)
        self.lock = threading.RLock()  # Autograd has a thread for each device.
        self._means = Means(wire, codec, self.timeline)
        self._round: Round | None = None  # While a backward pass runs.
        self._unshared = False  # Whether a backward pass within `no_sync` was the last.
        self._hooks: list[tuple[Node, RemovableHandle]] = []
        weakref.finalize(self, _remove, self._hooks)
        pace.settle_with(_weakly(self.finish))

    def lay_out(self, new: Layout) -> None:
        super().lay_out(new)
        self._readiness = [0] * len(new.buckets)
        _remove(self._hooks)
        for number, parameter in enumerate(new.parameters):
            trained = parameter.requires_grad
            # After the node, so that the script's own hooks on the parameter have had their turn.
            node = get_gradient_edge(parameter.requires_grad_()).node
            parameter.requires_grad_(trained)
            self._hooks.append((node, node.register_hook(_weakly(self._on_gradient, number))))
        nodes = [node for node, _ in self._hooks]
        self._hooks += zip(nodes, self.pace.hooks(self.module, nodes), strict=False)

    def order(self) -> plan.Order:
        return plan.order(self.layout.buckets, self._readiness, hold=False)

    def learn(self, news: News) -> None:
        self._readiness = list(news.readiness)
        self.pace.hear(bytes(news.pace))

    def send_rest(self, closing: Round, note: bytes) -> None:
        closing.close(self.buffers(), note, hurried=False, failed=False)

    def conclude(self, closed: Round) -> None:
        """What the backward pass does last."""
        self.learn(closed.hear())
        for number, mean in closed.all_averages().items():
            closed.layout.parameters[number].grad = mean

    def before_forward(self, compiled: bool, inputs: object) -> None:
        self._abandon_failed_round()
        super().before_forward(compiled, inputs)

    def after_forward(self, outputs: object) -> None:
        """A rank must take part in a round even if its backward pass reaches no parameter."""
        super().after_forward(outputs)
        if torch.is_grad_enabled() and not torch._C._are_functorch_transforms_active():
            for output in tree_leaves(outputs):
                if isinstance(output, Tensor) and output.grad_fn is not None:
                    self.pace.after_forward(output.grad_fn)
                    output.grad_fn.register_prehook(_weakly(self._on_output))

    def step(self, optimizer: Optimizer, whole: Callable[[], Any], *, plain: bool) -> Any:
        self.check_step(optimizer, plain)
        return whole()

    def check_step(self, optimizer: Optimizer, plain: bool) -> None:
        self._abandon_failed_round()
        own = [each for group in optimizer.param_groups for each in group["params"]]
        numbers = self.layout.numbers
        unshared = self._unshared and plain
        if unshared and any(id(each) in numbers and each.grad is not None for each in own):
            raise UsageError(f"{_DRIFT} The last backward pass must be outside no_sync().")
        if others := {id(p) for p in own if id(p) not in numbers and p.grad is not None}:
            for name, parameter in layout.shared_parameters(self.module).items():
                if id(parameter) in others and parameter.requires_grad:
                    raise UsageError(
                        f"{_DRIFT} {name} was thawed or added since the model was last called. "
                        "If the loop calls only its methods, call parallelize again after that."
                    )

    @contextlib.contextmanager
    def zeroing(self, parameters: Iterable[Tensor], set_to_none: bool) -> Iterator[None]:
        self._abandon_failed_round()
        yield

    def retire(self) -> None:
        super().retire()
        _remove(self._hooks)

    def state_dict(self) -> dict[str, Any]:
        self.finish()
        self.wire.drain()
        return {"codec": self._means.codec.state_dict()} if self._means.codec else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.finish()
        self.wire.drain()
        if self._means.codec and "codec" in state:
            self._means.codec.load_state_dict(state["codec"])

    def _on_output(self, _: object) -> None:
        accumulates = torch.autograd._is_checkpoint_valid()  # Not so in `autograd.grad`.
        with self.lock, torch._C.DisableTorchFunctionSubclass():
            trained = any(each.requires_grad for each in self.layout.parameters)
            if accumulates and trained and self.exchanging and not self.retired:
                self.open_round()

    def _on_gradient(self, number: int, _: object, incoming: tuple[Tensor | None]) -> None:
        with self.lock:
            if not self.exchanging:
                self.finish()
                self._unshared = True
                return
            current = self.open_round()
            if current.completes(number):
                with self.timeline.during("exposed", "send gradients"):
                    current.take(number, incoming[0])

    def open_round(self) -> Round:
        if self._round is None:
            self.finish()
            self.timeline.work("backward")
            self._round = Round(self._means, self.layout, self.order())
            self._close_at_end()
        return self._round

    def _close_at_end(self) -> None:
        torch.autograd.Variable._execution_engine.queue_callback(self._on_end)

    def _on_end(self) -> None:
        with self.lock, torch.no_grad():
            if self._round is None:
                return
            # The backward pass of a reentrant checkpoint ends within a node of the real one.
            outer = torch._C._current_autograd_node()
            if following := [node for node, _ in outer.next_functions if node] if outer else []:
                _once_before(following[0], self._close_at_end)
                return
            closing, self._round, self._unshared = self._round, None, False
            note = self.pace.note(self.layout.parameters[0].device)
            self.timeline.enter("exposed", "send gradients")
            self.send_rest(closing, note)
            self.conclude(closing)
            self.timeline.enter("compute", "after backward")

    def _abandon_failed_round(self) -> None:
        """If the script has caught an exception from a backward pass, end that pass's round."""
        if self._round is not None and not in_backward():
            failed, self._round = self._round, None
            with torch.no_grad():
                failed.close(self.buffers(), self.pace.blank, hurried=False, failed=True)
                failed.all_averages()


class Sequential(Overlapped):
    """`overlap="none"`: nothing leaves until the backward pass has ended."""

    def order(self) -> plan.Order:
        early, late = super().order()
        return plan.Order([], early + late)


def _weakly(method: Callable[..., None], *args: Any) -> Callable[..., None]:
    """A hook that does not keep its owner alive: the collector cannot see through autograd."""
    return functools.partial(_call, weakref.WeakMethod(method), args)


def _call(reference: "weakref.WeakMethod[Any]", args: tuple[Any, ...], *given: object) -> None:
    if method := reference():
        method(*args, *given)


def _once_before(node: Node, action: Callable[[], None]) -> None:
    def hook(_: object) -> None:
        handle.remove()
        action()

    handle = node.register_prehook(hook)


def _remove(hooks: list[tuple[Node, RemovableHandle]]) -> None:
    while hooks:
        hooks.pop()[1].remove()

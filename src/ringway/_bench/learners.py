"""A model and its optimizer, under each way to keep the ranks in step."""

import inspect
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ringway._bench import catalog
from ringway._bench.plan import Way
from ringway._bench.records import Split
from ringway._core.errors import UsageError
from ringway._train.codecs.hook import compression_hook
from ringway._train.parallel.parallelize import parallelize

Loss = Callable[[Tensor, Tensor], Tensor]

# PyTorch 2.13 renamed this argument.
_BUFFERS_ARGUMENT = (
    "forward_sync_buffers"
    if "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    else "broadcast_buffers"
)


class Learner:
    """Plain PyTorch, on this rank alone. Under a subclass, all ranks make each call together."""

    def __init__(self, model: nn.Module, optimizer: Optimizer, group: dist.ProcessGroup) -> None:
        self.model, self.optimizer, self.group = model, optimizer, group
        self.waited = 0.0  # Seconds in which a step did nothing but communicate.
        self._forward: Any = model

    def step(self, inputs: Tensor, labels: Tensor, loss: Loss) -> None:
        self.descend(lambda model: loss(model(inputs), labels))

    def descend(self, loss_of: Callable[[nn.Module], Tensor], clip: float | None = None) -> Tensor:
        self.optimizer.zero_grad()
        loss = loss_of(self._forward)
        self._backward(loss)
        if clip is not None:
            nn.utils.clip_grad_norm_(self.model.parameters(), clip)
        self.optimizer.step()
        return loss

    def time_waits(self) -> None:
        """Have `waited` count from now on, if that has a cost."""

    def finish(self) -> None:
        """Leave nothing pending, so that `model` has its final weights."""

    def splits(self) -> Sequence[Split]:
        """Where the time of the latest steps went, if that is known."""
        return ()

    def _backward(self, loss: Tensor) -> None:
        torch.autograd.backward(loss)


class Floor(Learner):
    """Waits for the slowest rank in each step, as any synchronous method must, and no more."""

    def _backward(self, loss: Tensor) -> None:
        torch.autograd.backward(loss)
        dist.barrier(group=self.group)


class Flat(Learner):
    """No overlap, at its cheapest: one copy into a standing buffer, and one all-reduce."""

    def __init__(self, model: nn.Module, optimizer: Optimizer, group: dist.ProcessGroup) -> None:
        super().__init__(model, optimizer, group)
        self._parameters = [each for each in model.parameters() if each.requires_grad]
        lengths = [parameter.numel() for parameter in self._parameters]
        self._flat = self._parameters[0].new_empty(sum(lengths))
        pieces = zip(self._flat.split(lengths), self._parameters, strict=True)
        self._views = [piece.view_as(parameter) for piece, parameter in pieces]

    def _backward(self, loss: Tensor) -> None:
        share = loss / self.group.size()
        gradients = torch.autograd.grad(share, self._parameters, materialize_grads=True)
        torch.cat([gradient.flatten() for gradient in gradients], out=self._flat)
        start = perf_counter()
        dist.all_reduce(self._flat, group=self.group)
        self.waited += perf_counter() - start
        for parameter, view in zip(self._parameters, self._views, strict=True):
            parameter.grad = view


class Ddp(Learner):
    def __init__(
        self, model: nn.Module, optimizer: Optimizer, group: dist.ProcessGroup, way: Way
    ) -> None:
        super().__init__(model, optimizer, group)
        tuning: dict[str, Any] = {}
        if way.bucket is not None:
            tuning = {
                "bucket_cap_mb": way.bucket / 2**20,
                "gradient_as_bucket_view": way.bucket_view,
                _BUFFERS_ARGUMENT: False,
            }
        self._forward = DistributedDataParallel(model, process_group=group, **tuning)
        if way.compression != "none":
            self._forward.register_comm_hook(*compression_hook(way.compression, group))
        self._last_gradient: float | None = None

    def descend(self, loss_of: Callable[[nn.Module], Tensor], clip: float | None = None) -> Tensor:
        try:
            return super().descend(loss_of, clip)
        except RuntimeError as error:
            if "find_unused_parameters" not in str(error):  # Which a task has no way to pass.
                raise
            raise UsageError(
                "stock DDP needs a gradient for every parameter in every step; freeze those that "
                "get none, or use --overlap backward"
            ) from error

    def time_waits(self) -> None:
        """DDP has no clock. What follows the last gradient is waiting, and copying back."""

        def note(_: Tensor) -> None:
            self._last_gradient = perf_counter()

        for parameter in self.model.parameters():
            if parameter.requires_grad and self.group.size() > 1:
                parameter.register_post_accumulate_grad_hook(note)

    def _backward(self, loss: Tensor) -> None:
        torch.autograd.backward(loss)
        if self._last_gradient is not None:
            self.waited += perf_counter() - self._last_gradient


class Parallelized(Learner):
    def __init__(
        self, model: nn.Module, optimizer: Optimizer, group: dist.ProcessGroup, way: Way
    ) -> None:
        wrapper, optimizer = parallelize(
            model,
            optimizer,
            overlap=way.overlap,
            compression=None if way.compression == "none" else way.compression,
            sync=way.sync,
            process_group=group,
        )
        super().__init__(model, optimizer, group)
        self._forward = wrapper

    def descend(self, loss_of: Callable[[nn.Module], Tensor], clip: float | None = None) -> Tensor:
        loss = super().descend(loss_of, clip)
        self.waited = self._forward._replica.timeline.exposed
        return loss

    def finish(self) -> None:
        self._forward.synchronize()
        self.waited = self._forward._replica.timeline.exposed

    def splits(self) -> Sequence[Split]:
        return [Split(**timing._asdict()) for timing in self._forward.timings]


def make(way: Way, model: nn.Module, optimizer: Optimizer, group: dist.ProcessGroup) -> Learner:
    """All ranks call this together, with the same weights."""
    if way.overlap == catalog.FLOOR:
        return Floor(model, optimizer, group)
    if way.overlap == catalog.FLAT:
        return Flat(model, optimizer, group)
    if way.overlap in (catalog.DDP, catalog.TUNED_DDP):
        return Ddp(model, optimizer, group, way)
    return Parallelized(model, optimizer, group, way)

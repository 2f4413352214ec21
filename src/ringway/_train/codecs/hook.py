"""The codecs as a communication hook of stock DDP."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from ringway._collectives import staging
from ringway._core import methods
from ringway._core.errors import UsageError
from ringway._train import codecs, world
from ringway._train.codecs import calls
from ringway._train.codecs.contract import Part
from ringway._train.parallel import wire


def compression_hook(
    compression: str | None, process_group: dist.ProcessGroup | None = None
) -> tuple["HookState", Any]:
    """The arguments for `DistributedDataParallel.register_comm_hook`.

        ddp.register_comm_hook(*ringway.compression_hook("int8"))

    Every rank of the group calls this, once for each model. A `Checkpointer` that is given the
    model also keeps the hook's error feedback.

    Args:
        compression: bf16, fp16, int8, topk[:SHARE], sign, powersgd[:RANK] or none.
        process_group: The model's group, if it is not the default one.
    """
    return HookState(methods.compression(compression), world.join(process_group)), compress


class HookState:
    """One model's codec, and names for its parameters."""

    def __init__(self, method: methods.Method | None, group: dist.ProcessGroup | None) -> None:
        self.method = method
        self._codec = codecs.make(method) if method else None
        self._group = group
        self._wire = wire.lend(group) if group else None
        if self._wire:
            self._wire.users.add(self)
        self._names: dict[Tensor, tuple[str, tuple[int, ...]]] = {}
        self._failure: Exception | None = None

    def state_dict(self) -> dict[str, Any]:
        """This rank's error feedback. Call it between steps."""
        return {"codec": self._codec.state_dict()} if self._codec else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._codec and "codec" in state:
            self._codec.load_state_dict(state["codec"])

    def __reduce__(self) -> Any:
        raise UsageError(
            "A compression hook belongs to a running job, and cannot be pickled or copied. Use "
            "the model's `module`, and the `state_dict()` of the hook's state."
        )

    def start(self, bucket: dist.GradBucket) -> Future[Tensor]:
        """Average the bucket in the background.

        A future that is given an exception crashes DDP, so the error comes from a `then` callback.
        It is also raised at the end of backward, class and all, before DDP looks at the future.
        """
        flat = bucket.buffer()
        ended: Future[Tensor] = Future(devices=[*staging.streamed_devices([flat])])
        if self._wire is None:
            ended.set_result(flat)
            return ended
        group, parts = self._wire.group, [] if flat.is_sparse else self._parts(bucket)

        def check() -> Tensor:
            if self._failure:  # After one failure, each further call could wait for its timeout.
                raise self._failure
            return flat

        def average() -> None:
            try:
                check()
                if self._codec and parts:
                    self._codec.average(flat, parts, group)
                else:
                    calls.all_reduce(flat.div_(group.size()), group)
            except Exception as error:
                self._failure = error
                raise
            finally:
                ended.set_result(flat)

        future: Future[Tensor] = ended.then(lambda _: check())
        transfer = self._wire.in_background(f"bucket {bucket.index()}", flat, average)
        # On the model's own group, DDP's other calls would race with ours.
        if torch._C._current_graph_task_id() == -1 or group is self._group:
            transfer.wait()
        else:
            torch.autograd.Variable._execution_engine.queue_callback(transfer.wait)
        return future

    def _parts(self, bucket: dist.GradBucket) -> list[Part]:
        """A hook is not told the parameters' names, so it numbers them when it first sees them.

        Until DDP regroups them, that is from the model's last to its first, at any bucket size.
        """
        parameters, flat = bucket.parameters(), bucket.buffer()
        for parameter in reversed(parameters):
            if parameter not in self._names:
                shape = _stored_shape(parameter, flat)
                self._names[parameter] = f"{len(self._names)} {list(shape)}", shape
        parts, start = [], 0
        for parameter in parameters:
            key, shape = self._names[parameter]
            parts.append(Part(key, start, shape))
            start += torch.Size(shape).numel()
        return parts


def compress(state: HookState, bucket: dist.GradBucket) -> Future[Tensor]:
    return state.start(bucket)


def _stored_shape(parameter: Tensor, flat: Tensor) -> tuple[int, ...]:
    """DDP gives a gradient its parameter's strides, and may keep a complex one as pairs."""
    order = sorted(range(parameter.dim()), key=parameter.stride().__getitem__, reverse=True)
    shape = tuple(parameter.shape[dim] for dim in order)
    return (*shape, 2) if parameter.is_complex() and not flat.is_complex() else shape

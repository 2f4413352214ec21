"""Make a tensor wait for its value, whoever uses it and however.

For as long as it has to wait, a tensor's class is a subclass that sees every use of it. The first
use calls its owner, who puts the class back. So a model pays once a step for each bucket, and
nothing for its other operations.

A few functions, such as `torch.tensor` and those of TorchScript, take a tensor without asking its
class. So that they cannot pass old weights off as new, a weight that is due an update is *veiled*:
it has no elements, and a shape that fits nothing.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim import optimizer as optimizers
from torch.utils._python_dispatch import _disable_current_modes


class Owner(Protocol):
    def land(self, tensor: Tensor | None = None) -> None:
        """Finish this tensor, or all, and release them."""

    def drop_gradient(self, tensor: Tensor) -> None: ...


_owners: dict[int, Owner] = {}  # By the tensor's id. The owner keeps the tensor alive.
_veiled: dict[int, Tensor] = {}  # The real values.

VEILED_SHAPE = [0] * 6
_HOOK = -1  # PyTorch numbers its own from 0.


def _getters(*names: str) -> set[Any]:
    return {getattr(Tensor, name).__get__ for name in names}


# These do not depend on the values.
_OF_SHAPE = _getters("shape", "ndim") | {Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__}
_OF_KIND = {Tensor.element_size, Tensor.is_floating_point} | _getters(
    *("dtype", "device", "layout", "requires_grad", "is_leaf", "grad_fn"),
    *("is_cpu", "is_cuda", "is_meta", "is_sparse", "is_nested"),
)
_SET_GRADIENT = Tensor.grad.__set__  # type: ignore[union-attr]


def hold(tensors: Iterable[Tensor], owner: Owner) -> None:
    for tensor in tensors:
        if id(tensor) not in _owners:
            _owners[id(tensor)] = owner
            tensor.__class__ = _waiting_class(type(tensor))


def release(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if id(tensor) in _owners:
            tensor.__class__ = type(tensor).__bases__[0]
            del _owners[id(tensor)]


def veil(tensors: Iterable[Tensor]) -> None:
    with torch._C.DisableTorchFunctionSubclass():
        for tensor in tensors:
            _veiled[id(tensor)] = tensor.data
            tensor.data = _nothing(tensor.dtype, tensor.device)


def unveil(tensors: Iterable[Tensor]) -> None:
    """For use within `apart`."""
    for tensor in tensors:
        if id(tensor) in _veiled:
            tensor.data = _veiled[id(tensor)]
            del _veiled[id(tensor)]


def unveiled(tensor: Tensor) -> Tensor:
    return _veiled.get(id(tensor), tensor)


def guard(layers: Iterable[nn.Module]) -> None:
    """At its next call, each waits for its own tensors, which it may give to any function."""
    for layer in layers:
        layer._forward_pre_hooks[_HOOK] = _await_own


def unguard(layers: Iterable[nn.Module]) -> None:
    for layer in layers:
        layer._forward_pre_hooks.pop(_HOOK, None)


def _await_own(layer: nn.Module, _args: object) -> None:
    if not torch.compiler.is_compiling():
        unguard([layer])  # Also on a copy that was made meanwhile.
        _land([*layer._parameters.values(), *layer._buffers.values()])


@functools.cache
def _nothing(dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.empty(VEILED_SHAPE, dtype=dtype, device=device)


@contextlib.contextmanager
def apart() -> Iterator[None]:
    """Step out of whatever the script is in the middle of: autocast, inference mode and so on."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch._C._DisableAutocast(),
        torch._C._DisableFuncTorch(),
        torch._C.DisableTorchFunctionSubclass(),
        _disable_current_modes() if torch._C._len_torch_dispatch_stack() else _NOTHING,
    ):
        yield


_NOTHING = contextlib.nullcontext()


@functools.cache
def _waiting_class(plain: type[Any]) -> Any:
    members = {
        "__new__": lambda _, *args, **kwargs: plain(*args, **kwargs),  # As `deepcopy` calls it.
        "__torch_function__": classmethod(_on_use),
        "__module__": plain.__module__,
    }
    waiting: Any = type(plain)(plain.__name__, (plain,), members)  # type: ignore[misc]
    if plain in optimizers._foreach_supported_types:  # Or a GPU's update would take a slower path.
        optimizers._foreach_supported_types.append(waiting)
    return waiting


def _on_use(
    _: type, function: Callable[..., Any], _types: object, args: Any = (), kwargs: Any = None
) -> Any:
    return _use(function, args, kwargs or {})


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _use(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if function == _SET_GRADIENT and args[1] is None:
        _owners[id(args[0])].drop_gradient(args[0])
    elif function in _OF_SHAPE:
        args = (unveiled(args[0]), *args[1:])
    elif function not in _OF_KIND:
        if not _land([args, list(kwargs.values())]):
            for owner in set(_owners.values()):  # It is hidden, as within a slice.
                owner.land()
        return function(*args, **kwargs)
    with torch._C.DisableTorchFunctionSubclass():
        return function(*args, **kwargs)


def _land(values: Iterable[Any]) -> bool:
    """Whether any had to wait."""
    found = False
    for value in values:
        if isinstance(value, list | tuple):
            found |= _land(value)
        elif owner := _owners.get(id(value)):
            owner.land(value)
            found = True
    return found

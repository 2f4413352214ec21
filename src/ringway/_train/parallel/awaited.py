"""Make a tensor wait for its value, whoever uses it and however.

For as long as it has to wait, a tensor's class is a subclass that sees every use of it. The first
use calls its owner, who puts the class back. So a model pays once a step for each bucket, and
nothing for its other operations.

A few functions, such as `torch.tensor` and those of C++ extensions, take a tensor without asking
its class. So that they cannot pass old weights off as new, a weight that is due an update is
*veiled*: it shows NaN.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes


class Owner(Protocol):
    def land(self, tensor: Tensor | None = None) -> None:
        """Finish this tensor, or all, and release them."""

    def drop_gradient(self, tensor: Tensor) -> None: ...


_owners: dict[int, Owner] = {}  # By the tensor's id. The owner keeps the tensor alive.
_veiled: dict[int, Tensor] = {}  # The real values.

# These do not depend on the values.
_PROPERTIES = ("shape", "dtype", "device", "layout", "ndim", "requires_grad", "is_leaf", "grad_fn")
_KINDS = ("is_cpu", "is_cuda", "is_meta", "is_sparse", "is_nested")
_METHODS = ("size", "dim", "numel", "element_size", "is_floating_point", "__len__")
_HARMLESS = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES + _KINDS),
    *(getattr(Tensor, name) for name in _METHODS),
}
_SET_GRADIENT = Tensor.grad.__set__  # type: ignore[union-attr]


def hold(tensors: Iterable[Tensor], owner: Owner) -> None:
    for tensor in tensors:
        if id(tensor) not in _owners:
            _owners[id(tensor)] = owner
            tensor.__class__ = _waiting_class(type(tensor))


def release(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if _owners.pop(id(tensor), None):
            tensor.__class__ = type(tensor).__bases__[0]
        if (real := _veiled.pop(id(tensor), None)) is not None:
            tensor.data = real


def veil(tensors: Iterable[Tensor]) -> None:
    """Until they are released."""
    with torch._C.DisableTorchFunctionSubclass():
        for tensor in tensors:
            _veiled[id(tensor)] = tensor.data
            tensor.data = _not_a_number(tensor.shape, tensor.dtype, tensor.device)


def unveiled(tensor: Tensor) -> Tensor:
    return _veiled.get(id(tensor), tensor)


@functools.lru_cache(maxsize=4096)
def _not_a_number(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.full((), torch.nan, dtype=dtype, device=device).expand(shape)


def await_own(module: nn.Module, _args: object) -> None:
    """A forward pre-hook for a layer that may hand its tensors straight to a C++ extension."""
    if not torch.compiler.is_compiling():
        _land([*module._parameters.values(), *module._buffers.values()])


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
def _waiting_class(plain: type[Any]) -> type[Any]:
    members = {
        "__new__": lambda _, *args, **kwargs: plain(*args, **kwargs),  # As `deepcopy` calls it.
        "__torch_function__": classmethod(_on_use),
        "__module__": plain.__module__,
    }
    return type(plain)(plain.__name__, (plain,), members)  # type: ignore[misc,no-any-return]


def _on_use(
    _: type, function: Callable[..., Any], _types: object, args: Any = (), kwargs: Any = None
) -> Any:
    return _use(function, args, kwargs or {})


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _use(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if function == _SET_GRADIENT and args[1] is None:
        _owners[id(args[0])].drop_gradient(args[0])
    elif function not in _HARMLESS:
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

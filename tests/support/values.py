"""Tensors that any rank can make again, and what reducing them must give."""

import functools

import torch
from torch.distributed import ReduceOp
from torch.utils._pytree import tree_map

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [*FLOATS, *INTEGERS, *COMPLEX, torch.bool]

ORACLES = {
    "SUM": torch.add,
    "AVG": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


def ops_for(dtype):
    if dtype.is_complex:
        return ["SUM", "AVG"]
    if dtype.is_floating_point:
        return ["SUM", "AVG", "PRODUCT", "MIN", "MAX"]
    return [name for name in ORACLES if dtype != torch.bool or name != "AVG"]


def op(name):
    return getattr(ReduceOp, name)


def sample(seed, count, dtype=torch.float32):
    """Floats are small whole numbers, so that the order of a reduction does not matter."""
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_complex:
        return torch.view_as_complex(sample(seed, 2 * count, dtype.to_real()).view(count, 2))
    low, high = (-3, 4) if dtype.is_floating_point else (0, 2) if dtype == torch.bool else (-99, 99)
    return torch.randint(low, high, (count,), generator=generator).to(dtype)


def reduced(tensors, name="SUM"):
    total = functools.reduce(ORACLES[name], tensors)
    if name != "AVG":
        return total
    if total.is_complex():
        return torch.view_as_complex(torch.view_as_real(total) / len(tensors))
    return total.div(len(tensors), rounding_mode=None if total.is_floating_point() else "trunc")


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


class Elsewhere(torch.Tensor):
    """Stands in for a tensor on another device: its data can be reached by operators only."""

    @staticmethod
    def __new__(cls, inner):
        made = cls._make_wrapper_subclass(cls, inner.shape, inner.stride(), dtype=inner.dtype)
        made.inner = inner
        return made

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        unwrapped = tree_map(lambda a: a.inner if isinstance(a, cls) else a, (args, kwargs or {}))
        result = function(*unwrapped[0], **unwrapped[1])
        if function is torch.ops.aten.copy_.default:
            return args[0]
        return tree_map(lambda r: cls(r) if isinstance(r, torch.Tensor) else r, result)


def strided(tensor):
    """The same values, with gaps between them."""
    wide = tensor.new_zeros((*tensor.shape, 2))
    return wide[..., 0].copy_(tensor)


def plain(tensor):
    return tensor.inner if isinstance(tensor, Elsewhere) else tensor

import pytest
import torch
from support.values import FLOATS, INTEGERS, ORACLES, ops_for, reduced, same

from ringway import _native

COUNT = 70_001  # More than all 16-bit patterns, and no multiple of a vector.


def patterns(seed, dtype):
    """Any bits at all, at an address that is aligned to the element and no more."""
    generator = torch.Generator().manual_seed(seed)
    if dtype == torch.bool:
        return torch.randint(0, 2, (COUNT,), generator=generator).bool()
    size = (COUNT + 1) * dtype.itemsize
    values = torch.randint(0, 256, (size,), generator=generator, dtype=torch.uint8).view(dtype)[1:]
    if dtype.itemsize == 2:
        values[:65536] = torch.randperm(65536, generator=generator).to(torch.int16).view(dtype)
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        edges = torch.tensor(
            [0, -0.0, 1, torch.inf, -torch.inf, torch.nan, info.max, info.tiny / 2], dtype=dtype
        )
        values[-64:] = edges.repeat(8) if seed else edges.repeat_interleave(8)
    return values


def apply(name, instruction_set, a, b, divisor=1):
    out = torch.empty_like(a)
    dtype = str(a.dtype).removeprefix("torch.")
    addresses = out.data_ptr(), a.data_ptr(), b.data_ptr()
    _native.reduce(dtype, name.lower(), instruction_set, *addresses, a.nbytes, divisor)
    return out


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.bool], ids=str)
def test_kernels_match_pytorch_and_each_other_in_either_order(dtype):
    a, b = patterns(0, dtype), patterns(1, dtype)
    for name in ops_for(dtype):
        divisor = 2 if name == "AVG" else 1
        results = [
            apply(name, instruction_set, *operands, divisor)
            for instruction_set in _native.instruction_sets()
            for operands in ((a, b), (b, a))
        ]
        if name == "AVG" and dtype in (torch.float16, torch.bfloat16):  # Rounded once, not twice.
            same(results[0], reduced([a.float(), b.float()], name).to(dtype))
        else:
            same(results[0], reduced([a, b], name))
        assert all(torch.equal(r.view(torch.uint8), results[0].view(torch.uint8)) for r in results)


def test_a_thread_that_flushes_denormals_gets_the_same_sum():
    tiny = torch.full((100,), 1e-42)
    expected = tiny + tiny
    torch.set_flush_denormal(True)
    try:
        result = apply("SUM", _native.instruction_sets()[0], tiny, tiny)
    finally:
        torch.set_flush_denormal(False)
    assert torch.equal(result.view(torch.int32), expected.view(torch.int32))


def test_only_reductions_that_mean_something_exist():
    for dtype in [*FLOATS, *INTEGERS, torch.bool]:
        name = str(dtype).removeprefix("torch.")
        assert [op for op in ORACLES if _native.can_reduce(name, op.lower())] == ops_for(dtype)

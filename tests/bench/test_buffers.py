"""The check of results accepts what the definitions give, and catches what a backend may botch."""

import pytest
import torch

from ringway._bench import catalog
from ringway._bench.buffers import Buffers

WITH_DATA = [name for name in catalog.COLLECTIVES if name != "barrier"]


def by_definition(collective, inputs, rank):
    def ours(tensor):
        return tensor.chunk(len(inputs))[rank]

    return {
        "allreduce": lambda: sum(inputs),
        "reduce": lambda: sum(inputs),
        "broadcast": lambda: inputs[0],
        "allgather": lambda: torch.cat(inputs),
        "gather": lambda: torch.cat(inputs),
        "reducescatter": lambda: ours(sum(inputs)),
        "scatter": lambda: ours(inputs[0]),
        "alltoall": lambda: torch.cat([ours(tensor) for tensor in inputs]),
        "sendrecv": lambda: inputs[rank - 1],
    }[collective]()


def wrong(collective, fault=lambda result: result, *, dtype="float32", workers=3, count=70_000):
    ranks = [Buffers(collective, count, dtype, rank, workers) for rank in range(workers)]
    inputs = []
    for rank in range(workers):
        twin = Buffers(collective, count, dtype, rank, workers)
        twin.check(lambda twin=twin: inputs.append(twin.send.clone()))
    return sum(
        b.check(lambda b=b: b.receive.copy_(fault(by_definition(collective, inputs, b.rank))))
        for b in ranks
    )


@pytest.mark.parametrize("collective", WITH_DATA)
def test_right_results_pass(collective):
    assert wrong(collective) == 0


@pytest.mark.parametrize("dtype", catalog.DTYPES)
def test_sums_are_exact_in_every_dtype(dtype):
    assert wrong("allreduce", dtype=dtype, workers=16, count=1000) == 0
    buffers = Buffers("allreduce", 1000, dtype, 0, 64)
    inputs = []
    buffers.check(lambda: inputs.extend(buffers.send.tolist()))
    assert min(inputs) >= 1
    assert max(inputs) * 64 <= catalog.DTYPES[dtype].exact


@pytest.mark.parametrize("collective", WITH_DATA)
def test_each_wrong_element_is_counted(collective):
    def spoil_the_last(result):
        return torch.cat([result[:-1], torch.tensor([torch.nan])])

    receivers = 1 if collective in ("reduce", "gather") else 3
    assert wrong(collective, spoil_the_last) == receivers


@pytest.mark.parametrize("collective", WITH_DATA)
def test_misplaced_data_is_caught(collective):
    assert wrong(collective, lambda result: result.roll(2**16)) > 2**16


def test_the_result_of_an_earlier_call_does_not_pass():
    buffers = Buffers("allgather", 100, "int32", 0, 1)
    assert buffers.check(lambda: buffers.receive.copy_(buffers.send)) == 0
    earlier = buffers.receive.clone()
    assert buffers.check(lambda: None) == 100
    assert buffers.check(lambda: buffers.receive.copy_(earlier)) == 100


def test_repeated_sums_stay_finite():
    buffers = Buffers("allreduce", 100, "float16", 0, 2)
    buffers.check(lambda: None)
    for _ in range(100):
        buffers.send.mul_(2)
    assert buffers.send.isfinite().all()

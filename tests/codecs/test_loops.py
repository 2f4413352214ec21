"""The native loops, in each instruction set, against their equals in PyTorch and against NumPy."""

import itertools
import math
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ringway import _native
from ringway._train.codecs import factors, halves, kernels
from ringway._train.codecs.blocks import Int8, Sign
from ringway._train.codecs.contract import Part
from ringway._train.codecs.topk import TopK

# None stands for PyTorch.
LOOPS = [None, *map(_native.Codecs, _native.instruction_sets())]
SEEDS = st.integers(0, 1000)
LENGTHS = st.lists(st.sampled_from([0, 1, 7, 255, 256, 257, 700]), min_size=1, max_size=4).filter(
    sum
)
some = settings(max_examples=25)


def using(loops):
    return mock.patch.object(kernels, "best", loops)


def parts_of(shapes):
    starts = itertools.accumulate(map(math.prod, shapes), initial=0)
    return tuple(Part(str(i), next(starts), shape) for i, shape in enumerate(shapes))


def noise(count, seed):
    return torch.randn(count, generator=torch.Generator().manual_seed(seed))


def same_bits(a, b):
    return torch.equal(a.view(torch.uint8), b.view(torch.uint8))


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_halves_round_as_pytorch_does(name, dtype):
    every = torch.arange(-(1 << 15), 1 << 15).short().view(dtype).float()
    # Each 16-bit number, each midpoint between two, their neighbours, and NaNs that could carry.
    bits = torch.cat([every, (every[1:] / 2 + every[:-1] / 2)]).view(torch.int32)
    values = torch.cat([bits - 1, bits, bits + 1]).view(torch.float32)
    exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
    for loops, factor in itertools.product(LOOPS, (1.0, 1 / 3)):
        with using(loops):
            narrowed, widened = halves.narrow(name, values, factor), torch.empty_like(values)
            halves.widen(name, widened, narrowed, factor)
        torch.testing.assert_close(narrowed, (values * factor).to(dtype), **exactly)
        torch.testing.assert_close(widened, narrowed.float() * factor, **exactly)


@pytest.mark.parametrize("largest", [-9.0, math.inf, math.nan])
@pytest.mark.parametrize("index", [0, 100])
def test_the_peak_is_the_greatest_magnitude(largest, index):
    values = noise(101, 0)
    values[index] = largest
    for loops in LOOPS:
        with using(loops):
            assert same_bits(halves.peak(values), torch.tensor([abs(largest)]))


def by_numpy(kind, values, lengths):
    results = []
    for part in values.split(lengths):
        for block in part.split(256) if len(part) else ():
            x = block.numpy()
            step = np.abs(x).max() / np.float32(127)
            rounded = np.round(x * (1 / step)) * step
            results.append(rounded if kind is Int8 else np.copysign(np.abs(x).mean(), x))
    return torch.tensor(np.concatenate(results))


@pytest.mark.parametrize("kind", [Int8, Sign])
@some
@given(lengths=LENGTHS, chunks=st.sampled_from([1, 3, 64]), seed=SEEDS)
def test_blocks_mean_what_numpy_says(kind, lengths, chunks, seed):
    codes, every = kind(parts_of([(each,) for each in lengths]), chunks), range(chunks)
    values, earlier = noise(sum(lengths), seed), noise(sum(lengths), seed + 1)
    for writer, reader in zip(LOOPS, [*LOOPS[1:], None], strict=True):
        residual, found = earlier.clone(), torch.full_like(values, math.nan)
        with using(writer):
            wire = codes.encode(values, residual, every)
        with using(reader):
            assert codes.decode(found, wire, every, 1.0)
        assert len(wire) == chunks * codes.size
        torch.testing.assert_close(found, by_numpy(kind, values + earlier, lengths))
        assert same_bits(residual, values + earlier - found)


@pytest.mark.parametrize("kind", [Int8, Sign, lambda *args: TopK(*args, 0.2)])
@some
@given(lengths=LENGTHS, chunk=st.integers(0, 4), scale=st.sampled_from([1, 1e-37, 1e-41, 1e36]))
def test_a_chunk_decodes_to_the_same_bits_everywhere(kind, lengths, chunk, scale):
    codes, own = kind(parts_of([(each,) for each in lengths]), 5), range(chunk, chunk + 1)
    senders = [noise(sum(lengths), seed) * scale for seed in range(3)]
    wires = [codes.encode(each, torch.zeros_like(each), range(5)) for each in senders]
    whole, results = torch.empty(sum(lengths)), []
    codes.decode(whole, torch.cat(wires), range(5), 1 / 3)
    for loops in LOOPS:
        with using(loops):
            results.append(found := torch.full_like(whole, math.nan))
            assert codes.decode(found, torch.cat([w.chunk(5)[chunk] for w in wires]), own, 1 / 3)
        assert same_bits(found, results[0])
        assert torch.equal(found[~found.isnan()], whole[~found.isnan()])


@some
@given(
    count=st.sampled_from([1, 63, 64, 1000, 30_001]),
    share=st.sampled_from([1e-4, 0.01, 0.3, 1.0]),
    kind=st.sampled_from(["plain", "ties", "few", "misleading"]),
    seed=SEEDS,
)
def test_topk_takes_the_largest_and_leaves_the_rest(count, share, kind, seed):
    values = noise(count, seed)
    if kind == "ties":
        values.round_()
    elif kind == "few":
        values[values < 3] = 0
    elif kind == "misleading":  # Only the elements that the native search samples are large.
        values[torch.arange(count // 16) * 0x9E3779B9 % 2**32 * count >> 32] *= 1000
    codes, kept = TopK(parts_of([(count,)]), 1, share), math.ceil(share * count)
    for loops in LOOPS:
        residual, found = values / 2, torch.empty(count)
        with using(loops):
            codes.decode(found, codes.encode(values / 2, residual, range(1)), range(1), 1.0)
        assert torch.equal(found + residual, values) and not (found * residual).any()
        largest = np.sort(np.abs(values.numpy()))[-kept:]
        assert np.array_equal(np.sort(np.abs(found.numpy()))[-kept:], largest)
        assert found.count_nonzero() <= kept


@some
@given(
    rank=st.sampled_from([1, 2, 3, 4, 7]),
    shapes=st.lists(st.tuples(st.integers(30, 70), st.integers(30, 70)), min_size=1, max_size=2),
    seed=SEEDS,
)
def test_powersgd_projects_as_the_usual_algorithm_does(rank, shapes, seed):
    layout = factors.Layout(parts_of([(5,), *shapes]), rank)
    count = 5 + sum(map(math.prod, shapes))
    gradient, earlier, sent, results = noise(count, seed), noise(count, seed + 1), None, []
    for loops in LOOPS:
        stages = factors.stages(layout, gradient.device, loops)
        values, residual = gradient.clone(), earlier.clone()
        guesses = [matrix.noise.float() for matrix in layout.matrices]
        stages.project(values, residual, guesses, 1.0)
        assert stages.fit(residual, 1.0)
        sent = sent or (stages.first.clone(), stages.second.clone())
        for ours, theirs in zip((stages.first, stages.second), sent, strict=True):
            torch.testing.assert_close(ours, theirs)
            ours.copy_(theirs)
        assert stages.expand(values, residual, guesses)
        results.append(values)
        assert same_bits(values, results[0]) and torch.equal(values[:5], gradient[:5])
        for matrix, guess in zip(layout.matrices, guesses, strict=True):
            whole = matrix.of(gradient + earlier).double().numpy()
            left = np.linalg.qr(whole @ matrix.noise.numpy().T)[0]
            right = np.linalg.qr(whole.T @ left)[0]
            assert np.allclose(matrix.of(values).numpy(), left @ left.T @ whole, atol=1e-4)
            assert np.allclose(matrix.of(values + residual).numpy(), whole, atol=1e-4)
            assert np.allclose(np.abs(guess.numpy() @ right), np.eye(rank), atol=1e-3)


@pytest.mark.parametrize(("kind", "scale"), [(Sign, 1e-40), (TopK, torch.logspace(-42, 0, 512))])
def test_a_denormal_mode_of_one_rank_does_not_reach_the_result(kind, scale):
    values = noise(512, 0) * scale
    codes = kind(parts_of([(512,)]), 1, *[1.0] * (kind is TopK))
    wire, plain, flushing = codes.encode(values, values * 0, range(1)), values * 0, values * 0
    codes.decode(plain, wire, range(1), 0.5)
    torch.set_flush_denormal(True)
    try:
        codes.decode(flushing, wire, range(1), 0.5)
    finally:
        torch.set_flush_denormal(False)
    assert plain.any() and same_bits(plain, flushing)


@pytest.mark.parametrize("loops", LOOPS[:2])
def test_powersgd_keeps_an_idle_layers_residual_clear_of_denormal_numbers(loops):
    layout = factors.Layout(parts_of([(16, 64)]), 2)
    stages = factors.stages(layout, torch.device("cpu"), loops)
    residual, guesses = noise(1024, 0), [layout.matrices[0].noise.float()]
    for _ in range(200):
        values = torch.zeros(1024)
        stages.project(values, residual, guesses, 1.0)
        assert stages.fit(residual, 1.0) and stages.expand(values, residual, guesses)
    assert not values.any() and 1e-30 < residual.abs().max() < 1e-20


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(ValueError, match="does not run mmx"):
        _native.Codecs("mmx")

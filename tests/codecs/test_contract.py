"""What every codec promises, on real ranks."""

import io
import itertools
import math
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from support.ranks import Ranks

from ringway._core import methods
from ringway._core.errors import UsageError
from ringway._train import codecs
from ringway._train.codecs import kernels
from ringway._train.codecs.contract import Part

SHAPES = {"a": (40, 50), "b": (40,), "empty": (0, 3), "c": (24, 3, 5, 5), "scalar": ()}
# The most by which one step may miss the mean of random gradients, in units of its length.
MISS = {"bf16": 0.006, "fp16": 0.0008, "int8": 0.015, "topk": 0.95, "sign": 0.95, "powersgd": 0.97}


def make(method):
    return codecs.make(methods.compression(method))


def parts_of(shapes):
    starts = itertools.accumulate(map(math.prod, shapes.values()), initial=0)
    return [
        Part(key, start, shape) for (key, shape), start in zip(shapes.items(), starts, strict=False)
    ]


def gradient(rank, step=0, shapes=SHAPES, dtype=torch.float32):
    generator = torch.Generator().manual_seed(1000 * step + rank)
    return torch.randn(sum(map(math.prod, shapes.values())), generator=generator, dtype=dtype)


def mean(step=0, shapes=SHAPES, dtype=torch.float32):
    ranks = range(dist.get_world_size())
    wide = torch.promote_types(dtype, torch.float64)
    return torch.stack([gradient(rank, step, shapes, dtype).to(wide) for rank in ranks]).mean(0)


def average(codec, flat, shapes=SHAPES):
    flat = flat.clone()
    codec.average(flat, parts_of(shapes), dist.group.WORLD)
    return flat


def miss(found, expected):
    return float((found - expected).norm() / expected.norm())


def assert_same_bits(tensors):
    assert len({each.contiguous().view(torch.uint8).numpy().tobytes() for each in tensors}) == 1


def owed(codec):
    """The mean of the ranks' residuals."""
    held = codec.state_dict()["residuals"]
    flat = torch.cat([held.get(key, torch.zeros(math.prod(s))) for key, s in SHAPES.items()])
    dist.all_reduce(flat)
    return flat / dist.get_world_size()


@pytest.mark.parametrize("setup", [(2, "ringway"), (3, "ringway"), (3, "gloo")], ids=str)
def test_all_ranks_and_a_rerun_get_the_same_estimate_of_the_mean(shared, setup, method):
    def body(rank):
        before, runs = torch.get_rng_state(), []
        for codec in (make(method), make(method)):
            runs.append(torch.stack([average(codec, gradient(rank, step)) for step in range(3)]))
        assert torch.equal(torch.get_rng_state(), before)
        assert 0 < miss(runs[0][0], mean()) < MISS[method.split(":")[0]]
        return runs

    assert_same_bits(run for runs in shared(*setup).run(body) for run in runs)


def test_ranks_with_and_without_the_native_loops_agree(ranks, method):
    def body(rank):
        def run():
            codec = make(method)
            return torch.stack([average(codec, gradient(rank, step)) for step in range(3)])

        with mock.patch.object(kernels, "best", kernels.best if rank else None):
            mixed = run()
        torch.testing.assert_close(mixed, run(), rtol=1e-3, atol=1e-4)
        return mixed

    assert_same_bits(ranks.run(body))


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.bfloat16, torch.float16, torch.complex64], ids=str
)
def test_dtypes(trio, method, dtype):
    def body(rank):
        found = average(make(method), gradient(rank, dtype=dtype))
        limit = MISS[method.split(":")[0]] + 2 * torch.finfo(dtype).eps
        assert miss(found, mean(dtype=dtype)) < limit
        return found

    assert_same_bits(trio.run(body))


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
def test_the_size_of_the_gradients_makes_no_difference(trio, method, scale):
    def body(rank):
        plain, scaled = make(method), make(method)
        for step in range(2):
            found = average(scaled, gradient(rank, step) * scale) / scale
            torch.testing.assert_close(found, average(plain, gradient(rank, step)))

    trio.run(body)


def test_fp16_does_not_overflow_when_all_ranks_have_the_largest_value(ranks):
    def body(rank):
        for largest in (65504.0, 65535.0, 1e38):
            flat = torch.full((100,), largest)
            found = average(make("fp16"), flat, {"w": (100,)})
            torch.testing.assert_close(found, flat, rtol=1e-3, atol=0)

    ranks.run(body)


def test_zeros_stay_zeros_and_do_not_blind_a_codec(ranks, method):
    shapes = {"w": (64, 256)}

    def body(rank):
        codec, flat = make(method), torch.zeros(64 * 256)
        for _ in range(12):
            assert not average(codec, flat, shapes).any()
        flat.view(64, 256)[::16, 8:] = 1
        assert miss(average(codec, flat, shapes), flat) < 0.3

    ranks.run(body)


@pytest.mark.parametrize("shapes", [{}, {"e": (0,)}, {"s": ()}, {"s": (1, 1), "t": (1,)}], ids=str)
def test_tiny_buckets(trio, method, shapes):
    def body(rank):
        found = average(make(method), gradient(rank, shapes=shapes), shapes)
        exact = {} if "16" not in method else {"rtol": 0, "atol": 0.01}
        torch.testing.assert_close(found, mean(shapes=shapes).float(), **exact)

    trio.run(body)


@pytest.mark.parametrize("method", ["int8", "sign", "powersgd:2"])
def test_a_small_part_is_not_drowned_by_its_neighbours(trio, method):
    shapes = {"large": (30, 50), "small": (10,), "zero": (30, 30), "larger": (30, 50)}

    def body(rank):
        flat = gradient(0, shapes=shapes)
        _, small, zero, _ = flat.split([1500, 10, 900, 1500])
        small.mul_(1e-9), zero.zero_()
        found = average(make(method), flat, shapes)
        assert miss(found[1500:1510], small) < 0.8
        assert not found[1510:2410].any()

    trio.run(body)


def test_topk_sends_the_largest(ranks):
    def body(rank):
        flat = gradient(rank, shapes={"w": (3000,)}) / 1000
        spikes = torch.arange(rank, 3000, 300)
        flat[spikes] = 6.0
        found = average(make("topk:0.02"), flat, {"w": (3000,)})
        assert torch.equal(found > 1, torch.arange(3000) % 300 < dist.get_world_size())

    ranks.run(body)


@pytest.mark.parametrize("true_rank", [1, 3, 4])
def test_powersgd_is_exact_for_a_mean_of_low_rank(ranks, true_rank):
    shapes = {"w": (1, 60, 7, 10), "b": (60,)}

    def body(rank):
        def of(rank):
            left = gradient(rank, 1, {"": (60, true_rank)}).view(60, -1)
            right = gradient(0, 2, {"": (true_rank, 70)}).view(-1, 70)
            return torch.cat([(left @ right).view(-1), gradient(rank, 3, {"": (60,)})])

        codec = make("powersgd:4")
        expected = torch.stack([*map(of, range(dist.get_world_size()))]).mean(0)
        for _ in range(3):
            assert miss(average(codec, of(rank), shapes), expected) < 1e-3

    ranks.run(body)


def test_feedback_loses_nothing_however_the_parts_are_grouped(ranks, remembering):
    groupings = [
        [["a", "b", "empty", "c", "scalar"]],
        [["c", "a"], ["scalar"], ["empty", "b"]],
        [["a"], ["b", "scalar", "c"]],
        [["c", "a"], ["b"], ["scalar"]],
    ]

    def body(rank):
        codec, arrived, meant = make(remembering), 0, 0
        for step in range(12):
            flat = gradient(rank, step)
            views = dict(zip(SHAPES, flat.split([*map(math.prod, SHAPES.values())]), strict=True))
            for keys in groupings[step % 4]:
                bucket = torch.cat([views[key] for key in keys])
                found = average(codec, bucket, {key: SHAPES[key] for key in keys})
                pieces = found.split([len(views[key]) for key in keys])
                for key, piece in zip(keys, pieces, strict=True):
                    views[key].copy_(piece)
            arrived, meant = arrived + flat, meant + mean(step)
        assert miss(arrived, meant) > 0.05
        assert miss(arrived + owed(codec), meant) < 1e-5

    ranks.run(body)


@pytest.mark.slow
def test_feedback_makes_a_steady_gradient_arrive(ranks, remembering):
    def body(rank):
        codec = make(remembering)
        arrived = torch.stack([average(codec, gradient(rank)) for _ in range(150)])
        assert miss(arrived.mean(0), mean()) < 0.08

    ranks.run(body)


@pytest.mark.parametrize("native", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_an_overflow_reaches_all_ranks_and_leaves_no_trace(ranks, method, native):
    before, after = {"before": (30, 40)}, {"after": (30, 40)}

    def body(rank):
        codec = make(method)
        for bad, index in [(math.inf, 7), (-math.inf, 2020), (math.nan, -1), (math.nan, 3000)]:
            flat = gradient(rank)
            if rank == 1:
                flat[index] = bad
            with mock.patch.object(kernels, "best", kernels.best if native else None):
                average(codec, gradient(rank, shapes=before), before)
                assert not average(codec, flat).isfinite().all()
                average(codec, gradient(rank, shapes=after), after)
                # The other buckets' residuals are at the old loss scale too.
                for shapes in (before, SHAPES, after):
                    assert not average(codec, gradient(0, shapes=shapes) * 0, shapes).any()
        assert miss(average(codec, gradient(rank)), mean()) < MISS[method.split(":")[0]]

    ranks.run(body)


def test_a_saved_codec_goes_on_with_the_same_bits(ranks, remembering):
    def body(rank):
        codec, resumed, file = make(remembering), make(remembering), io.BytesIO()
        for step in range(2):
            average(codec, gradient(rank, step))
        state = codec.state_dict()
        expected = [average(codec, gradient(rank, step)) for step in (2, 3)]
        torch.save(state, file)
        resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        for step, each in enumerate(expected, 2):
            assert torch.equal(average(resumed, gradient(rank, step)), each)
        assert not torch.equal(average(make(remembering), gradient(rank, 2)), expected[0])

    ranks.run(body)


def test_residuals_are_not_multiplied_by_another_number_of_ranks(shared, remembering):
    def save(rank):
        average(codec := make(remembering), gradient(rank))
        assert owed(codec).any()
        return codec.state_dict()

    def resume(rank, state):
        (codec := make(remembering)).load_state_dict(state)
        assert not average(codec, gradient(rank) * 0).any()

    shared(3).run(resume, shared(2).run(save)[0])


def test_a_state_that_does_not_fit_is_left_out(trio):
    def body(rank):
        average(old := make("powersgd:4"), gradient(rank))
        for method, shapes in [("sign", SHAPES), ("powersgd:4", {"a": (30, 70)})]:
            (codec := make(method)).load_state_dict(old.state_dict())
            flat = gradient(rank, shapes=shapes)
            assert torch.equal(average(codec, flat, shapes), average(make(method), flat, shapes))

    trio.run(body)


def bytes_saved(rank, limits):
    shapes, group = {"w": (600, 1000), "b": (600,)}, dist.group.WORLD
    flat, start = gradient(rank, shapes=shapes), group.bytes_sent
    dist.all_reduce(flat.clone())
    exact, results = group.bytes_sent - start, []
    for method, least in limits.items():
        start = group.bytes_sent
        results.append(average(make(method), flat, shapes))
        assert exact / (group.bytes_sent - start) > least, method
    return torch.stack(results)


RATIOS = {"bf16": 1.98, "fp16": 1.98, "int8": 3.9, "sign": 27, "topk": 48, "powersgd": 50}


def test_fewer_bytes_are_sent(ranks):
    ranks.run(bytes_saved, RATIOS)


@pytest.mark.slow
@pytest.mark.parametrize("size", [4, 8])
def test_the_saving_holds_on_more_ranks(size):
    with Ranks(size, env={"RINGWAY_TRANSPORT": "tcp"}).join() as ranks:
        assert_same_bits(ranks.run(bytes_saved, {**RATIOS, "powersgd": 45}))


@pytest.mark.parametrize(
    ("flat", "parts", "error", "words"),
    [
        (torch.zeros(5), [Part("a", 0, (4,))], ValueError, r"have 4 elements.*shape \[5\]"),
        (torch.zeros(4), [Part("a", 1, (4,))], ValueError, "must start at 0"),
        (torch.zeros(2), [Part("a", 0, ()), Part("a", 1, ())], ValueError, "a key of its own"),
        (torch.zeros(4).long(), [Part("a", 0, (4,))], UsageError, "not torch.int64"),
    ],
)
def test_bad_buckets_are_refused(flat, parts, error, words):
    with pytest.raises(error, match=words):
        make("sign").average(flat, parts, None)


def test_something_else_is_not_taken_for_a_state():
    with pytest.raises(UsageError, match="not the state of compression sign: it has no guesses"):
        make("sign").load_state_dict({"weight": torch.zeros(1)})

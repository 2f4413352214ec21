import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.arrays import on_device, same

import ringway.array as cp
from ringway.array._base import context
from ringway.array._kernels.map import Map
from ringway.array.random import _philox

# From Random123's kat_vectors: the counter, the key and the block.
KNOWN = """
00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8
ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd
243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1
"""
ANSWERS = np.array([int(word, 16) for word in KNOWN.split()], np.uint64).reshape(3, 10).T


def philox(a, b, c, d, low, high):
    a, b, c, d, low, high = (np.asarray(x, np.uint64) for x in (a, b, c, d, low, high))
    for _ in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (q >> 32) ^ b ^ low, q % 2**32, (p >> 32) ^ d ^ high, p % 2**32
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return np.array([a, b, c, d])


def next_blocks(rng, count):
    """The first block of each position, in the next call."""
    state = rng.bit_generator.state
    key, call = state["key"] % 2**64, state["calls"]
    return philox(0, np.arange(count), call >> 32 << 16, call % 2**32, key % 2**32, key >> 32)


def test_the_reference_gives_the_published_answers():
    np.testing.assert_array_equal(philox(*ANSWERS[:6]), ANSWERS[6:])


@pytest.mark.broad
def test_the_kernel_gives_the_published_answers():
    block = Map(
        "known",
        "uint32 a, uint32 b, uint32 c, uint32 d, uint64 key",
        "uint64 e, uint64 f, uint64 g, uint64 h",
        "Block x = {a, b, c, d}; x = philox(x, key); e = x.a; f = x.b; g = x.c; h = x.d;",
        _philox.SOURCE,
    )
    words = [cp.asarray(row) for row in (*ANSWERS[:4], ANSWERS[4] | ANSWERS[5] << 32)]
    same(block(*words, LANES=1, BITS=32), list(ANSWERS[6:]))


@pytest.mark.portable
@pytest.mark.parametrize("serial", [False, True])
def test_values_follow_from_the_seed_the_call_and_the_position(serial, monkeypatch):
    monkeypatch.setattr(context.current(), "serial", serial)
    rng = cp.random.default_rng(1)
    rng.bit_generator.state |= {"calls": 2**32 - 2}
    for size in (0, 1, 63, 1100):
        words = next_blocks(rng, 288).reshape(4, -1, 16).transpose(1, 0, 2).ravel()
        same(rng.random(size, "float32"), ((words[:size] >> 8) / 2**24).astype("float32"), 0)


@pytest.mark.broad
@pytest.mark.parametrize("serial", [False, True])
def test_doubles_take_two_words_each(serial, monkeypatch):
    monkeypatch.setattr(context.current(), "serial", serial)
    rng = cp.random.default_rng(2)
    a, b, c, d = next_blocks(rng, 48).reshape(4, 3, 16)
    pairs = np.stack([a << 32 | b, c << 32 | d], 1)
    same(rng.random(90, "float64"), (pairs.ravel()[:90] >> 11) / 2**53, 0)
    a, b, c, d = next_blocks(rng, 48).reshape(4, 3, 16)
    radius = np.sqrt(-2 * np.log((a << 32 | b) / 2.0**64))
    point = radius * np.exp(2j * np.pi * ((c << 32 | d) / 2.0**64))
    same(rng.standard_normal(90, "float64"), np.stack([point.real, point.imag], 1).ravel()[:90])


@pytest.mark.portable
def test_integers_of_the_whole_range_are_the_words_themselves():
    rng = cp.random.default_rng(3)
    a, b, _, _ = next_blocks(rng, 300)
    same(rng.integers(-(2**63), 2**63, 300), ((a << 32 | b) + 2**63).view(np.int64))


def test_a_state_can_be_pickled_and_put_back():
    for rng in (cp.random.default_rng(4), cp.random.RandomState(4)):
        first = rng.random(8, "float32").get()
        twin = pickle.loads(pickle.dumps(rng))
        second = rng.random(8, "float32").get()
        same(twin.random(8, "float32"), second, 0)
        assert not set(first) & set(second)


def test_the_functions_draw_from_the_devices_state():
    cp.random.seed(5)
    first = cp.random.rand(2, 3, dtype="float32").get()
    cp.random.set_random_state(own := cp.random.RandomState(np.int64(5)))
    assert cp.random.get_random_state() is own
    same(cp.random.random_sample((2, 3), "float32"), first, 0)
    cp.random.reset_states()
    assert (cp.random.rand(2, 3, dtype="float32").get() != first).any()
    assert (cp.random.randn().shape, cp.random.randn().dtype) == ((), on_device("float64"))


def test_cupy_seed_seeds_a_new_state(monkeypatch):
    monkeypatch.setenv("CUPY_SEED", "five")
    cp.random.reset_states()
    with pytest.raises(ValueError, match="CUPY_SEED must be an integer"):
        cp.random.rand()
    monkeypatch.setenv("CUPY_SEED", "5")
    expected = cp.random.Generator(cp.random.Philox4x3210(5, size=2)).random(4, "float32").get()
    same(cp.random.random(4, "float32"), expected, 0)


@pytest.mark.skipif("OCLGRIND_LOG" in os.environ, reason="Oclgrind crashes under threads")
def test_threads_and_children_never_share_values():
    rng, device = cp.random.default_rng(6), cp.Device()

    def draw(source):
        with device:
            return source.random(4, "float32").tobytes()

    with ThreadPoolExecutor(4) as pool:
        shared = set(pool.map(draw, [rng] * 16))
    alone = cp.random.default_rng(6)
    assert shared == {draw(alone) for _ in range(16)}
    assert len(shared | {draw(child) for child in rng.spawn(2) + rng.spawn(2)}) == 20


@pytest.mark.broad
def test_out_takes_the_values_that_a_new_array_would():
    for name, args in [("random", ()), ("standard_normal", ()), ("standard_gamma", (2.0,))]:
        expected = getattr(cp.random.default_rng(7), name)(*args, (3, 5), "float32").get()
        out = cp.empty((5, 3), "float32").T
        assert getattr(cp.random.default_rng(7), name)(*args, out=out) is out
        same(out, expected, 0)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda r: r.normal(0, -1), ValueError, "scale must be at least 0, not -1"),
        (lambda r: r.normal(1j), TypeError, "loc must be real"),
        (lambda r: r.normal([0, 1], size=(2, 1)), ValueError, "do not broadcast"),
        (lambda r: r.random(2, "int32"), TypeError, "float32 or float64, not int32"),
        (lambda r: r.random(2, out=cp.empty(3, "float32")), ValueError, "shape"),
        (lambda r: r.random(2, np.dtype(float), cp.empty(2, "float32")), TypeError, "float64"),
        (lambda r: r.random(-1), ValueError, "negative"),
        (lambda r: r.uniform(0, np.inf), OverflowError, "finite"),
        (lambda r: r.integers(3, 3), ValueError, "low must be below high, not 3 and 3"),
        (lambda r: r.integers(257, dtype="uint8"), ValueError, "out of bounds for uint8"),
        (lambda r: r.integers(3, dtype="float32"), TypeError, "integers, not float32"),
        (lambda r: r.binomial(3, [0.5, np.nan]), ValueError, "p must be from 0 to 1"),
        (lambda r: r.poisson(1e19), ValueError, "lam must be"),
        (lambda r: r.hypergeometric(2, 3, 6), ValueError, "nsample must be at most"),
        (lambda r: r.hypergeometric(-1, 3, 3), ValueError, "ngood must be at least 0"),
        (lambda r: r.bit_generator.random_raw(), AttributeError, "use Generator.integers"),
        (lambda r: r.bytes(-1), ValueError, "length must be at least 0"),
        (lambda r: cp.random.RandomState(0, 101), NotImplementedError, "method must be None"),
        (lambda r: r.triangular(0, 2, 1), ValueError, "left <= mode <= right"),
        (lambda r: r.multinomial(3, [0.7, 0.7, 0]), ValueError, "sum to at most 1"),
        (lambda r: r.choice(3, 4, replace=False), ValueError, "4 items from 3"),
        (lambda r: r.choice(2, p=[0.5, 0.6]), ValueError, "p must sum to 1, not 1.1"),
        (lambda r: r.choice(2, p=[1]), ValueError, "p must have the shape"),
        (lambda r: r.shuffle([1, 2]), TypeError, "array on the device, not list"),
        (lambda r: cp.random.default_rng(-1), ValueError, "non-negative"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call(cp.random.default_rng(0))

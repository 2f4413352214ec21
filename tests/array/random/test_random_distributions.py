"""Each sample is seeded, and must pass a chi-square test against SciPy's distribution."""

import itertools
import os

import numpy as np
import pytest
from scipy import stats
from support.arrays import on_device, same

import ringway.array as cp

COUNT = 200 if os.environ.get("OCLGRIND_LOG") else 200_000
LEAST = 1e-5  # Of several hundred p-values.

CONTINUOUS = {
    "beta": (stats.beta, [(2, 3), (0.2, 0.5), (3e4, 1e4)]),
    "chisquare": (stats.chi2, [(3,), (0.5,)]),
    "exponential": (lambda scale: stats.expon(0, scale), [(2,)]),
    "f": (stats.f, [(3, 7)]),
    "gamma": (lambda k, scale: stats.gamma(k, 0, scale), [(0.3, 2), (1, 1), (4.5, 3), (1e7, 1)]),
    "gumbel": (stats.gumbel_r, [(1, 2)]),
    "laplace": (stats.laplace, [(1, 2)]),
    "logistic": (stats.logistic, [(1, 2)]),
    "lognormal": (lambda mean, sigma: stats.lognorm(sigma, 0, np.exp(mean)), [(1, 0.5)]),
    "noncentral_chisquare": (stats.ncx2, [(0.7, 2), (3, 50)]),
    "noncentral_f": (stats.ncf, [(3, 9, 2)]),
    "normal": (stats.norm, [(1, 2)]),
    "pareto": (stats.lomax, [(3,)]),
    "power": (stats.powerlaw, [(3,)]),
    "rayleigh": (lambda scale: stats.rayleigh(0, scale), [(2,)]),
    "standard_cauchy": (stats.cauchy, [()]),
    "standard_exponential": (stats.expon, [()]),
    "standard_t": (stats.t, [(2.5,), (np.inf,)]),
    "triangular": (lambda a, b, c: stats.triang((b - a) / (c - a), a, c - a), [(1, 2, 5)]),
    "uniform": (lambda low, high: stats.uniform(low, high - low), [(-1, 4)]),
    "vonmises": (lambda mu, kappa: stats.vonmises(kappa, mu), [(0, 2), (0, 1e-9), (1, 1e6)]),
    "wald": (lambda mean, scale: stats.invgauss(mean / scale, 0, scale), [(2, 3), (100, 0.1)]),
    "weibull": (stats.weibull_min, [(1.5,)]),
}
DISCRETE = {
    "binomial": (stats.binom, [(9, 0.3), (20, 0.5), (100, 0.8), (10**9, 3e-9), (2**34, 0.25)]),
    "geometric": (stats.geom, [(0.3,), (1e-4,)]),
    "hypergeometric": (
        lambda good, bad, sample: stats.hypergeom(good + bad, good, sample),
        [(1, 9, 2), (7, 5, 9), (3, 300, 40), (900, 2000, 700)],
    ),
    "logseries": (stats.logser, [(0.3,), (0.95,)]),
    "negative_binomial": (stats.nbinom, [(3.5, 0.2)]),
    "poisson": (stats.poisson, [(0.5,), (9.9,), (10,), (47.3,), (2.0**33,)]),
    "zipf": (stats.zipf, [(2.5,)]),
}


def fits(sample, distribution, edges=None):
    if edges is None:
        chances = np.linspace(0, 1, 41)[1:-1] if COUNT > 1000 else [0.2, 0.4, 0.6, 0.8]
        tails = [1e-3, 1 - 1e-3] * (COUNT > 1000)
        edges = np.unique(distribution.ppf([*chances, *tails]).astype(sample.dtype))
    assert np.isfinite(sample).all()
    seen = np.bincount(np.searchsorted(edges, sample.ravel()), minlength=len(edges) + 1)
    expected = np.diff([0, *distribution.cdf(np.asarray(edges, float)), 1]) * sample.size
    possible = expected > 1e-9
    assert not seen[~possible].any()
    assert stats.chisquare(seen[possible], expected[possible]).pvalue > LEAST


def equally_often(outcomes, kinds):
    seen = np.unique(outcomes, axis=0, return_counts=True)[1]
    assert len(seen) == kinds
    assert stats.chisquare(seen).pvalue > LEAST


def cases(table, quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.broad) for name in table]


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", cases(CONTINUOUS, ["normal", "gamma"]))
def test_a_continuous_distribution(name, dtype):
    oracle, rows = CONTINUOUS[name]
    for row in rows:
        sample = getattr(cp.random.default_rng(0), name)(*row, COUNT, dtype)
        assert (sample.shape, sample.dtype) == ((COUNT,), dtype)
        fits(sample.get(), oracle(*row))


@pytest.mark.portable
@pytest.mark.parametrize("name", cases(DISCRETE, ["binomial"]))
def test_a_discrete_distribution(name):
    oracle, rows = DISCRETE[name]
    for row in rows:
        sample = getattr(cp.random.RandomState(0), name)(*row, COUNT)
        assert sample.dtype == "int64"
        fits(sample.get(), oracle(*row))


@pytest.mark.broad
def test_parameters_at_their_limits_give_the_only_possible_value():
    rng = cp.random.default_rng(0)
    for sample, value in [
        (rng.binomial(7, 1, 9), 7),
        (rng.binomial(7, 0, 9), 0),
        (rng.binomial(0, 0.5, 9), 0),
        (rng.poisson(0, 9), 0),
        (rng.geometric(1, 9), 1),
        (rng.logseries(0, 9), 1),
        (rng.zipf(2000, 9), 1),
        (rng.negative_binomial(3, 1, 9), 0),
        (rng.hypergeometric(4, 0, 3, 9), 3),
        (rng.hypergeometric(4, 5, 9, 9), 4),
        (rng.gamma(0, 1, 9, "float32"), 0),
        (rng.gamma(np.inf, 1, 9, "float32"), np.inf),
        (rng.gamma(np.nan, 1, 9, "float32"), np.nan),
        (rng.vonmises(0, np.nan, 9, "float32"), np.nan),
    ]:
        np.testing.assert_array_equal(sample.get(), [value] * 9)


@pytest.mark.broad
@pytest.mark.parametrize("side", [np, cp])
def test_array_parameters_broadcast(side):
    for name in ("normal", "uniform", "gamma"):

        def draw(*args, name=name):
            return getattr(cp.random.default_rng(1), name)(*args, dtype="float32")

        both = draw(side.asarray([[1], [2]]), side.asarray([3, 4, 5], "float32")).get()
        assert both.shape == (2, 3)
        np.testing.assert_allclose(both[1, 2], draw(2, 5, (2, 3)).get()[1, 2], rtol=1e-6)
    with pytest.raises(ValueError, match="scale must be at least 0"):
        cp.random.normal(0, side.asarray([1, -1]))
    low = side.asarray([-128, 0, 127], "int8")
    same(cp.random.default_rng(0).integers(low, low, endpoint=True), np.array([-128, 0, 127]))
    assert (cp.random.randint(low, 128, (9, 3), "int8").get() >= cp.asnumpy(low)).all()


@pytest.mark.portable
def test_integers_have_no_bias():
    rng = cp.random.default_rng(2)
    fits(rng.integers(-3, 4, COUNT).get(), stats.randint(-3, 4))
    # Without rejection, either the remainder or the quotient would favour one third of these.
    wide = rng.integers(-(2**63), 2**62, COUNT).get()
    equally_often(wide % 3, 3)
    equally_often(wide >> 62, 3)


@pytest.mark.broad
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64"])
def test_integers_reach_both_ends_of_a_dtype(dtype):
    most = 1 if dtype == "bool" else np.iinfo(dtype).max
    sample = cp.random.default_rng(3).integers(most - 1, most, 40, dtype, endpoint=True)
    assert (sample.dtype, set(sample.tolist())) == (dtype, {most - 1, most})


@pytest.mark.broad
def test_bytes_and_the_older_integers():
    rng = cp.random.RandomState(4)
    data = rng.bytes(COUNT + 3)
    assert len(data) == COUNT + 3
    equally_often(np.frombuffer(data, np.uint8) >> 5, 8)
    equally_often(rng.tomaxint(COUNT).get() >> 61, 4)
    assert set(rng.random_integers(3, size=60).tolist()) == {1, 2, 3}


@pytest.mark.broad
def test_vectors_have_the_right_margins():
    rng = cp.random.default_rng(5)
    shares = rng.dirichlet([0.5, 2, 3], COUNT).get()
    np.testing.assert_allclose(shares.sum(1), 1, rtol=1e-5)
    fits(shares[:, 1], stats.beta(2, 3.5))
    assert np.isfinite(rng.dirichlet([1e-4, 1e-4], 20).get()).all()

    counts = rng.multinomial(60, [0.2, 0, 0.5, 0.3], COUNT).get()
    assert (counts.sum(1) == 60).all() and not counts[:, 1].any()
    fits(counts[:, 3], stats.binom(60, 0.3))
    certain = rng.multinomial([[3], [4]], [[1, 0], [0, 1]])
    same(certain, np.array([[[3, 0], [0, 3]], [[4, 0], [0, 4]]]))

    points = rng.multivariate_normal([1, -1], [[2, 1], [1, 3]], COUNT, "raise")
    assert (points.shape, points.dtype) == ((COUNT, 2), on_device("float64"))
    fits(points.get() @ [1, 2], stats.norm(-1, np.sqrt(2 + 4 + 12)))
    with pytest.raises(ValueError, match="positive semidefinite"):
        rng.multivariate_normal([0, 0], [[2, 0], [1, 3]], check_valid="raise")


@pytest.mark.broad
@pytest.mark.parametrize("method", ["eigh", "svd"])
def test_normal_vectors_with_a_singular_covariance(method):
    rng = cp.random.default_rng(5)
    points = rng.multivariate_normal([0, 1], [[1, 2], [2, 4]], COUNT, "raise", method=method).get()
    np.testing.assert_allclose(points[:, 1], 1 + 2 * points[:, 0], atol=1e-2)
    fits(points[:, 0], stats.norm())
    with pytest.warns(RuntimeWarning, match="semidefinite") as seen:
        cp.random.multivariate_normal([0, 1], [[1, 2], [2, 1]], None, "warn", method=method)
    assert seen[-1].filename == __file__
    with pytest.raises(np.linalg.LinAlgError, match="pass method='eigh' or 'svd'"):
        rng.multivariate_normal([0, 1], [[1, 2], [2, 4]])


@pytest.mark.broad
def test_choices_follow_their_chances():
    rng, p = cp.random.default_rng(6), [0, 0.2, 0, 0.5, 0.3, 0]
    oracle = stats.rv_discrete(values=(range(6), p))
    fits(rng.choice(6, COUNT, p=p).get(), oracle, range(5))
    equally_often(rng.choice(cp.asarray([[1, 2, 3], [4, 5, 6]]), COUNT, axis=1).get().T, 3)
    assert sorted(rng.choice(6, 3, False, p).tolist()) == [1, 3, 4]
    assert rng.choice(3, p=np.full(3, 1 / 3, "float32").tolist()).item() in range(3)
    assert (rng.choice(5).shape, rng.choice(0, (0, 2)).shape) == ((), (0, 2))
    with pytest.raises(ValueError, match="only 3 have p above 0"):
        rng.choice(6, 4, False, p)

    # Among many items, the first few that are drawn hardly change the chances of the next.
    weights = np.tile([1, 3], COUNT) / (4 * COUNT)
    fits(rng.choice(2 * COUNT, COUNT // 50 + 16, False, weights).get() % 2, stats.bernoulli(0.75))


@pytest.mark.broad
@pytest.mark.parametrize("among", [150, 5000, 10**15])
def test_choices_without_replacement_are_distinct_and_in_no_order(among):
    chosen = cp.random.RandomState(7).choice(among, 140, replace=False).get()
    assert len(set(chosen)) == 140
    equally_often(chosen[:70] * 3 // among, 3)


@pytest.mark.broad
def test_every_order_is_as_likely():
    rng = cp.random.default_rng(8)
    rows = rng.permuted(cp.broadcast_to(cp.arange(3), (COUNT, 3)), axis=1).get()
    assert set(map(tuple, rows)) == set(itertools.permutations(range(3)))
    equally_often(rows, 6)

    order = cp.random.default_rng(9).permutation(20).get()
    assert sorted(order) == list(range(20)) != list(order)
    table = cp.arange(40).reshape(2, 20)
    cp.random.default_rng(9).shuffle(table, axis=1)
    same(table, np.array([order, order + 20]))

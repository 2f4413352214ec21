"""The distributions that `RandomState` and `Generator` share."""

import math
from typing import Any

import numpy as np

from ringway.array._base.ndarray import ndarray
from ringway.array.random import _drawing, _vectors
from ringway.array.random._drawing import COUNT, REAL, SCALE, affine, checked, demand, draw
from ringway.array.random._philox import Philox4x3210


class Distributions:
    """Parameters are numbers or arrays, and broadcast to `size`. With no size, they set it."""

    _bits: Philox4x3210

    def random(self, size: Any = None, dtype: Any = float, out: Any = None) -> ndarray:
        """Uniform values in [0, 1)."""
        return affine(self._bits, "uniform", size, dtype, 0, 1, out)

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = float
    ) -> ndarray:
        """Uniform values from `low` to `high`."""
        low, high = _drawing.on_one_side(checked("low", REAL, low), checked("high", REAL, high))
        width = _drawing.floating(high) - _drawing.floating(low)
        if isinstance(width, float) and not math.isfinite(width):
            raise OverflowError(f"high - low must be finite, not {width}")
        return affine(self._bits, "uniform", size, dtype, low, width)

    def standard_normal(self, size: Any = None, dtype: Any = float, out: Any = None) -> ndarray:
        """Normal values with the mean 0 and the standard deviation 1."""
        return affine(self._bits, "normal", size, dtype, 0, 1, out)

    def normal(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float
    ) -> ndarray:
        """Normal values with the mean `loc` and the standard deviation `scale`."""
        loc, scale = checked("loc", REAL, loc), checked("scale", SCALE, scale)
        return affine(self._bits, "normal", size, dtype, loc, scale)

    def bytes(self, length: int) -> bytes:
        """Random bytes, on the host."""
        checked("length", COUNT, length)
        words = _drawing.integers(self._bits, 0, 2**64, -(-length // 8), "uint64")
        return words.tobytes()[:length]

    def standard_exponential(
        self, size: Any = None, dtype: Any = float, method: str = "inv", out: Any = None
    ) -> ndarray:
        """Exponential distribution with the mean 1. Both methods give the same values."""
        if method not in ("inv", "zig"):
            raise ValueError(f"method must be 'inv' or 'zig', not {method!r}")
        return draw(self._bits, "exponential", size, dtype, 1.0, out=out)

    def standard_gamma(
        self, shape: Any, size: Any = None, dtype: Any = float, out: Any = None
    ) -> ndarray:
        """Gamma distribution with the scale 1."""
        return draw(self._bits, "gamma", size, dtype, shape, 1.0, out=out)

    def hypergeometric(
        self, ngood: Any, nbad: Any, nsample: Any, size: Any = None, dtype: Any = int
    ) -> ndarray:
        """Good items among `nsample` that are drawn without replacement."""
        counts = {"ngood": ngood, "nbad": nbad, "nsample": nsample}
        good, bad, sample = _drawing.on_one_side(*(checked(k, COUNT, v) for k, v in counts.items()))
        left = sample - np.int64(0) - good  # Narrow integers would wrap.
        demand(left > bad, "nsample must be at most ngood + nbad", sample)
        return draw(self._bits, "hypergeometric", size, dtype, good, bad, sample)

    def triangular(
        self, left: Any, mode: Any, right: Any, size: Any = None, dtype: Any = float
    ) -> ndarray:
        """Triangular distribution."""
        left, mode, right = _drawing.on_one_side(left, mode, right)
        broken = (left > mode) | (mode > right) | (left == right)
        demand(broken, "triangular needs left <= mode <= right and left < right", left, mode, right)
        return draw(self._bits, "triangular", size, dtype, left, mode, right)

    def dirichlet(self, alpha: Any, size: Any = None, dtype: Any = float) -> ndarray:
        """Vectors that sum to 1, along a new last axis."""
        return _vectors.dirichlet(self._bits, alpha, size, dtype)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> ndarray:
        """How `n` trials fall among the outcomes on the last axis. The last takes what is left."""
        return _vectors.multinomial(self._bits, checked("n", COUNT, n), pvals, size)

    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "ignore",
        tol: float = 1e-8,
        method: str = "cholesky",
        dtype: Any = float,
    ) -> ndarray:
        """Correlated normal vectors. A singular `cov` needs the method "eigh" or "svd"."""
        return _vectors.normal(self._bits, mean, cov, size, check_valid, tol, method, dtype)

    def beta(self, a: Any, b: Any, size: Any = None, dtype: Any = float) -> ndarray:
        """Beta distribution."""
        return draw(self._bits, "beta", size, dtype, a, b)

    def binomial(self, n: Any, p: Any, size: Any = None, dtype: Any = int) -> ndarray:
        """Successes in `n` trials, each with the chance `p`."""
        return draw(self._bits, "binomial", size, dtype, n, p)

    def chisquare(self, df: Any, size: Any = None, dtype: Any = float) -> ndarray:
        """Chi-square distribution."""
        return draw(self._bits, "chisquare", size, dtype, df)

    def exponential(self, scale: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
        """Exponential distribution with the mean `scale`."""
        return draw(self._bits, "exponential", size, dtype, scale)

    def f(self, dfnum: Any, dfden: Any, size: Any = None, dtype: Any = float) -> ndarray:
        """Fisher's F distribution."""
        return draw(self._bits, "f", size, dtype, dfnum, dfden)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
        """Gamma distribution."""
        return draw(self._bits, "gamma", size, dtype, shape, scale)

    def geometric(self, p: Any, size: Any = None, dtype: Any = int) -> ndarray:
        """Trials up to and including the first success."""
        return draw(self._bits, "geometric", size, dtype, p)

    def gumbel(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float
    ) -> ndarray:
        """Gumbel distribution of maxima."""
        return draw(self._bits, "gumbel", size, dtype, loc, scale)

    def laplace(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float
    ) -> ndarray:
        """Laplace distribution."""
        return draw(self._bits, "laplace", size, dtype, loc, scale)

    def logistic(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = float
    ) -> ndarray:
        """Logistic distribution."""
        return draw(self._bits, "logistic", size, dtype, loc, scale)

    def lognormal(
        self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None, dtype: Any = float
    ) -> ndarray:
        """Values whose logarithm is normal."""
        return draw(self._bits, "lognormal", size, dtype, mean, sigma)

    def logseries(self, p: Any, size: Any = None, dtype: Any = int) -> ndarray:
        """Logarithmic series distribution."""
        return draw(self._bits, "logseries", size, dtype, p)

    def negative_binomial(self, n: Any, p: Any, size: Any = None, dtype: Any = int) -> ndarray:
        """Failures before `n` successes."""
        return draw(self._bits, "negative_binomial", size, dtype, n, p)

    def noncentral_chisquare(
        self, df: Any, nonc: Any, size: Any = None, dtype: Any = float
    ) -> ndarray:
        """Noncentral chi-square distribution."""
        return draw(self._bits, "noncentral_chisquare", size, dtype, df, nonc)

    def noncentral_f(
        self, dfnum: Any, dfden: Any, nonc: Any, size: Any = None, dtype: Any = float
    ) -> ndarray:
        """Noncentral F distribution."""
        return draw(self._bits, "noncentral_f", size, dtype, dfnum, dfden, nonc)

    def pareto(self, a: Any, size: Any = None, dtype: Any = float) -> ndarray:
        """Pareto distribution of the second kind, which starts at 0."""
        return draw(self._bits, "pareto", size, dtype, a)

    def poisson(self, lam: Any = 1.0, size: Any = None, dtype: Any = int) -> ndarray:
        """Poisson distribution with the mean `lam`."""
        return draw(self._bits, "poisson", size, dtype, lam)

    def power(self, a: Any, size: Any = None, dtype: Any = float) -> ndarray:
        """Values in [0, 1] with a density that grows as `x ** (a - 1)`."""
        return draw(self._bits, "power", size, dtype, a)

    def rayleigh(self, scale: Any = 1.0, size: Any = None, dtype: Any = float) -> ndarray:
        """Rayleigh distribution."""
        return draw(self._bits, "rayleigh", size, dtype, scale)

    def standard_cauchy(self, size: Any = None, dtype: Any = float) -> ndarray:
        """Cauchy distribution with its mode at 0."""
        return draw(self._bits, "standard_cauchy", size, dtype)

    def standard_t(self, df: Any, size: Any = None, dtype: Any = float) -> ndarray:
        """Student's t distribution."""
        return draw(self._bits, "standard_t", size, dtype, df)

    def vonmises(self, mu: Any, kappa: Any, size: Any = None, dtype: Any = float) -> ndarray:
        """Angles in [-pi, pi], gathered around `mu`."""
        return draw(self._bits, "vonmises", size, dtype, mu, kappa)

    def wald(self, mean: Any, scale: Any, size: Any = None, dtype: Any = float) -> ndarray:
        """Inverse Gaussian distribution."""
        return draw(self._bits, "wald", size, dtype, mean, scale)

    def weibull(self, a: Any, size: Any = None, dtype: Any = float) -> ndarray:
        """Weibull distribution."""
        return draw(self._bits, "weibull", size, dtype, a)

    def zipf(self, a: Any, size: Any = None, dtype: Any = int) -> ndarray:
        """Zipf distribution over the positive integers."""
        return draw(self._bits, "zipf", size, dtype, a)

"""Random arrays, from a counter-based generator.

The functions here are the methods of the current device's `RandomState`.
"""

from ringway.array import _namespace
from ringway.array.random._generator import Generator, default_rng
from ringway.array.random._legacy import (
    RandomState,
    get_random_state,
    reset_states,
    seed,
    set_random_state,
)
from ringway.array.random._legacy import function as _function
from ringway.array.random._philox import BitGenerator, Philox4x3210

beta = _function(RandomState.beta)
binomial = _function(RandomState.binomial)
bytes = _function(RandomState.bytes)
chisquare = _function(RandomState.chisquare)
choice = _function(RandomState.choice)
dirichlet = _function(RandomState.dirichlet)
exponential = _function(RandomState.exponential)
f = _function(RandomState.f)
gamma = _function(RandomState.gamma)
geometric = _function(RandomState.geometric)
gumbel = _function(RandomState.gumbel)
hypergeometric = _function(RandomState.hypergeometric)
laplace = _function(RandomState.laplace)
logistic = _function(RandomState.logistic)
lognormal = _function(RandomState.lognormal)
logseries = _function(RandomState.logseries)
multinomial = _function(RandomState.multinomial)
multivariate_normal = _function(RandomState.multivariate_normal)
negative_binomial = _function(RandomState.negative_binomial)
noncentral_chisquare = _function(RandomState.noncentral_chisquare)
noncentral_f = _function(RandomState.noncentral_f)
normal = _function(RandomState.normal)
pareto = _function(RandomState.pareto)
permutation = _function(RandomState.permutation)
poisson = _function(RandomState.poisson)
power = _function(RandomState.power)
rand = _function(RandomState.rand)
randint = _function(RandomState.randint)
randn = _function(RandomState.randn)
random = _function(RandomState.random)
random_integers = _function(RandomState.random_integers)
random_sample = _function(RandomState.random_sample)
rayleigh = _function(RandomState.rayleigh)
shuffle = _function(RandomState.shuffle)
standard_cauchy = _function(RandomState.standard_cauchy)
standard_exponential = _function(RandomState.standard_exponential)
standard_gamma = _function(RandomState.standard_gamma)
standard_normal = _function(RandomState.standard_normal)
standard_t = _function(RandomState.standard_t)
triangular = _function(RandomState.triangular)
uniform = _function(RandomState.uniform)
vonmises = _function(RandomState.vonmises)
wald = _function(RandomState.wald)
weibull = _function(RandomState.weibull)
zipf = _function(RandomState.zipf)
ranf = sample = random_sample

__all__ = [
    "BitGenerator",
    "Generator",
    "Philox4x3210",
    "RandomState",
    "beta",
    "binomial",
    "bytes",
    "chisquare",
    "choice",
    "default_rng",
    "dirichlet",
    "exponential",
    "f",
    "gamma",
    "geometric",
    "get_random_state",
    "gumbel",
    "hypergeometric",
    "laplace",
    "logistic",
    "lognormal",
    "logseries",
    "multinomial",
    "multivariate_normal",
    "negative_binomial",
    "noncentral_chisquare",
    "noncentral_f",
    "normal",
    "pareto",
    "permutation",
    "poisson",
    "power",
    "rand",
    "randint",
    "randn",
    "random",
    "random_integers",
    "random_sample",
    "ranf",
    "rayleigh",
    "reset_states",
    "sample",
    "seed",
    "set_random_state",
    "shuffle",
    "standard_cauchy",
    "standard_exponential",
    "standard_gamma",
    "standard_normal",
    "standard_t",
    "triangular",
    "uniform",
    "vonmises",
    "wald",
    "weibull",
    "zipf",
]

_namespace.publish(__name__)

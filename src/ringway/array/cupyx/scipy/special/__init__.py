"""The commonest of SciPy's special functions, for real numbers."""

from ringway.array._namespace import publish
from ringway.array.cupyx.scipy.special._elementwise import (
    erf,
    erfc,
    expit,
    gamma,
    gammaln,
    logit,
    ndtr,
    xlogy,
)
from ringway.array.cupyx.scipy.special._exponential_sums import log_softmax, logsumexp, softmax

__all__ = [
    "erf",
    "erfc",
    "expit",
    "gamma",
    "gammaln",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "softmax",
    "xlogy",
]

publish(__name__)

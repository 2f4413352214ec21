"""Give SciPy and scikit-learn arrays of the named module, and compare with what NumPy's give.

SciPy reads SCIPY_ARRAY_API when it is imported, so this is a program of its own.
"""

import importlib
import sys

import numpy as np
import sklearn
from scipy import fft, signal, special, stats
from scipy.cluster import vq
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

cp = importlib.import_module(sys.argv[1])
sklearn.set_config(array_api_dispatch=True)

random = np.random.default_rng(0)
X = (random.standard_normal((24, 4)) @ random.standard_normal((4, 4)) + 3).astype("float32")
Y = (X @ [1, -2, 0, 0.5] + random.standard_normal(24)).astype("float32")


def fitted(scaler, solver):
    def fit(x, y):
        model = make_pipeline(scaler(), PCA(3, svd_solver=solver), Ridge(solver="svd")).fit(x, y)
        guesses = model.predict(x)
        assert r2_score(y, guesses) > 0.5
        return guesses, model[0].scale_, model[1].components_, model[2].coef_

    return fit


CASES = {
    "StandardScaler": fitted(StandardScaler, "full"),
    "MinMaxScaler": fitted(MinMaxScaler, "covariance_eigh"),
    "special": lambda x, y: (special.softmax(x, axis=1), special.logsumexp(x, axis=0)),
    "stats": lambda x, y: (stats.zscore(x), stats.skew(x), stats.gmean(abs(y))),
    "fft": lambda x, y: (fft.rfft(y), fft.ifft(fft.fft(x))),
    "cluster": lambda x, y: (vq.whiten(x),),
    "signal": lambda x, y: (signal.fftconvolve(y, y[:5]),),
}
if sys.argv[1] == "cupy":  # SciPy hands CuPy's arrays to cupyx.scipy.signal, which is absent.
    del CASES["signal"]

for name, case in CASES.items():
    for ours, theirs in zip(case(cp.asarray(X), cp.asarray(Y)), case(X, Y), strict=True):
        assert isinstance(ours, cp.ndarray), (name, type(ours))
        theirs = theirs.astype(ours._context.implied(theirs.dtype))  # It may have no float64.
        np.testing.assert_allclose(ours.get(), theirs, 1e-3, 1e-3, err_msg=name, strict=True)
    print(name, "agrees")

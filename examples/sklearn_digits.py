"""Fit a scikit-learn pipeline on an OpenCL device, through the Array API.

    SCIPY_ARRAY_API=1 python examples/sklearn_digits.py

It needs no download, and ends above 90% accuracy on the held-out digits, as it does with NumPy.
A warning says that PCA's one small eigenproblem is solved on the host.
"""

import sklearn
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ringway.array as cp

sklearn.set_config(array_api_dispatch=True)

pixels, digits = load_digits(return_X_y=True)
images = cp.asarray(pixels, cp.float32)  # [1797, 64]
labels = cp.asarray(digits)  # [1797]
targets = (labels[:, None] == cp.arange(10)).astype(cp.float32)  # [1797, 10]
held_out = cp.arange(len(labels)) % 5 == 0

model = make_pipeline(StandardScaler(), PCA(40, svd_solver="covariance_eigh"), Ridge(solver="svd"))
model.fit(images[~held_out], targets[~held_out])

chances = softmax(model.predict(images[held_out]), axis=1)  # [360, 10], still on the device
accuracy = (chances.argmax(axis=1) == labels[held_out]).mean(dtype=cp.float32)
print(f"accuracy {accuracy:.1%} on {chances.device}")

import numpy as np
import pytest
from support.arrays import agree

import ringway.array as cp


@pytest.mark.broad
@pytest.mark.parametrize("n", [0, 1, 2, 5, 6, -3])
def test_matrix_power(n):
    agree("linalg.matrix_power", np.array([[[1, 1], [1, 0]], [[2, 0], [1, 1]]]), n, tolerance=1e-5)


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda a: cp.linalg.matrix_power(a, 1.5), TypeError, "integer exponent, not 1.5"),
        (lambda a: cp.linalg.outer(a, a), ValueError, "needs vectors"),
        (lambda a: cp.linalg.cross(a, a), ValueError, "vectors of 3 elements"),
        (lambda a: cp.linalg.cross(a[0, 0], a), ValueError, "axis -1 is out of bounds"),
    ],
)
def test_what_is_no_product_is_refused(call, kind, text):
    with pytest.raises(kind, match=text):
        call(cp.empty((2, 2), "float32"))

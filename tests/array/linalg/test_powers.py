import numpy as np
import pytest
from support.arrays import agree, sample

import ringway.array as cp


@pytest.mark.broad
@pytest.mark.parametrize("n", [0, 1, 2, 5, 6, -3])
def test_matrix_power(n):
    agree("linalg.matrix_power", np.array([[[1, 1], [1, 0]], [[2, 0], [1, 1]]]), n, tolerance=1e-5)


@pytest.mark.broad
@pytest.mark.parametrize(
    "shapes", [[(2, 3), (3,)], [(2,), (2, 3), (3,)], [(4, 1), (1, 4), (4, 2), (2, 3)]]
)
def test_multi_dot(shapes):
    agree("linalg.multi_dot", [sample(shape) for shape in shapes])


def test_multi_dot_multiplies_in_the_cheapest_order(monkeypatch):
    made = []

    def dot(a, b, out):
        made.append(a.shape[:-1] + b.shape[1:])
        return cp.empty(made[-1], "float32")

    monkeypatch.setattr(cp, "dot", dot)
    cp.linalg.multi_dot([cp.empty(shape, "float32") for shape in [(9, 2), (2, 9), (9, 9), (9,)]])
    assert made == [(9,), (2,), (9,)]


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda a: cp.linalg.matrix_power(a, 1.5), TypeError, "integer exponent, not 1.5"),
        (lambda a: cp.linalg.multi_dot([a]), ValueError, "at least two arrays, not 1"),
        (lambda a: cp.linalg.multi_dot([a, a[0], a]), cp.linalg.LinAlgError, "only at the ends"),
        (lambda a: cp.linalg.outer(a, a), ValueError, "needs vectors"),
        (lambda a: cp.linalg.cross(a, a), ValueError, "vectors of 3 elements"),
    ],
)
def test_what_is_no_product_is_refused(call, kind, text):
    with pytest.raises(kind, match=text):
        call(cp.empty((2, 2), "float32"))

import numpy as np
import pytest
import scipy.linalg
from support.arrays import mirror, same, sample

import ringway.array as cp
from ringway.array.cupyx.scipy import linalg

pytestmark = [pytest.mark.broad, pytest.mark.usefixtures("narrow")]


def agree(name, *args, **kwargs):
    ours = getattr(linalg, name)(*mirror(args), **kwargs)
    same(ours, getattr(scipy.linalg, name)(*args, **kwargs), 1e-4)


@pytest.mark.parametrize("shape", [(6, 6), (7, 3), (3, 7)])
def test_the_factors_are_scipys(shape):
    a = sample(shape)
    agree("lu_factor", a)
    agree("lu", a)
    agree("lu", a, permute_l=True)


@pytest.mark.parametrize("trans", [0, 1, 2])
def test_systems_are_solved_as_they_are_or_transposed(trans):
    a, b = sample((5, 5), "complex64"), sample((5, 2), "complex64", seed=1)
    agree("lu_solve", scipy.linalg.lu_factor(a), b, trans)
    agree("solve_triangular", a, b[:, 0], trans, lower=True)
    agree("solve_triangular", a, b, "NTC"[trans], unit_diagonal=True)


def test_a_row_may_have_been_exchanged_with_an_earlier_one():
    agree("lu_solve", (sample((3, 3)), np.int32([2, 0, 1])), sample(3))


def test_each_triangle_of_a_stack_has_its_vector():
    a, b = sample((2, 3, 3)), sample((2, 3))
    same(
        linalg.solve_triangular(*mirror((a, b))), np.linalg.solve(np.triu(a), b[..., None])[..., 0]
    )


def test_faults_are_reported():
    with pytest.warns(RuntimeWarning, match="pivot of zero"):
        linalg.lu_factor(cp.ones((2, 2), "float32"))
    with pytest.raises(ValueError, match="infs or NaNs"):
        linalg.lu(cp.full((2, 2), np.nan, "float32"))
    with pytest.raises(ValueError, match=r"not the shapes \(2, 2\) and \(3,\)"):
        linalg.solve_triangular(cp.ones((2, 2), "float32"), cp.ones(3, "float32"))

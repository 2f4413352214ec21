import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import agree, mirror, on_device, same, sample, views

import ringway.array as cp
from ringway.array.cupyx.scipy.linalg import lu_factor
from ringway.array.linalg import LinAlgError, _panels, _qr

broad = pytest.mark.broad


def solvable(shape, dtype="float32"):
    """Well conditioned, but only if its rows are exchanged."""
    n = shape[-1]
    rows = np.random.default_rng(1).permutation(n)
    a = sample(shape, dtype) + 4 * np.sqrt(n) * np.eye(n)
    a[..., 0, rows[:1]] *= rows[:1] == 0
    return a[..., rows, :].astype(on_device(dtype))


def positive(shape, dtype="float32"):
    a = sample(shape, dtype)
    return (a @ a.conj().mT + shape[-1] * np.eye(shape[-1])).astype(a.dtype)


def check_all(stack, n, dtype):
    a = solvable((*stack, n, n), dtype)
    close = (100 + 10 * n) * np.finfo(a.dtype).eps
    agree("linalg.solve", a, sample((*stack, n, 2), dtype), tolerance=close)
    agree("linalg.inv", a, tolerance=close)
    agree("linalg.slogdet", a, tolerance=close)
    agree("linalg.cholesky", positive(a.shape, dtype), tolerance=close)
    agree("linalg.qr", a, tolerance=close)


@pytest.mark.portable
@pytest.mark.parametrize("n", [1, 3, 7])
def test_a_stack_of_small_matrices_is_factored(n):
    check_all((3,), n, "float32")


@pytest.mark.big
@pytest.mark.parametrize("n", [32, 33, 64, 150])
def test_a_matrix_of_several_panels_is_factored(n):
    check_all((2,), n, "float32")


@broad
@pytest.mark.parametrize(
    ("stack", "n", "dtype"),
    [
        ((), 5, "float64"),
        ((2,), 11, "float32"),
        ((), 10, "complex64"),
        ((), 3, "complex128"),
        ((5, 7), 2, "float32"),
    ],
)
def test_every_dtype_is_factored_across_panels_and_teams(narrow, stack, n, dtype):
    check_all(stack, n, dtype)


@broad
def test_a_whole_team_factors_a_tall_panel():
    a = sample((300, 2))
    agree("linalg.qr", a, tolerance=1e-4)
    same(lu_factor(cp.asarray(a)), scipy.linalg.lu_factor(a))


@broad
@pytest.mark.parametrize("turns", [1, 8])
def test_a_gpu_factors_a_tall_matrix_in_narrower_panels(monkeypatch, narrow, turns):
    monkeypatch.setattr(_panels, "_MOST_TURNS", turns)
    check_all((), 9, "float32")
    agree("linalg.qr", sample((9, 5)), "raw", tolerance=1e-4)


@pytest.mark.portable
@pytest.mark.big
def test_no_panel_takes_more_turns_than_a_driver_allows():
    a = sample((5000, 32))
    agree("linalg.qr", a[:2070], "r", tolerance=1e-4)
    same(lu_factor(cp.asarray(a), check_finite=False), scipy.linalg.lu_factor(a), 1e-4)


@pytest.mark.slow
@pytest.mark.big
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_large_factors_are_backward_stable(dtype):
    a, n = sample((500, 500), dtype), 500
    close, ours = 20 * np.sqrt(n) * np.finfo(a.dtype).eps, cp.asarray(a)
    x = cp.linalg.solve(ours, cp.asarray(a[:, :3] + 1)).get()
    assert abs(a @ x - a[:, :3] - 1).max() < close * np.linalg.norm(x, axis=0).max() * 4
    q, r = (part.get() for part in cp.linalg.qr(ours))
    assert abs(q @ r - a).max() < close
    assert abs(q.conj().T @ q - np.eye(n)).max() < close
    agree("linalg.cholesky", positive(a.shape, dtype), upper=True, tolerance=close)


@broad
@pytest.mark.parametrize("mode", ["reduced", "complete", "r", "raw"])
@pytest.mark.parametrize("shape", [(2, 6, 3), (3, 7), (9, 5), (0, 2), (2, 0), (0, 2, 2)])
def test_qr_has_numpys_modes(narrow, shape, mode):
    if mode == "raw" and 0 in shape:
        assert cp.linalg.qr(cp.empty(shape, "float32"), mode)[1].size == 0
    else:
        agree("linalg.qr", sample(shape), mode, tolerance=1e-4)


@broad
@pytest.mark.parametrize(("mode", "dtype"), [("reduced", "complex64"), ("r", "int8")])
def test_a_tall_matrix_is_factored_in_bands_with_the_same_signs(monkeypatch, narrow, mode, dtype):
    monkeypatch.setattr(_qr, "_BAND", 1)
    agree("linalg.qr", sample((2, 70, 2), dtype), mode, tolerance=1e-4)


@pytest.mark.slow
@pytest.mark.big
def test_a_very_tall_matrix_is_factored():
    agree("linalg.qr", sample((100_001, 7)), tolerance=1e-4)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_qr_squares_nothing_out_of_range(scale):
    a = sample((5, 3))
    q, r = cp.linalg.qr(cp.asarray(a * np.float32(scale)))
    same(q, np.linalg.qr(a).Q)
    np.testing.assert_allclose(r.get() / scale, np.linalg.qr(a).R, atol=1e-5)


def test_qr_keeps_a_row_that_is_far_lighter_than_another():
    agree("linalg.qr", np.float32([[1e25, 1e25], [1, 2]]), "r")


def test_qr_leaves_a_column_alone_that_needs_no_reflection():
    agree("linalg.qr", np.float32([[2, 0, 1], [0, 0, 3], [0, 0, 4]]))


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_reads_one_triangle(upper):
    a = positive((5, 5))
    spoilt = a + (np.tril if upper else np.triu)(np.full_like(a, np.nan), -1 if upper else 1)
    same(cp.linalg.cholesky(cp.asarray(spoilt), upper=upper), np.linalg.cholesky(a, upper=upper))


@broad
def test_the_upper_factor_of_a_complex_matrix_is_the_adjoint(narrow):
    agree("linalg.cholesky", positive((6, 6), "complex64"), upper=True)


@broad
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 3, 3), (3,)),
        ((3, 3), (2, 3, 1)),
        ((1, 5, 5), (2, 5, 2)),
        ((2, 1, 2, 2), (3, 2, 2)),
        ((2, 2), (2, 70)),
        ((0, 0), (0,)),
        ((0, 2, 2), (2, 1)),
        ((5, 5), (5, 0)),
    ],
)
def test_solve_broadcasts(narrow, a, b):
    agree("linalg.solve", solvable(a) if 0 not in a else sample(a), sample(b))


@broad
@settings(max_examples=8)
@given(views((2, 3, 3)), st.sampled_from(["det", "inv", "qr"]))
def test_any_view_is_factored_and_left_as_it_was(a, name):
    ours = mirror(a)
    close = 1e-5 * np.linalg.cond(a).max()
    same(getattr(cp.linalg, name)(ours), getattr(np.linalg, name)(a), close)
    same(ours, a, 0)


@broad
def test_integers_and_mixed_dtypes_are_promoted():
    a = np.array([[1, 2], [3, 4]], "int8")
    agree("linalg.det", a)
    agree("linalg.solve", a.astype("float32"), a[0], tolerance=1e-5)
    agree("linalg.solve", a.astype("float32"), sample(2, "complex64"))


@pytest.mark.parametrize(
    "diagonal",
    [[], [1e30, 1e30, 1e-30, -1e-30], [1e30, 1e30], [2, 0, -1], [np.nan, 1], [1, -np.inf]],
)
def test_determinants_at_the_edges_of_the_range(diagonal):
    a = np.diag(np.float32(diagonal))
    agree("linalg.det", a)
    if not np.isnan(diagonal).any():
        agree("linalg.slogdet", a)


def test_an_exchange_of_rows_changes_the_sign():
    agree("linalg.det", np.float32([[[0, 2], [3, 0]], [[1, 2], [2, 4]], [[3, 0], [0, 2]]]))


def test_the_first_matrix_that_fails_is_named():
    a = np.tile(np.eye(2, dtype="float32"), (2, 3, 1, 1))
    a[1, 1:] = [[1, 2], [2, 4]]
    with pytest.raises(LinAlgError, match=r"^Singular matrix: inv .* matrix \[1, 1\] of the stack"):
        cp.linalg.inv(cp.asarray(a))
    with pytest.raises(np.linalg.LinAlgError, match=r"^Singular matrix: solve .* the matrix$"):
        cp.linalg.solve(cp.asarray(a[1, 1]), cp.asarray(a[0, 0]))
    with pytest.raises(LinAlgError, match=r"^Matrix is not positive definite: .* \[1, 1\]"):
        cp.linalg.cholesky(cp.asarray(a))


@pytest.mark.parametrize("a", [[[1e-30, 0, 1e30], [0, 1, 0], [1e30, 0, 1]], [[np.nan]]])
def test_cholesky_fails_on_a_nan_that_it_is_given_or_makes(a):
    with pytest.raises(LinAlgError, match="not positive definite"):
        cp.linalg.cholesky(cp.asarray(a, "float32"))


@broad
def test_a_failure_in_a_late_panel_is_seen(narrow):
    a = cp.asarray(np.diag(np.float32([1] * 9 + [0])))
    for function in (cp.linalg.inv, cp.linalg.cholesky):
        with pytest.raises(LinAlgError):
            function(a)


def test_tensors_are_solved_and_inverted():
    a = solvable((6, 6))
    agree("linalg.tensorinv", a.reshape(2, 3, 6))
    agree("linalg.tensorinv", a.reshape(6, 3, 2), 1)
    agree("linalg.tensorsolve", a.reshape(6, 2, 3), sample(6))
    agree("linalg.tensorsolve", a.reshape(6, 2, 3).transpose(2, 0, 1), sample(6), (2, 0))


def empty(*shape, dtype="float32"):
    return cp.empty(shape, dtype)


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda la: la.inv(empty(2, 3)), LinAlgError, r"inv needs a square matrix.*\(2, 3\)"),
        (lambda la: la.qr(empty(2)), LinAlgError, r"qr needs a matrix.*\(2,\)"),
        (lambda la: la.qr(empty(2, 2), "full"), ValueError, "mode must be one of .* not 'full'"),
        (lambda la: la.det(np.eye(2)), TypeError, "det takes arrays on the device, not numpy"),
        (lambda la: la.det(empty(2, 2, dtype="e")), TypeError, "not float16"),
        (lambda la: la.solve(empty(2, 2), empty(3)), ValueError, r"2 rows as b, not .*\(3,\)"),
        (lambda la: la.solve(empty(2, 2), empty()), ValueError, r"2 rows as b, not .*\(\)"),
        (lambda la: la.tensorinv(empty(2, 2), 0), ValueError, "positive ind, not 0"),
        (lambda la: la.tensorsolve(empty(2, 3), empty(2)), LinAlgError, "as many equations"),
    ],
)
def test_bad_arguments_are_named(call, kind, text):
    with pytest.raises(kind, match=text):
        call(cp.linalg)

import numpy as np
import pytest
from support.arrays import agree, same, sample

import ringway.array as cp

USES_THE_HOST = {
    **dict.fromkeys(["eig", "eigvals", "eigh", "eigvalsh", "svd", "svdvals"], lambda f, a: f(a)),
    **dict.fromkeys(["pinv", "matrix_rank", "cond"], lambda f, a: f(a)),
    "lstsq": lambda f, a: f(a, a),
    "norm": lambda f, a: f(a, 2),
    "matrix_norm": lambda f, a: f(a, ord="nuc"),
}


def deficient(dtype="float32"):
    """Of rank 2."""
    return sample((5, 2), dtype) @ sample((2, 4), dtype, seed=1)


@pytest.mark.parametrize("name", USES_THE_HOST)
def test_the_host_can_be_forbidden(name):
    with pytest.raises(RuntimeError, match=rf"^linalg.{name} copies .*RINGWAY_FALLBACK=error"):
        USES_THE_HOST[name](getattr(cp.linalg, name), cp.asarray(sample((2, 2))))


def test_each_function_warns_once_at_its_caller(host, recwarn):
    a = cp.asarray(sample((2, 2)))
    for function in (cp.linalg.svd, cp.linalg.eigh, cp.linalg.svd):
        function(a)
    said = [(str(w.message).split()[0], w.filename) for w in recwarn]
    assert said == [("linalg.svd", __file__), ("linalg.eigh", __file__)]


@pytest.mark.portable
@pytest.mark.parametrize("dtype", ["float32", "complex64", "int8"])
def test_the_decompositions_are_numpys(host, dtype):
    a = sample((2, 3, 3), dtype)
    assert agree("linalg.eigh", a, "U")._fields == ("eigenvalues", "eigenvectors")
    assert agree("linalg.svd", a[:, 1:].copy(), full_matrices=False)._fields == ("U", "S", "Vh")
    agree("linalg.svd", a, compute_uv=False, hermitian=True)
    agree("linalg.eigvalsh", a)
    agree("linalg.svdvals", a)


def test_eigenvalues_are_complex_even_where_all_are_real(host):
    a = np.float32([[2, 1], [0, 3]])
    same(cp.linalg.eig(cp.asarray(a)), [part.astype("complex64") for part in np.linalg.eig(a)])
    same(cp.linalg.eigvals(cp.asarray(a)), np.complex64([2, 3]))


@pytest.mark.broad
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_noise_is_left_out_of_ranks_and_inverses(host, dtype):
    a = np.stack([deficient(dtype), sample((5, 4), dtype)])
    agree("linalg.matrix_rank", a)
    agree("linalg.matrix_rank", a, np.float32([100, 1]))
    agree("linalg.matrix_rank", a, rtol=0.5)
    agree("linalg.matrix_rank", a[0, 0])
    agree("linalg.pinv", a, rtol=None, tolerance=1e-4)
    agree("linalg.pinv", a, np.float32([1e-4, 0.5]), tolerance=1e-4)
    agree("linalg.pinv", a[:, :0])


@pytest.mark.broad
@pytest.mark.parametrize(
    "a", [sample((5, 3)), sample((5, 3), "complex64"), sample((5, 6)), deficient(), sample((5, 0))]
)
@pytest.mark.parametrize("sides", [(), (2,)])
def test_least_squares(host, a, sides):
    agree("linalg.lstsq", a, sample((5, *sides)), 1e-5, tolerance=1e-4)


def test_arguments_that_conflict_are_refused(host):
    a = cp.asarray(sample((2, 2)))
    with pytest.raises(ValueError, match="rcond or rtol, not both"):
        cp.linalg.pinv(a, 0.1, rtol=0.1)
    with pytest.raises(ValueError, match="tol or rtol, not both"):
        cp.linalg.matrix_rank(a, 0.1, rtol=0.1)
    with pytest.raises(cp.linalg.LinAlgError, match=r"not the shapes \(2, 2\) and \(1, 2\)"):
        cp.linalg.lstsq(a, a[:1])

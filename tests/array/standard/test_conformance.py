"""Walk array-api-strict: its names, its signatures, and what its functions give."""

import contextlib
import inspect
import operator
from functools import reduce

import array_api_strict as strict
import numpy as np
import pytest
from support.arrays import same, sample

import ringway.array as cp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ITS_OWN = {"__version__", "ArrayAPIStrictFlags"}
NAMES = [
    *(name for name in strict.__all__ if name not in ITS_OWN and "strict_flags" not in name),
    *(f"fft.{name}" for name in strict.fft.__all__),
    *(f"linalg.{name}" for name in {*strict.linalg.__all__, "eig", "eigvals"}),
]
NAMES.sort()


def find(xp, name):
    return reduce(getattr, name.split("."), xp)


FUNCTIONS = [name for name in NAMES if inspect.isfunction(find(strict, name))]
ELEMENTWISE = [name for name in FUNCTIONS if "elementwise" in find(strict, name).__module__]
ELEMENTWISE.remove("clip")
Array = type(strict.ones(1))
NOT_STANDARD = {"__new__", "__reduce__", "__buffer__", "__array__"}
METHODS = [
    name
    for name, member in vars(Array).items()
    if inspect.isfunction(member) and (name.endswith("__") or name == "to_device")
    if name not in NOT_STANDARD
]


def test_every_name_is_there():
    assert cp.__array_api_version__ == strict.__array_api_version__
    missing = []
    for name in NAMES:
        try:
            find(cp, name)
        except AttributeError:
            missing.append(name)
    members = [name for name, member in vars(Array).items() if isinstance(member, property)]
    missing += [name for name in [*METHODS, *members] if not hasattr(cp.ndarray, name)]
    assert missing == []
    assert (cp.e, cp.pi, cp.inf, cp.newaxis) == (strict.e, strict.pi, strict.inf, strict.newaxis)


def forms_of_call(function):
    """The fewest arguments, then all of them: by position where allowed, then by name."""
    listed = inspect.signature(function).parameters.values()
    starred = [None, None] * any(p.kind is p.VAR_POSITIONAL for p in listed)
    listed = [p for p in listed if p.kind is not p.VAR_POSITIONAL]
    for chosen in ([p for p in listed if p.default is p.empty], listed):
        for by_name in ({"KEYWORD_ONLY"}, {"KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD"}):
            named = {p.name: None for p in chosen if p.kind.name in by_name}
            yield [None] * (len(chosen) - len(named)) + starred, named


def test_every_call_that_the_standard_allows_is_accepted():
    pairs = {name: (find(strict, name), find(cp, name)) for name in FUNCTIONS}
    pairs |= {name: (getattr(Array, name), getattr(cp.ndarray, name)) for name in METHODS}
    del pairs["to_device"]  # Its `stream` is positional only in array-api-strict.
    theirs, ours = (type(xp.__array_namespace_info__()) for xp in (strict, cp))
    pairs |= {n: (f, getattr(ours, n)) for n, f in vars(theirs).items() if n[0] != "_"}
    refused = set()
    for name, (theirs, ours) in pairs.items():
        for args, kwargs in forms_of_call(theirs):
            try:
                inspect.signature(ours).bind(*args, **kwargs)
            except TypeError as error:
                refused.add(f"{name}: {error}")
    assert sorted(refused) == []


class DType(str):
    """A dtype of whichever namespace is called."""


def within(xp, value):
    if type(value) in (list, tuple):
        return type(value)(within(xp, item) for item in value)
    if isinstance(value, dict):
        return {key: within(xp, item) for key, item in value.items()}
    if isinstance(value, DType):
        return getattr(xp, value)
    return xp.asarray(value.copy()) if isinstance(value, np.ndarray) else value


def compare(ours, theirs):
    if isinstance(theirs, Array):
        same(ours, np.from_dlpack(theirs), 1e-4)
    elif isinstance(theirs, tuple):
        assert isinstance(ours, tuple)
        assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
        for pair in zip(ours, theirs, strict=True):
            compare(*pair)
    elif isinstance(theirs, type(strict.bool)):
        assert ours == within(cp, DType(str(theirs).split(".")[-1]))
    elif hasattr(theirs, "bits"):
        for field, value in vars(theirs).items():
            compare(getattr(ours, field), value)
    else:
        assert ours == theirs


def spelt_out(function, args, kwargs):
    """The keywords, and the standard's default for each that is left out."""
    signature = inspect.signature(function)
    given = signature.bind(*args, **kwargs).arguments
    return kwargs | {
        name: p.default
        for name, p in signature.parameters.items()
        if name not in given and p.kind is not p.POSITIONAL_ONLY
        if p.default is None or type(p.default) in (bool, int, float, str)
    }


def call(*args, **kwargs):
    return args, kwargs


F32, I16, C64 = DType("float32"), DType("int16"), DType("complex64")
X, V, Z = sample((2, 3, 3)), sample(4, seed=1), sample((3, 4), "complex64")
M, K = X[0] @ X[0].T + np.eye(3, dtype="float32"), np.int16([[3, 0, 3], [1, 0, -2]])
AT = np.array([2, 0, -1])
LIKE = [call(K), call(X, dtype=I16)]
REDUCE = [call(X), call(X, axis=(0, -1), keepdims=True)]

CALLS = {
    "arange": [call(4), call(1, 7, 2, dtype=F32), call(0.5, stop=2, step=0.5)],
    "asarray": [call([[1, 2]]), call(1.5), call(K, dtype=F32, copy=True)],
    "eye": [call(2), call(2, 3, k=1, dtype=I16)],
    "from_dlpack": [call(X)],
    "full": [call(2, True), call((2, 1), fill_value=3), call(2, 1, dtype=F32), call((), 1j)],
    "full_like": [call(K, 2), call(K, fill_value=2.5, dtype=F32)],
    "linspace": [call(0, 1, 3), call(0, 1j, num=4, endpoint=False, dtype=C64)],
    "meshgrid": [call(V, V[:2]), call(V, V[:2], V[:3], indexing="ij")],
    **{name: [call(2), call((2, 0), dtype=I16)] for name in ("ones", "zeros")},
    **dict.fromkeys(("ones_like", "zeros_like"), LIKE),
    "empty": [call(0), call((2, 0), dtype=I16)],
    "empty_like": [call(K[:0]), call(K[:0], dtype=F32)],
    **{name: [call(X), call(X, k=-1)] for name in ("tril", "triu")},
    "astype": [call(K, F32), call(K, I16, copy=False)],
    "broadcast_arrays": [call(X, V[:1])],
    "broadcast_shapes": [call((2, 1), (3,)), call()],
    "broadcast_to": [call(V, shape=(2, 4))],
    "can_cast": [call(K, DType("int32")), call(F32, I16)],
    "finfo": [call(F32), call(Z)],
    "iinfo": [call(I16), call(K)],
    "isdtype": [call(I16, "integral"), call(F32, kind=("bool", C64))],
    "result_type": [call(K, DType("uint16")), call(X, 1.0), call(F32, 1j)],
    "clip": [call(X), call(X, -0.5, 0.5), call(K, min=1), call(X, max=X[0]), call(K, -(2**40), 1)],
    "take": [call(V, AT), call(X, AT, axis=1)],
    "take_along_axis": [call(K, AT[None]), call(X, AT[None, :, None], axis=1)],
    **{name: [call(X, M), call(V, V)] for name in ("matmul", "linalg.matmul")},
    **{
        name: [call(X, M), call(X, M, axes=((1,), (0,)))]
        for name in ("tensordot", "linalg.tensordot")
    },
    **{name: [call(X)] for name in ("matrix_transpose", "linalg.matrix_transpose")},
    **{name: [call(Z, Z), call(X, M, axis=-2)] for name in ("vecdot", "linalg.vecdot")},
    "concat": [call([X, X[:1]]), call((X, V), axis=None)],
    "expand_dims": [call(V, 0), call(V, axis=(0, -1))],
    "flip": [call(X), call(X, axis=(0, 2))],
    "moveaxis": [call(X, 0, -1), call(X, (0, 1), (1, 0))],
    "permute_dims": [call(X, axes=(2, 0, -2))],
    "repeat": [call(K, 2), call(K, np.array([1, 0, 2]), axis=1)],
    "reshape": [call(X, (-1, 2)), call(X, shape=(18,), copy=True)],
    "roll": [call(X, 2), call(X, shift=(1, -1), axis=(0, 2))],
    "squeeze": [call(X[:1], 0), call(X[:1, :1], axis=(0, 1))],
    "stack": [call([V, V]), call((X, X), axis=-1)],
    "tile": [call(K, (2,)), call(V, (2, 1))],
    "unstack": [call(X), call(X, axis=-1)],
    **{name: [call(X), call(X, axis=1, keepdims=True)] for name in ("argmax", "argmin")},
    "nonzero": [call(K)],
    "searchsorted": [
        call(np.sort(V), X),
        call(np.sort(V), 0.5),
        call(V, V, side="right", sorter=np.argsort(V)),
    ],
    "where": [call(X > 0, X, M), call(X > 0, 1, X)],
    **{f"unique_{what}": [call(np.sort(K, None))] for what in ("all", "counts", "inverse")},
    "unique_values": [call(K[:, 1])],
    "isin": [call(K, K[0]), call(3, K), call(K, 3)],  # array-api-strict ignores `invert`.
    **{name: [call(K), call(K, axis=0, descending=True)] for name in ("sort", "argsort")},
    **{
        name: [call(V), call(K, axis=1, include_initial=True), call(K, axis=0, dtype=F32)]
        for name in ("cumulative_sum", "cumulative_prod")
    },
    **dict.fromkeys(("max", "min", "mean", "all", "any", "count_nonzero"), REDUCE),
    **{name: [*REDUCE, call(K), call(K, dtype=F32)] for name in ("sum", "prod")},
    **{name: [*REDUCE, call(X, axis=1, correction=1.5)] for name in ("std", "var")},
    "diff": [call(X), call(X, axis=0, n=2, prepend=X[:1], append=X)],
    **{
        f"fft.{name}": [call(Z), call(Z, n=4, axis=0, norm="ortho")]
        for name in ("fft", "ifft", "irfft", "hfft")
    },
    **{
        f"fft.{name}": [call(Z), call(Z, s=(4,), axes=(0,), norm="forward")]
        for name in ("fftn", "ifftn", "irfftn")
    },
    **{f"fft.{name}": [call(V), call(X, n=4, axis=1)] for name in ("rfft", "ihfft")},
    "fft.rfftn": [call(X), call(X, s=(4, 2), axes=(0, 1))],
    **{f"fft.{name}": [call(5), call(4, d=0.5, dtype=F32)] for name in ("fftfreq", "rfftfreq")},
    **{f"fft.{name}": [call(X), call(X, axes=1)] for name in ("fftshift", "ifftshift")},
    **{
        f"linalg.{name}": [call(M)]
        for name in ("det", "slogdet", "inv", "eig", "eigvals", "eigh", "eigvalsh", "svdvals")
    },
    "linalg.cholesky": [call(M), call(M, upper=True)],
    "linalg.cross": [call(X, M), call(X, M, axis=-2)],
    "linalg.diagonal": [call(X), call(X, offset=1)],
    "linalg.matrix_norm": [call(X), call(X, ord=-np.inf, keepdims=True), call(X, ord="nuc")],
    "linalg.matrix_power": [call(X, 3), call(M, -1)],
    **{f"linalg.{name}": [call(X), call(X, rtol=0.5)] for name in ("matrix_rank", "pinv")},
    "linalg.outer": [call(V, V)],
    "linalg.qr": [call(X), call(X[..., :2], mode="complete")],
    "linalg.solve": [call(M, X), call(X, V[:3])],
    "linalg.svd": [call(X[..., :2]), call(X[..., :2], full_matrices=False)],
    "linalg.trace": [call(X), call(K, offset=1, dtype=F32)],
    "linalg.vector_norm": [call(X), call(X, axis=(0, 2), keepdims=True, ord=3)],
}


def test_every_function_is_compared():
    assert {*FUNCTIONS} == {*CALLS, *ELEMENTWISE, "__array_namespace_info__"}


@pytest.mark.broad
@pytest.mark.parametrize("name", CALLS)
def test_a_function_gives_the_standards_values_and_dtypes(name):
    theirs, ours = find(strict, name), find(cp, name)
    for args, kwargs in CALLS[name]:
        expected = theirs(*within(strict, args), **within(strict, kwargs))
        compare(ours(*within(cp, args), **within(cp, kwargs)), expected)
        compare(ours(*within(cp, args), **within(cp, spelt_out(theirs, args, kwargs))), expected)


def operands(dtype):
    """Within the range of shifts and powers."""
    x, y = sample(5, dtype), sample(5, dtype, seed=1)
    return x, y % 7 + 1 if y.dtype.kind in "iu" else y


def compare_where_defined(ours, theirs, arity):
    compared = 0
    for dtype in ("bool", "int16", "float32", "complex64"):
        x, y = operands(dtype)
        for args in [(x,)] if arity == 1 else [(x, y), (x, y[0].item()), (x[0].item(), y)]:
            expected = None
            with contextlib.suppress(TypeError, ValueError):
                expected = theirs(*within(strict, args))
            if expected is not None:
                compare(ours(*within(cp, args)), expected)
                compared += 1
    assert compared


@pytest.mark.broad
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_elementwise_function_gives_the_standards_values_and_dtypes(name):
    theirs = find(strict, name)
    compare_where_defined(find(cp, name), theirs, len(inspect.signature(theirs).parameters))


@pytest.mark.broad
@pytest.mark.parametrize(
    "name", [name for name in METHODS if name in vars(operator) and "item" not in name]
)
def test_an_operator_gives_the_standards_values_and_dtypes(name):
    function = getattr(operator, name)
    if name == "__index__":
        assert function(cp.asarray(3)) == 3
    elif "matmul" in name:
        compare(function(*within(cp, (X, M))), function(*within(strict, (X, M))))
    else:
        compare_where_defined(function, function, len(inspect.signature(function).parameters))

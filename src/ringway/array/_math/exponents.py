"""Exponentials and logarithms."""

from ringway.array._math.ufunc import ufunc

__all__ = ["exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "logaddexp2"]


def _row(name: str, doc: str, complexes: str = "") -> ufunc:
    return ufunc(name, doc, vectors=True, f=f"{name}(x)", c=complexes or f"complex_{name}<T>(x)")


exp = _row("exp", "e ** x.")
exp2 = _row("exp2", "2 ** x.", "complex_exp<T>(x * ln2<R>())")
expm1 = _row("expm1", "exp(x) - 1, accurate near zero.")
log = _row("log", "The natural logarithm.")
log2 = _row("log2", "The logarithm to base 2.", "complex_log<T>(x) * log2e<R>()")
log10 = _row("log10", "The logarithm to base 10.", "complex_log<T>(x) * log10e<R>()")
log1p = _row("log1p", "log(1 + x), accurate near zero.")

# Equal infinities have no difference.
logaddexp = ufunc(
    "logaddexp",
    "log(exp(x) + exp(y)), without overflow.",
    vectors=True,
    f="x == y ? x + ln2<R>() : fmax(x, y) + log1p(exp(-fabs(x - y)))",
)
logaddexp2 = ufunc(
    "logaddexp2",
    "log2(2 ** x + 2 ** y), without overflow.",
    vectors=True,
    f="x == y ? x + 1 : fmax(x, y) + log1p(exp2(-fabs(x - y))) * log2e<R>()",
)

"""The parts and the classes of floating-point numbers."""

from ringway.array._kernels.library import define
from ringway.array._math.ufunc import ufunc

__all__ = [
    "copysign", "frexp", "isfinite", "isinf", "isnan", "ldexp", "nextafter", "signbit", "spacing",
]  # fmt: skip

# float16 is computed as float, whose neighbours are nearer.
define(
    "T next_toward(T x, T y)",
    float16="""
    if (x != x || y != y || x == y) return x == y ? x : NAN;
    if (x == 0) return copysign(0x1p-24f, y);
    ushort bits;
    vstore_half_rte(x, 0, (half*)&bits);
    bits += (x < y) == (x > 0) ? 1 : -1;
    return vload_half(0, (half*)&bits);""",
    f="return x == y ? y : nextafter(x, y);",
)

isnan = ufunc("isnan", "Whether x is a NaN.", biufc="is_nan<T>(x)")
isinf = ufunc("isinf", "Whether x is infinite.", biu="0", f="isinf(x)", c="any(isinf(x))")
isfinite = ufunc("isfinite", "Whether x is finite.", biu="1", f="isfinite(x)", c="all(isfinite(x))")
signbit = ufunc("signbit", "Whether the sign bit is set.", f="signbit(x) != 0")
copysign = ufunc("copysign", "|x| with the sign of y.", f="copysign(x, y)")
nextafter = ufunc("nextafter", "The next float after x toward y.", f="next_toward<T>(x, y)")
spacing = ufunc(
    "spacing",
    "The step from x to the next float.",
    float16="isinf(x) ? NAN : next_toward<T>(x, INFINITY) - x",
    f="next_toward<T>(x, x < 0 ? -INFINITY : INFINITY) - x",
)
ldexp = ufunc("ldexp", "x * 2 ** y.", f="ldexp(x, (int)clamp((long)y, -9999L, 9999L))")
frexp = ufunc(
    "frexp",
    "The mantissa and the exponent.",
    f="z = frexp(x, &w); if (!isfinite(x)) { z = x; w = 0; }",
)

"""Trigonometric and hyperbolic functions. Angles are in radians."""

from ringway.array._math.ufunc import ufunc

__all__ = [
    "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "deg2rad", "degrees", "hypot",
    "rad2deg", "radians", "sin", "sinh", "tan", "tanh",
]  # fmt: skip


def _row(name: str, doc: str, on_cpu: str = "") -> ufunc:
    short = name.replace("arc", "a")
    return ufunc(
        name, doc, vectors=True, on_cpu=on_cpu, f=f"{short}(x)", c=f"complex_{short}<T>(x)"
    )


def _circular(name: str, doc: str, choice: str, quarters: int = 0) -> ufunc:
    """In a vector with a large angle, PoCL gets the small ones wrong, so it serves only the large.

    The others lose their quarter turns, in three parts of pi / 2, and go through Taylor's series.
    """
    on_cpu = f"""
    const T shifted = x * (2 / M_PI_F) + 0x1.8p23f, turns = shifted - 0x1.8p23f;
    const intLANES quadrant = as_intLANES(shifted) + {quarters};
    T r = fma(turns, (T)-0x1.921fb6p0f, x);
    r = fma(turns, (T)0x1.ee59dap-50f, fma(turns, (T)0x1.777a5cp-25f, r));
    const T q = r * r;
    const T s = x == 0 ? x
        : r + r * q * (-1.f / 6 + q * (1.f / 120 + q * (-1.f / 5040 + q * (1.f / 362880))));
    const T c = 1 + q * (-.5f + q * (
        1.f / 24 + q * (-1.f / 720 + q * (1.f / 40320 - q * (1.f / 3628800)))));
    z = {choice};
    const intLANES large = (x > 1e5f) | (x < -1e5f);
    if (any(large)) z = large ? {name}(x) : z;"""
    return _row(name, doc, on_cpu)


_SINE = "(quadrant & 1) != 0 ? c : s; z = (quadrant & 2) != 0 ? -z : z"
sin = _circular("sin", "The sine.", _SINE)
cos = _circular("cos", "The cosine.", _SINE, quarters=1)
tan = _circular("tan", "The tangent.", "(quadrant & 1) != 0 ? -c / s : s / c")
arcsin = asin = _row("arcsin", "The inverse sine.")
arccos = acos = _row("arccos", "The inverse cosine.")
arctan = atan = _row("arctan", "The inverse tangent.")
sinh = _row("sinh", "The hyperbolic sine.")
cosh = _row("cosh", "The hyperbolic cosine.")
tanh = _row("tanh", "The hyperbolic tangent.")
arcsinh = asinh = _row("arcsinh", "The inverse hyperbolic sine.")
arccosh = acosh = _row("arccosh", "The inverse hyperbolic cosine.")
arctanh = atanh = _row("arctanh", "The inverse hyperbolic tangent.")

arctan2 = atan2 = ufunc("arctan2", "The angle of the point (y, x).", vectors=True, f="atan2(x, y)")
hypot = ufunc("hypot", "sqrt(x * x + y * y), without overflow.", vectors=True, f="hypot(x, y)")
deg2rad = ufunc("deg2rad", "Degrees as radians.", f="x * degree<R>()")
radians = ufunc("radians", "Degrees as radians.", f="x * degree<R>()")
rad2deg = ufunc("rad2deg", "Radians as degrees.", f="x * radian<R>()")
degrees = ufunc("degrees", "Radians as degrees.", f="x * radian<R>()")

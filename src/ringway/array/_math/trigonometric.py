"""Trigonometric and hyperbolic functions. Angles are in radians."""

from ringway.array._math.ufunc import ufunc

__all__ = [
    *("acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh"),
    *("asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "deg2rad", "degrees", "hypot"),
    *("rad2deg", "radians", "sin", "sinh", "tan", "tanh"),
]


def _row(name: str, doc: str) -> ufunc:
    short = name.replace("arc", "a")
    return ufunc(name, doc, vectors=True, f=f"{short}(x)", c=f"complex_{short}<T>(x)")


sin = _row("sin", "The sine.")
cos = _row("cos", "The cosine.")
tan = _row("tan", "The tangent.")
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

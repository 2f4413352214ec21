"""Functions of a complex number, for kernels.

The signs of zeros choose the side of a branch cut, infinities and NaNs follow C99's annex G, and
nothing overflows unless the result does. The inverse functions use the identities in Kahan's
"Branch Cuts for Complex Elementary Functions".
"""

from ringway.array._kernels.library import define


def _function(name: str, body: str) -> None:
    define(f"T complex_{name}(T z)", c=f"const R x = z.x, y = z.y;{body}")


# Smith's method, which squares nothing.
define(
    "T complex_divide(T a, T b)",
    c="""
    if (b.x == 0 && b.y == 0) return a / fabs(b.x);
    if (fabs(b.x) >= fabs(b.y)) {
        const R ratio = b.y / b.x;
        return (T)(a.x + a.y * ratio, a.y - a.x * ratio) / (b.x + b.y * ratio);
    }
    const R ratio = b.x / b.y;
    return (T)(a.x * ratio + a.y, a.y * ratio - a.x) / (b.x * ratio + b.y);""",
)
define("R modulus(T z)", c="return isinf(z.x) || isinf(z.y) ? INFINITY : hypot(z.x, z.y);")
define(
    "R log_modulus(T z)",
    c="""
    const R size = modulus<T>(z);
    if (size > 0.7f && size < 1.4f) {
        const R more = fmax(fabs(z.x), fabs(z.y)), less = fmin(fabs(z.x), fabs(z.y));
        return log1p((more - 1) * (more + 1) + less * less) / 2;
    }
    if (isinf(size)) return log(modulus<T>(z / 2)) + ln2<R>();
    if (size < smallest_normal<R>()) return log(modulus<T>(z * (R)0x1p54f)) - 54 * ln2<R>();
    return log(size);""",
)
define(
    "T times_exp(T factor, R x)",
    c="""
    const R whole = exp(x);
    if (!isinf(whole)) return factor * whole;
    const R root = exp(x / 4);
    return factor * root * root * root * root;""",
)

_function(
    "sign",
    """
    if (isinf(x) != isinf(y))
        return isinf(x) ? (T)(copysign((R)1, x), 0) : (T)(0, copysign((R)1, y));
    if (x == 0 && y == 0) return (T)(0);
    if (isinf(x)) return (T)(NAN);
    if (isinf(modulus<T>(z))) z /= 2;
    return z / modulus<T>(z);""",
)
_function(
    "sqrt",
    """
    if (isinf(y)) return (T)(INFINITY, y);
    if (x == 0 && y == 0) return (T)(0, y);
    const R size = fmax(fabs(x), fabs(y));
    const R scale = size > largest_finite<R>() / 4 ? 0.5f
        : size < 4 * smallest_normal<R>() ? 0x1p27f : 1;
    z *= scale * scale;
    const R root = sqrt((fabs(z.x) + modulus<T>(z)) / 2) / scale, other = y / (2 * root);
    return x >= 0 ? (T)(root, other) : (T)(fabs(other), copysign(root, y));""",
)
_function(
    "exp",
    """
    if (y == 0) return (T)(exp(x), y);
    if (isinf(x) && !isfinite(y)) return x < 0 ? (T)(0, copysign((R)0, y)) : (T)(x, NAN);
    return times_exp<T>((T)(cos(y), sin(y)), x);""",
)
_function(
    "expm1",
    """
    if (!(fabs(x) < 1)) return complex_exp<T>(z) - (T)(1, 0);
    const R sine = sin(y / 2);
    return (T)(expm1(x) * cos(y) - 2 * sine * sine, exp(x) * sin(y));""",
)
_function("log", "return (T)(log_modulus<T>(z), atan2(y, x));")
_function(
    "log1p",
    """
    if (!(fabs(x) < 0.5f && fabs(y) < 0.5f)) return complex_log<T>((T)(1 + x, y));
    return (T)(log1p(x * (2 + x) + y * y) / 2, atan2(y, 1 + x));""",
)
define(
    "T complex_power(T a, T b)",
    c="""
    if (b.x == 0 && b.y == 0) return one<T>();
    if (a.x == 0 && a.y == 0) return b.x > 0 ? (T)(0) : (T)(NAN);
    if (b.y != 0 || !(fabs(b.x) < 100) || b.x != trunc(b.x))
        return complex_exp<T>(times<T>(b, complex_log<T>(a)));
    const int count = fabs(b.x);
    T product = a;
    for (int bit = 30 - clz(count); bit >= 0; bit--) {
        product = times<T>(product, product);
        if (count >> bit & 1) product = times<T>(product, a);
    }
    return b.x < 0 ? complex_divide<T>(one<T>(), product) : product;""",
)

# Beyond 20, exp(-x) is lost beside exp(x).
_function(
    "sinh",
    """
    if (y == 0) return (T)(sinh(x), y);
    if (!isfinite(y)) return (T)(x == 0 || isinf(x) ? x : NAN, NAN);
    if (fabs(x) > 20) return times_exp<T>((T)(copysign((R)1, x) * cos(y), sin(y)), fabs(x) - 1)
        * (exp((R)1) / 2);
    return (T)(sinh(x) * cos(y), cosh(x) * sin(y));""",
)
_function(
    "cosh",
    """
    if (y == 0) return (T)(cosh(x), copysign((R)1, x) * y);
    if (!isfinite(y)) return (T)(isinf(x) ? INFINITY : NAN, x == 0 ? 0 : NAN);
    if (fabs(x) > 20) return times_exp<T>((T)(cos(y), copysign((R)1, x) * sin(y)), fabs(x) - 1)
        * (exp((R)1) / 2);
    return (T)(cosh(x) * cos(y), sinh(x) * sin(y));""",
)
_function(
    "tanh",
    """
    if (y == 0) return (T)(tanh(x), y);
    if (!isfinite(y))
        return isinf(x) ? (T)(copysign((R)1, x), copysign((R)0, y)) : (T)(x == 0 ? x : NAN, NAN);
    if (fabs(x) > 20) return (T)(copysign((R)1, x), 4 * sin(y) * cos(y) * exp(-2 * fabs(x)));
    const R t = tan(y), secant2 = 1 + t * t, s = sinh(x);
    return (T)(secant2 * sqrt(1 + s * s) * s, t) / (1 + secant2 * s * s);""",
)
_function("sin", "return complex_sinh<T>(z.yx).yx;")
_function("cos", "return complex_cosh<T>((T)(-y, x));")
_function("tan", "return complex_tanh<T>(z.yx).yx;")

# Beyond 1e9, 1 is lost beside the square of z.
_function(
    "asin",
    """
    if (modulus<T>(z) > 1e9f)
        return (T)(atan2(x, fabs(y)), copysign(log_modulus<T>(z) + ln2<R>(), y));
    if (x == 0) return (T)(x, asinh(y));
    const T a = complex_sqrt<T>((T)(1 - x, -y)), b = complex_sqrt<T>((T)(1 + x, y));
    return (T)(atan2(x, a.x * b.x - a.y * b.y), copysign(asinh(a.x * b.y - a.y * b.x), y));""",
)
_function(
    "acos",
    """
    if (modulus<T>(z) > 1e9f)
        return (T)(atan2(fabs(y), x), copysign(log_modulus<T>(z) + ln2<R>(), -y));
    if (x == 0) return (T)(pi<R>() / 2, -asinh(y));
    const T a = complex_sqrt<T>((T)(1 - x, -y)), b = complex_sqrt<T>((T)(1 + x, y));
    return (T)(2 * atan2(a.x, b.x), copysign(asinh(a.x * b.y - a.y * b.x), -y));""",
)
_function(
    "atanh",
    """
    const R size = modulus<T>(z), a = fabs(x);
    if (size > 1e9f) return (T)(
        isinf(size) ? copysign((R)0, x) : x / size / size, y != y ? y : copysign(pi<R>() / 2, y));
    if (x == 0) return (T)(x, atan(y));
    const R real = a == 1 && fabs(y) < 1 ? log(4 + y * y) - 2 * log(fabs(y))
        : log1p(4 * a / ((1 - a) * (1 - a) + y * y));
    return (T)(copysign(real / 4, x), atan2(2 * y, (1 - a) * (1 + a) - y * y) / 2);""",
)
_function("asinh", "return complex_asin<T>(z.yx).yx;")
_function("acosh", "z = complex_acos<T>(z); return (T)(fabs(z.y), copysign(z.x, y));")
_function("atan", "return complex_atanh<T>(z.yx).yx;")

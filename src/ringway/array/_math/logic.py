"""Operations on truth values, and on bits."""

from ringway.array._math.ufunc import ufunc

__all__ = [
    "bitwise_and", "bitwise_count", "bitwise_invert", "bitwise_left_shift", "bitwise_not",
    "bitwise_or", "bitwise_right_shift", "bitwise_xor", "invert", "left_shift", "logical_and",
    "logical_not", "logical_or", "logical_xor", "right_shift",
]  # fmt: skip

_X, _Y = "cast<bool, T>(x)", "cast<bool, Y>(y)"
logical_and = ufunc("logical_and", "Whether both are true.", biufc=f"{_X} & {_Y}")
logical_or = ufunc("logical_or", "Whether either is true.", biufc=f"{_X} | {_Y}")
logical_xor = ufunc("logical_xor", "Whether just one is true.", biufc=f"{_X} ^ {_Y}")
logical_not = ufunc("logical_not", "Whether x is false.", biufc=f"!{_X}")

bitwise_and = ufunc("bitwise_and", "x & y.", biu="x & y")
bitwise_or = ufunc("bitwise_or", "x | y.", biu="x | y")
bitwise_xor = ufunc("bitwise_xor", "x ^ y.", biu="x ^ y")
invert = bitwise_invert = bitwise_not = ufunc("invert", "~x.", b="!x", iu="~x")
bitwise_count = ufunc("bitwise_count", "The ones in |x|.", iu="popcount(unsigned_size<T>(x))")

# OpenCL takes a count modulo the width, where NumPy shifts every bit out.
_FITS = "(U)y < 8 * sizeof(T)"
left_shift = bitwise_left_shift = ufunc("left_shift", "x << y.", iu=f"{_FITS} ? (U)x << y : 0")
right_shift = bitwise_right_shift = ufunc(
    "right_shift", "x >> y.", iu=f"{_FITS} ? x >> y : -(x < 0)"
)

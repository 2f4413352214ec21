"""Constants for kernels, as `pi<T>()`. A device without float64 may refuse a double literal."""

import math

import numpy as np

from ringway.array._kernels.library import define

for _name, _value in {
    "pi": math.pi,
    "ln2": math.log(2),
    "log2e": math.log2(math.e),
    "log10e": math.log10(math.e),
    "degree": math.pi / 180,
    "radian": 180 / math.pi,
}.items():
    define(
        f"R {_name}(void)",
        float64=f"return {_value!r};",
        f=f"return {float(np.float32(_value))!r}f;",
    )

define("R largest_finite(void)", float64="return DBL_MAX;", f="return FLT_MAX;")
define("R smallest_normal(void)", float64="return DBL_MIN;", f="return FLT_MIN;")

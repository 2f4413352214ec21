"""How OpenCL C spells each dtype, and moves values of it.

Buffers hold no `bool`, so that is a `uchar` of 0 or 1. Many devices cannot compute in `half`, so
float16 is stored as that and computed as `float`. A complex number is a vector of two.
"""

from ringway.array._base.dtypes import DType, real_of

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


def value(dtype: DType) -> str:
    """The type of a variable."""
    if dtype.kind == "c":
        return f"{value(real_of(dtype))}2"
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return ("" if dtype.kind == "i" else "u") + _INTEGERS[dtype.itemsize]


def stored(dtype: DType) -> str:
    """What a pointer into an array points at."""
    return "half" if dtype.name == "float16" else value(dtype)


def unsigned(dtype: DType) -> str:
    """The unsigned integer as wide as a variable, or as each part of a complex one."""
    return "u" + _INTEGERS[4 if dtype.name == "float16" else real_of(dtype).itemsize]


def load(dtype: DType, pointer: str, index: str) -> str:
    return f"vload_half({index}, {pointer})" if dtype.name == "float16" else f"{pointer}[{index}]"


def store(dtype: DType, pointer: str, index: str, text: str) -> str:
    if dtype.name == "float16":
        return f"vstore_half_rte({text}, {index}, {pointer})"
    return f"{pointer}[{index}] = {text}"


def cast(target: DType, source: DType, text: str) -> str:
    """Convert as NumPy does. Only a store rounds to float16."""
    if target == source:
        return text
    if target.kind == "b":
        return f"(uchar)any(({text}) != 0)" if source.kind == "c" else f"(uchar)(({text}) != 0)"
    if target.kind == "c":
        if source.kind == "c":
            return f"convert_{value(target)}({text})"
        return f"({value(target)})(({value(real_of(target))})({text}), 0)"
    if source.kind == "c":
        text = f"({text}).x"
    wraps = target.kind in "iu" and target.itemsize < 8 and target.name != "int32"
    if wraps and source.kind in "fc":  # As NumPy's result does, out of range.
        text = f"({'long' if target.itemsize == 4 else 'int'})({text})"
    return f"({value(target)})({text})"

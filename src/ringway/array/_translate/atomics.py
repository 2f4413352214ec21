"""CUDA's atomic functions. OpenCL 1.2 has them for 32-bit integers, and the rest loop on a swap."""

from ringway.array._translate import types, values
from ringway.array._translate.output import Output
from ringway.array._translate.tokens import Refusal
from ringway.array._translate.values import Value

# The name in OpenCL, and what replaces `old`.
OPERATIONS = {
    "atomicAdd": ("add", "old + value"),
    "atomicSub": ("sub", "old - value"),
    "atomicExch": ("xchg", "value"),
    "atomicMin": ("min", "value < old ? value : old"),
    "atomicMax": ("max", "value > old ? value : old"),
    "atomicAnd": ("and", "old & value"),
    "atomicOr": ("or", "old | value"),
    "atomicXor": ("xor", "old ^ value"),
    "atomicInc": ("", "old >= value ? 0 : old + 1"),
    "atomicDec": ("", "old == 0 || old > value ? value : old - 1"),
    "atomicCAS": ("cmpxchg", ""),
}


def call(out: Output, name: str, arguments: list[Value]) -> Value:
    native, update = OPERATIONS[name]
    place = values.decayed(arguments[0])
    type = values.pointee(place).type
    on_floats = name in ("atomicAdd", "atomicSub", "atomicExch", "atomicMin", "atomicMax")
    if not type.plain or type.size < 4 or (type.kind == "f" and not on_floats):
        raise Refusal(f"{name} is not available for {type}")
    if (space := place.type.space.settled()) not in ("global", "local"):
        raise Refusal(f"{name} needs global or shared memory")
    if type.size == 8 and not out.device.atomics64:
        raise Refusal(f"{out.device.spec} ({out.device.name}) has no 64-bit atomics")
    texts = ", ".join([place.text, *(values.convert(out, a, type).text for a in arguments[1:])])
    prefix = "atomic" if type.size == 4 else "atom"
    if native and type.integral and (type.size == 4 or native in ("add", "sub", "xchg", "cmpxchg")):
        return Value(f"{prefix}_{native}({texts})", type)
    own, bits = type.name, (types.UINT if type.size == 4 else types.ULONG).name
    symbol = f"rw_{name}_{space}_{own}"
    # The first guess is 0, because a plain read would race with the other threads' swaps.
    out.define(
        symbol,
        f"""static inline {own} {symbol}(volatile {space} {own}* place, {own} value) {{
{bits} guess, seen = 0;
do {{
const {own} old = as_{own}(guess = seen);
seen = {prefix}_cmpxchg((volatile {space} {bits}*)place, guess, as_{bits}(({own})({update})));
}} while (seen != guess);
return as_{own}(seen);
}}""",
    )
    return Value(f"{symbol}({texts})", type)

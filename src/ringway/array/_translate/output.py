"""The OpenCL C that a translation has produced so far."""

import itertools
import re
from dataclasses import replace

from ringway._drivers.contract import Abilities
from ringway.array._translate import types
from ringway.array._translate.tokens import Refusal
from ringway.array._translate.types import PRIVATE, Space, Type

_HALF = """typedef struct __attribute__((may_alias)) { ushort bits; } rw_half;
static inline float rw_from_half(rw_half h) { return vload_half(0, (half*)&h.bits); }
static inline rw_half rw_to_half(float x) {
rw_half h; vstore_half_rte(x, 0, (half*)&h.bits); return h;
}"""


class Output:
    def __init__(self, device: Abilities) -> None:
        self.device = device
        self.widest_float = types.DOUBLE if device.float64 else types.FLOAT
        self.shared_bytes = 0
        self._definitions: dict[str, str] = {}
        self._temporaries: dict[str, str] = {}
        self._open_spaces: list[Space] = []
        self._numbers = itertools.count()

    def symbol(self, name: str) -> str:
        """A new name. The user's own might be a word of OpenCL C, such as `kernel` or `dot`."""
        return f"u_{next(self._numbers)}_{name if name.isidentifier() else 'operator'}"

    def define(self, symbol: str, text: str) -> None:
        self._definitions.setdefault(symbol, text)

    def temporary(self, type: Type) -> str:
        """A variable of any function that mentions it. Clang gives a literal no address space."""
        symbol = self.symbol("temporary")
        self._temporaries[symbol] = f"{self.declare(type, symbol)};\n"
        return symbol

    def function(self, symbol: str, returns: Type, parameters: list[str], body: str) -> None:
        """Inlined, since some drivers cannot wait at a barrier in a function that is called."""
        head = self.declare(returns, f"{symbol}({', '.join(parameters) or 'void'})")
        body = "".join(text for name, text in self._temporaries.items() if name in body) + body
        self.define(symbol, f"static inline __attribute__((always_inline)) {head} {{\n{body}\n}}")

    def declare(self, type: Type, inner: str = "", space: Space = PRIVATE) -> str:
        """A declaration of `inner`, which lies in `space`. Without `inner`, the type's name."""
        if type.kind == "array":
            return self.declare(type.element, f"{inner}[{type.length}]", space)
        qualifier = space.name
        if not qualifier:
            qualifier = f"\0{len(self._open_spaces)}\0"
            self._open_spaces.append(space)
        qualifier = "" if qualifier == "private" else f"{qualifier} "
        if type.kind == "pointer":
            inner = f"*{qualifier}{inner}"
            inner = f"({inner})" if type.element.kind == "array" else inner
            return self.declare(self._aliasing(type.element), inner, type.space)
        return f"{qualifier}{'volatile ' * type.volatile}{self.name(type)} {inner}".strip()

    def _aliasing(self, type: Type) -> Type:
        """CUDA code reads floats through pointers to integers, so no access may be ruled out."""
        if type.kind not in ("i", "u", "f", "c"):
            return type
        name = f"rw_any_{self.name(type)}"
        self.define(name, f"typedef {type.name} __attribute__((may_alias)) {name};")
        return replace(type, name=name)

    def name(self, type: Type) -> str:
        if not type.name:
            raise Refusal("the type of this cannot be worked out")
        if type.name.startswith("double") and not self.device.float64:
            raise Refusal(f"{self.device.spec} ({self.device.name}) has no float64; use float")
        if type.kind == "half":
            self.define(type.name, _HALF)
        elif type.kind == "struct" and type.name not in self._definitions:
            members = " ".join(f"{self.declare(t, f'm_{n}')};" for n, t in type.fields.items())
            # Rusticl leaves the padding at the end out of an argument's size, unless it is a field.
            if padding := type.size - types.end_of(type.fields):
                members += f" char padding[{padding}];"
            self.define(
                type.name,
                f"typedef struct __attribute__((aligned({type.alignment}), may_alias)) "
                f"{{ {members} }} {type.name};",
            )
        return type.name

    def text(self, last: str = "") -> str:
        whole = "\n".join([*self._definitions.values(), last, ""])
        return re.sub(r"\0(\d+)\0", lambda m: self._open_spaces[int(m[1])].settled(), whole)

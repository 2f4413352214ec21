"""Make an OpenCL kernel out of a `__global__` function."""

from collections.abc import Sequence
from typing import NamedTuple

from ringway._drivers.contract import Abilities, CompileError
from ringway.array._kernels import kernel, library
from ringway.array._translate import declarations, functions, templates, types
from ringway.array._translate.definitions import Function
from ringway.array._translate.functions import Parameter
from ringway.array._translate.reader import Reader, Scope
from ringway.array._translate.tokens import Refusal, Source
from ringway.array._translate.types import GLOBAL, LONG, Type
from ringway.array._translate.unit import Unit
from ringway.array._translate.values import Value

NAME = "rw_entry"


class Entry(NamedTuple):
    """It takes its buffers, a struct of `values`, and `shared_bytes` or more of local memory."""

    source: str
    parameters: list[Parameter]
    values: Type  # A field for each parameter. That of a pointer is its offset in bytes.
    shared_bytes: int


def translate(device: Abilities, code: str, name: str, options: Sequence[str]) -> Entry:
    """`name` may end in a template's arguments."""
    unit = Unit(device, options)
    unit.read(Source("the code", code))
    function, scope = _find(unit, name)
    r = Reader(unit, [], scope)
    parameters = functions.parameters_of(r, function, scope)
    for p, tokens in zip(parameters, function.parameters, strict=True):
        try:
            _check(p)
            for space in types.spaces_in(p.type):
                space.join(GLOBAL)
            unit.out.declare(p.type)
        except Refusal as refusal:
            raise refusal.at(tokens[-1]) from None
    arguments = [Value(p.name, p.type) for p in parameters]
    body = functions.instance(r, function, scope, parameters, arguments)

    buffers, fields, passed = [], {}, []
    for place, p in enumerate(parameters):
        fields[str(place)] = LONG if p.type.kind == "pointer" else p.type
        passed.append(f"values.m_{place}")
        if p.type.kind == "pointer":
            buffers.append(f"global char* buffer{place}, ")
            passed[-1] = f"({unit.out.declare(p.type)})(buffer{place} + {passed[-1]})"
    values = types.struct("rw_Values", fields or {"unused": LONG}, 8)
    if (size := 8 * len(buffers) + values.size + 8) > device.argument_bytes:
        raise CompileError(
            f"the parameters of {name} take {size:,} bytes, and {device.spec} allows "
            f"{device.argument_bytes:,}"
        )
    head = f"{''.join(buffers)}const {unit.out.name(values)} values, local float4* shared"
    call = f"{body.text}({', '.join([*passed, '(local char*)shared'])});"
    shared, text = library.link(unit.out.text(f"kernel void {NAME}({head}) {{ {call} }}"), {})
    source = f"{kernel.HEAD}#define RW_DYNAMIC {unit.out.shared_bytes}\n{shared}{text}"
    return Entry(source, parameters, values, unit.out.shared_bytes)


def _find(unit: Unit, name: str) -> tuple[Function, Scope]:
    with unit.reader(Source("the kernel's name", name or "?")).blamed() as r:
        r.skip_namespaces()
        kernels = {
            name: [f for f in listed if f.marked("__global__") and f.special is None]
            for name, listed in unit.functions.items()
        }
        if len(found := kernels.get(r.name(), [])) != 1:
            raise Refusal(
                f"the code must have one __global__ function of this name, and it has "
                f"{', '.join(filter(kernels.get, kernels)) or 'none at all'}"
            )
        scope = functions.bind(r, found[0], templates.arguments(r), [])
        if scope is None:
            raise Refusal("a template's name must give its arguments, as in scale<float>")
        function, scope = functions.specialized(r, found[0].name, found[0], scope)
    with Reader(unit, function.head, scope).blamed() as r:
        if declarations.type_name(r) != types.VOID:
            raise Refusal("a __global__ function must return void")
    return function, scope


def _check(parameter: Parameter) -> None:
    if parameter.reference:
        raise Refusal("a kernel cannot take a reference")
    type = parameter.type
    if _holds_pointer(type.element if type.kind == "pointer" else type):
        raise Refusal("an argument cannot hold pointers, as OpenCL's buffers have no addresses")


def _holds_pointer(type: Type) -> bool:
    parts = [*type.fields.values(), *([type.target] if type.target else [])]
    return type.kind == "pointer" or any(map(_holds_pointer, parts))

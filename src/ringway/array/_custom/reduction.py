"""ReductionKernel."""

import contextlib
from collections.abc import Sequence
from typing import Any

from ringway.array._base import layout
from ringway.array._base.context import Context
from ringway.array._base.ndarray import ndarray
from ringway.array._custom.signature import Binding, Signature
from ringway.array._kernels.reduction import Reduction, axes_of
from ringway.array._translate import pieces, types
from ringway.array._translate.tokens import Source


class ReductionKernel:
    """Maps each element, reduces the results along axes, and maps each total.

        norm = ReductionKernel("T x", "T y", "x * x", "a + b", "y = sqrt(a)", "0", "norm")
        y = norm(x, axis=1)

    `reduce_expr` joins `a` and `b`, in any order and grouping. They have the C type `reduce_type`,
    or else that of the first output. Parameters are as for an `ElementwiseKernel`.
    """

    __module__ = "ringway.array"

    def __init__(
        self,
        in_params: str,
        out_params: str,
        map_expr: str,
        reduce_expr: str,
        post_map_expr: str,
        identity: Any,
        name: str = "reduce_kernel",
        reduce_type: str | None = None,
        reduce_dims: bool = True,
        preamble: str = "",
        options: Sequence[str] = (),
    ) -> None:
        self._signature = signature = Signature(name, in_params, out_params)
        if not signature.outputs:
            raise ValueError(f"{name} needs an output")
        self.in_params, self.out_params = signature.inputs, signature.outputs
        self.params, self.nargs = signature.parameters, len(signature.parameters)
        self.nin, self.nout = len(self.in_params), len(self.out_params)
        self.map_expr, self.reduce_expr, self.post_map_expr = map_expr, reduce_expr, post_map_expr
        self.identity = "" if identity is None else str(identity)
        self.name, self.reduce_type, self.reduce_dims = name, reduce_type, reduce_dims
        self.__name__, self.preamble, self.options = name, preamble, tuple(options)
        self._loops: dict[tuple[Any, ...], tuple[Binding, Reduction]] = {}

    def __call__(
        self,
        *args: Any,
        out: Any = None,
        axis: Any = None,
        keepdims: bool = False,
        stream: Any = None,
    ) -> Any:
        """Returns the first output. Outputs are made unless they follow the inputs."""
        if out is not None:
            if self.nout != 1 or len(args) != self.nin:
                raise ValueError(f"{self.name} takes out= only for its one output, and only once")
            args += (out,)
        here, key = self._signature.checked(args)
        if len(args) == self.nin and any(p.raw for p in self.out_params):
            raise ValueError(f"{self.name} needs its raw outputs to be passed")
        if not self.identity:
            pairs = zip(self.in_params, args, strict=False)
            walked = [a.shape for p, a in pairs if isinstance(a, ndarray) and not p.raw]
            shape = layout.broadcast_shape(*walked)
            if any(shape[k] == 0 for k in axes_of(axis, len(shape))):
                raise ValueError(f"{self.name} has no identity, so it cannot reduce no elements")
        if key not in self._loops:
            self._loops[key] = self._translate(here, args)
        binding, loop = self._loops[key]
        with stream or contextlib.nullcontext():
            return binding.run(loop, args, axis=axis, keepdims=keepdims, context=here)[0]

    def _translate(self, here: Context, args: Sequence[Any]) -> tuple[Binding, Reduction]:
        binding = Binding(self._signature, here, args, self.preamble, self.options)
        unit, long = binding.unit, types.LONG

        def source(part: str) -> Source:
            return Source(f"{self.name}'s {part}", getattr(self, part))

        total = types.of(binding.dtypes[self.out_params[0].ctype])
        if self.reduce_type:
            total = pieces.type_named(unit, source("reduce_type"))
        total = types.FLOAT if total.kind == "half" else total
        unit.scope["_type_reduce"] = total

        sizes, element, line, first, second = (pieces.Variables(unit.out) for _ in range(5))
        sizes.indexer("_in_ind", {"size": sizes.link("rw_count * rw_lines", long)})
        sizes.indexer("_out_ind", {"size": sizes.link("rw_lines", long)})
        line.value("_i", "rw_output", long)
        element.value("_J", "rw_position", long)
        element.value("_j", "rw_position * rw_lines + rw_output", long)
        first.value("a", "a", total)
        second.value("b", "b", total)
        always = [sizes, binding.whole]
        mapped, reduced, identity = (
            pieces.formula(unit, source(part), [*always, *seen], total, part == "identity")
            for part, seen in (
                ("map_expr", [line, element, binding.walked]),
                ("reduce_expr", [first, second]),
                ("identity", []),
            )
        )
        seen = [*always, line, binding.results, first]
        post = (
            binding.before + pieces.procedure(unit, [source("post_map_expr")], seen) + binding.after
        )
        typedef = f"typedef {unit.out.name(total)} rw_Total;"
        return binding, Reduction(
            self.name,
            *binding.parameters(mapped + reduced + identity + post),
            *(mapped, reduced, post, identity, "rw_Total", unit.out.text(typedef)),
            accumulator_bytes=total.size,
            updates=len(args) > self.nin,
        )

"""ElementwiseKernel."""

import contextlib
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from ringway.array._base import layout
from ringway.array._base.context import Context
from ringway.array._base.ndarray import blank, ndarray
from ringway.array._custom.signature import Binding, Signature
from ringway.array._kernels.map import Map
from ringway.array._translate import pieces, types, values
from ringway.array._translate.tokens import Source
from ringway.array._translate.values import Value


class ElementwiseKernel:
    """Runs a piece of CUDA C for each element of its broadcast arguments.

        squared = ElementwiseKernel("T x, T y", "T z", "z = (x - y) * (x - y)", "squared")
        z = squared(x, 5)

    A type is a dtype's name, or one letter that stands for the dtype of its arrays. A `raw` array
    is not broadcast: the code indexes it, with `i` as the element's position and `_ind.size()` as
    their number. `reduce_dims` and `block_size` only tune CuPy's loop, and change nothing here.
    """

    __module__ = "ringway.array"

    def __init__(
        self,
        in_params: str,
        out_params: str,
        operation: str,
        name: str = "kernel",
        reduce_dims: bool = True,
        preamble: str = "",
        no_return: bool = False,
        return_tuple: bool = False,
        *,
        options: Sequence[str] = (),
        loop_prep: str = "",
        after_loop: str = "",
    ) -> None:
        self._signature = signature = Signature(name, in_params, out_params)
        if any(p.name == "i" for p in signature.parameters):
            raise ValueError(f"{name} cannot have a parameter named i, the element's position")
        self.in_params, self.out_params = signature.inputs, signature.outputs
        self.params, self.nargs = signature.parameters, len(signature.parameters)
        self.nin, self.nout = len(self.in_params), len(self.out_params)
        self.operation, self.name, self.preamble = operation, name, preamble
        self.reduce_dims, self.no_return, self.return_tuple = reduce_dims, no_return, return_tuple
        self.__name__, self._options = name, tuple(options)
        self._sources = (
            Source(f"{name}'s loop_prep", loop_prep),
            Source(f"{name}'s operation", operation),
            Source(f"{name}'s after_loop", after_loop),
        )
        self._loops: dict[tuple[Any, ...], tuple[Binding, Map, bool]] = {}

    def __call__(
        self, *args: Any, size: int | None = None, block_size: int = 128, stream: Any = None
    ) -> Any:
        """Outputs are made unless they follow the inputs. `size` is for when all arrays are raw."""
        here, key = self._signature.checked(args)
        shape = self._shape(args, size)
        with stream or contextlib.nullcontext():
            if len(args) == self.nin and any(p.raw for p in self.out_params):
                if size is None:
                    raise ValueError(f"{self.name} needs its raw outputs to be passed, or size=")
                dtypes = self._signature.dtypes(here, args)
                args += tuple(blank(here, shape, dtypes[p.ctype]) for p in self.out_params)
                here, key = self._signature.checked(args)
            key += (len(shape),)
            if key not in self._loops:
                self._loops[key] = self._translate(here, args, len(shape))
            binding, loop, takes_shape = self._loops[key]
            launch = functools.partial(loop, *[(math.prod(shape), *shape)] * takes_shape)
            outputs = binding.run(launch, args, shape=shape, context=here)
        if self.no_return:
            return None
        return outputs[0] if self.nout == 1 and not self.return_tuple else tuple(outputs)

    def _shape(self, args: Sequence[Any], size: int | None) -> layout.Shape:
        pairs = zip(self.params, args, strict=False)
        shapes = [a.shape for p, a in pairs if isinstance(a, ndarray) and not p.raw]
        if size in (None, -1) and not shapes:
            raise ValueError(f"{self.name} has no array that is not raw, so it needs size=")
        if size is None or size == -1:
            return layout.broadcast_shape(*shapes)
        if shapes:
            raise ValueError(f"{self.name} can take size= only when all its arrays are raw")
        return layout.checked_shape(operator.index(size))

    def _translate(
        self, here: Context, args: Sequence[Any], ndim: int
    ) -> tuple[Binding, Map, bool]:
        binding = Binding(self._signature, here, args, self.preamble, self._options)
        loop = pieces.Variables(binding.unit.out)
        loop.value("i", "i", types.LONG)
        index = loop.link("rw_index", types.pointer(types.LONG, types.PRIVATE))
        loop.indexer(
            "_ind",
            {
                "size": loop.form("rw_form", ndim)[0],
                "get": Value(index.text, types.array(types.LONG, ndim)),
                "ndim": values.integer(ndim),
            },
        )
        seen = [loop, binding.walked, binding.whole, binding.results]
        body = binding.before + pieces.procedure(binding.unit, self._sources, seen) + binding.after
        if "rw_index" in body:
            body = f"""long rw_index[{ndim + 1}], rw_left = i;
for (int k = {ndim}; k > 0; rw_left /= rw_form[k--]) rw_index[k - 1] = rw_left % rw_form[k];
{body}"""
        takes_shape = "rw_form" in body
        inputs, outputs = binding.parameters(body, f"int64 rw_form[{1 + ndim}]" * takes_shape)
        preamble, updates = binding.unit.out.text(), len(args) > self.nin
        return (
            binding,
            Map(self.name, inputs, outputs, body, preamble, updates=updates),
            takes_shape,
        )

"""An array as one run of elements, in C's order."""

from typing import Any, Self

import numpy as np

from ringway import array as cp
from ringway.array._base import layout
from ringway.array._base.ndarray import ndarray
from ringway.array._indexing import gather, keys, putting, scatter, selecting
from ringway.array._indexing.walk import Selection


class flatiter:
    """What `a.flat` gives. Indexing it copies, and assigning to it writes to the array."""

    def __init__(self, a: ndarray) -> None:
        self.base, self.index = a, 0

    @property
    def coords(self) -> tuple[int, ...]:
        return self._coordinates(self.index)

    def _coordinates(self, position: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(position, self.base.shape)))

    def _select(self, key: Any) -> ndarray | Selection:
        a = self.base
        if isinstance(key, tuple):
            if len(key) > 1:
                raise IndexError(f"a flat iterator takes one index, not {len(key)}")
            key = key[0] if key else ...
        if key is None or isinstance(key, bool | np.bool_):
            raise IndexError(f"{key} is not an index of a flat iterator")
        if (steps := layout.reshaped_steps(a._layout, (a.size,))) is not None:
            parsed = keys.parse(a._view((a.size,), steps), key)
            return parsed if isinstance(parsed, ndarray) else keys.resolved(parsed)
        # An array with the step 0 stands in, so that the key is checked in the usual way.
        parsed = keys.parse(a._view((a.size,), (0,)), key)
        if isinstance(parsed, keys.Advanced):
            resolved = keys.resolved(parsed)
            return selecting.flat(a, resolved.indices)._replace(unique=resolved.unique)
        chosen = range(a.size)[slice(None) if key is ... else key]
        if isinstance(chosen, int):
            return a[self._coordinates(chosen)]
        positions = cp.arange(chosen.start, chosen.stop, chosen.step, device=a._context)
        return selecting.flat(a, positions)._replace(unique=True)

    def __getitem__(self, key: Any) -> ndarray:
        chosen = self._select(key)
        return chosen.copy() if isinstance(chosen, ndarray) else gather.gather(chosen)

    def __setitem__(self, key: Any, value: Any) -> None:
        chosen = self._select(key)
        shape = chosen.shape if isinstance(chosen, ndarray) else chosen.anchors.shape
        if (values := putting.cycled(self.base, value, shape)) is None:
            return
        if isinstance(chosen, ndarray):
            chosen[...] = values
        else:
            scatter.assign(chosen, values)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ndarray:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def __len__(self) -> int:
        return self.base.size

    def copy(self) -> ndarray:
        """The elements in a new array of one dimension."""
        return self.base.flatten()

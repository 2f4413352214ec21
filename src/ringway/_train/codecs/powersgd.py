"""powersgd: each matrix as the product of two thin ones, by a step of power iteration.

A rank's matrix M is its gradient plus its residual. It has a guess at the main directions of the
rows, from the step before. The first all-reduce sums the `left` factors, M times the guess, along
with the parts that are sent whole. Each rank then finds the `right` factor with which that left
factor best gives its own M, and the second all-reduce sums those.

The usual algorithm makes the left factor orthonormal, and its last bits then depend on the
hardware's linear algebra. Here that only goes into each rank's own right factor. The result is a
product of two all-reduced factors, added in a fixed order, so unlike ranks get the same bits.
"""

import functools
import math

import torch
import torch.distributed as dist
from torch import Tensor

from ringway._train.codecs import calls, factors, kernels
from ringway._train.codecs.compressor import MOST_LAYOUTS, Parts
from ringway._train.codecs.memory import Memory, length


class PowerSgd:
    feedback = True

    def __init__(self, rank: int) -> None:
        self._lay_out = functools.lru_cache(MOST_LAYOUTS)(lambda parts: factors.Layout(parts, rank))
        self._stages = functools.lru_cache(MOST_LAYOUTS)(factors.stages)

    def gains(self, parts: Parts, dtype: torch.dtype, ranks: int) -> bool:
        layout = self._lay_out(parts)
        sent = (sum(layout.first) + sum(layout.second)) * 4
        return bool(layout.matrices) and sent < length(parts) * dtype.itemsize

    def average(
        self, values: Tensor, parts: Parts, group: dist.ProcessGroup, memory: Memory
    ) -> bool:
        layout, share = self._lay_out(parts), 1 / group.size()
        stages = self._stages(layout, values.device, kernels.native(values))
        residual = memory.residual(values, parts)
        guesses = [_guess(memory, matrix) for matrix in layout.matrices]

        stages.project(values, residual, guesses, share)
        calls.all_reduce(stages.first, group)
        if stages.fit(residual, share):
            calls.all_reduce(stages.second, group)
            if stages.expand(values, residual, guesses):
                return True
        values.fill_(math.nan)
        return False


def _guess(memory: Memory, matrix: factors.Matrix) -> Tensor:
    guess = memory.guesses.get(matrix.key)
    if guess is None or guess.shape != matrix.noise.shape:
        guess = memory.guesses[matrix.key] = matrix.noise.float()
    return guess

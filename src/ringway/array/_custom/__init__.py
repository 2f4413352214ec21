"""Kernels that users write in CUDA C."""

from ringway.array._custom.elementwise import ElementwiseKernel
from ringway.array._custom.raw import RawKernel, RawModule
from ringway.array._custom.reduction import ReductionKernel

__all__ = ["ElementwiseKernel", "RawKernel", "RawModule", "ReductionKernel"]

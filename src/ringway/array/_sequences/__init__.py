"""Slide one sequence along another, and evaluate a function in pieces."""

from ringway.array._sequences.convolution import convolve, correlate
from ringway.array._sequences.pieces import piecewise

__all__ = ["convolve", "correlate", "piecewise"]

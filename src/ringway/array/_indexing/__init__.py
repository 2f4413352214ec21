"""Select elements, and assign to them."""

from ringway.array._indexing import scatter as scatter
from ringway.array._indexing import subscripts as subscripts
from ringway.array._indexing.gather import take, take_along_axis
from ringway.array._indexing.masks import argwhere, flatnonzero, nonzero

__all__ = ["argwhere", "flatnonzero", "nonzero", "take", "take_along_axis"]

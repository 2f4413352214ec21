"""Select elements, and assign to them."""

from ringway.array._indexing import subscripts as subscripts

__all__: list[str] = []

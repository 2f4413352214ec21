"""Sort, search and count."""

from ringway.array._sorting.ordering import (
    argpartition,
    argsort,
    lexsort,
    partition,
    sort,
    sort_complex,
)

__all__ = ["argpartition", "argsort", "lexsort", "partition", "sort", "sort_complex"]

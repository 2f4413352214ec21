"""What CuPy has beyond NumPy's API."""

from ringway.array._namespace import publish
from ringway.array.cupyx._errors import errstate, geterr, seterr
from ringway.array.cupyx._pinned import (
    empty_like_pinned,
    empty_pinned,
    zeros_like_pinned,
    zeros_pinned,
)
from ringway.array.cupyx._routines import rsqrt, scatter_add, scatter_max, scatter_min

__all__ = [
    "empty_like_pinned",
    "empty_pinned",
    "errstate",
    "geterr",
    "rsqrt",
    "scatter_add",
    "scatter_max",
    "scatter_min",
    "seterr",
    "zeros_like_pinned",
    "zeros_pinned",
]

publish(__name__)

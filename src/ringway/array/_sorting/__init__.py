"""Sort, search and count."""

from ringway.array._sorting.histograms import (
    bincount,
    histogram,
    histogram2d,
    histogramdd,
)
from ringway.array._sorting.ordering import (
    argpartition,
    argsort,
    lexsort,
    partition,
    sort,
    sort_complex,
)
from ringway.array._sorting.quantiles import (
    median,
    nanmedian,
    percentile,
    quantile,
)
from ringway.array._sorting.searching import digitize, searchsorted
from ringway.array._sorting.sets import (
    in1d,
    intersect1d,
    isin,
    setdiff1d,
    setxor1d,
    union1d,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)

__all__ = [
    "argpartition",
    "argsort",
    "bincount",
    "digitize",
    "histogram",
    "histogram2d",
    "histogramdd",
    "in1d",
    "intersect1d",
    "isin",
    "lexsort",
    "median",
    "nanmedian",
    "partition",
    "percentile",
    "quantile",
    "searchsorted",
    "setdiff1d",
    "setxor1d",
    "sort",
    "sort_complex",
    "union1d",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]

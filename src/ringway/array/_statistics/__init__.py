"""Weighted averages, covariances and correlations."""

from ringway.array._statistics.weighted import average, corrcoef, cov

__all__ = ["average", "corrcoef", "cov"]

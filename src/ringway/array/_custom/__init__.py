"""Kernels that users write."""

__all__: list[str] = []

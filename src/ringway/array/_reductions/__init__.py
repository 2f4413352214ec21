"""Reductions and scans."""

__all__: list[str] = []

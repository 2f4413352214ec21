"""Sort, search and count."""

__all__: list[str] = []

"""The Array API's and NumPy's protocols, dtypes and constants, and files."""

__all__: list[str] = []

"""What NumPy and CuPy keep under `lib`."""

from ringway.array import _namespace
from ringway.array.lib import stride_tricks

__all__ = ["stride_tricks"]

_namespace.publish(__name__)

"""Views with chosen strides."""

from ringway.array import _namespace
from ringway.array._manipulation.memory import as_strided, sliding_window_view

__all__ = ["as_strided", "sliding_window_view"]

_namespace.publish(__name__)

"""CuPy's API on any OpenCL device.

    import ringway.array as cp

The namespace is flat. Each private package's `__all__` lists its share of it.
"""

from ringway.array import _namespace
from ringway.array._base.device import Device as Device
from ringway.array._base.ndarray import ndarray as ndarray
from ringway.array._convolution import *
from ringway.array._creation import *
from ringway.array._custom import *
from ringway.array._indexing import *
from ringway.array._interop import *
from ringway.array._interop.older import *
from ringway.array._io import *
from ringway.array._manipulation import *
from ringway.array._math import *
from ringway.array._products import *
from ringway.array._reductions import *
from ringway.array._sorting import *
from ringway.array._standard import *
from ringway.array._statistics import *
from ringway.array.exceptions import *

# Libraries compare it with CuPy's releases, so it names the one whose API this follows.
__version__ = "14.3.0+ringway"

_namespace.publish(__name__)

"""Ufuncs, and the routines that are built on them alone."""

from ringway.array._math import (
    arithmetic,
    choosing,
    comparison,
    exponents,
    floating,
    logic,
    rounding,
    trigonometric,
)
from ringway.array._math import complexes as complexes
from ringway.array._math import constants as constants
from ringway.array._math.arithmetic import *
from ringway.array._math.choosing import *
from ringway.array._math.comparison import *
from ringway.array._math.exponents import *
from ringway.array._math.floating import *
from ringway.array._math.logic import *
from ringway.array._math.rounding import *
from ringway.array._math.trigonometric import *
from ringway.array._math.ufunc import ufunc

__all__ = ["ufunc"]
__all__ += arithmetic.__all__
__all__ += choosing.__all__
__all__ += comparison.__all__
__all__ += exponents.__all__
__all__ += floating.__all__
__all__ += logic.__all__
__all__ += rounding.__all__
__all__ += trigonometric.__all__

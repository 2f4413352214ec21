"""Ufuncs, and the routines that are built on them."""

from ringway.array._math import (
    arithmetic,
    calculus,
    choosing,
    comparison,
    exponents,
    floating,
    logic,
    parts,
    predicates,
    rounding,
    special,
    trigonometric,
)
from ringway.array._math import complexes as complexes
from ringway.array._math import constants as constants
from ringway.array._math.arithmetic import *
from ringway.array._math.calculus import *
from ringway.array._math.choosing import *
from ringway.array._math.comparison import *
from ringway.array._math.exponents import *
from ringway.array._math.floating import *
from ringway.array._math.logic import *
from ringway.array._math.parts import *
from ringway.array._math.predicates import *
from ringway.array._math.rounding import *
from ringway.array._math.special import *
from ringway.array._math.trigonometric import *
from ringway.array._math.ufunc import ufunc

__all__ = ["ufunc"]
__all__ += arithmetic.__all__
__all__ += calculus.__all__
__all__ += choosing.__all__
__all__ += comparison.__all__
__all__ += exponents.__all__
__all__ += floating.__all__
__all__ += logic.__all__
__all__ += parts.__all__
__all__ += predicates.__all__
__all__ += rounding.__all__
__all__ += special.__all__
__all__ += trigonometric.__all__

"""Ufuncs, and the routines that are built on them."""

from typing import TYPE_CHECKING

from ringway.array._math import (
    arithmetic,
    calculus,
    choosing,
    comparison,
    exponents,
    floating,
    logic,
    parts,
    polynomials,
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
from ringway.array._math.polynomials import *
from ringway.array._math.predicates import *
from ringway.array._math.rounding import *
from ringway.array._math.special import *
from ringway.array._math.trigonometric import *
from ringway.array._math.ufunc import ufunc as ufunc

if not TYPE_CHECKING:  # mypy cannot read a computed list, and follows the stars instead.
    __all__ = [
        "ufunc",
        *arithmetic.__all__,
        *calculus.__all__,
        *choosing.__all__,
        *comparison.__all__,
        *exponents.__all__,
        *floating.__all__,
        *logic.__all__,
        *parts.__all__,
        *polynomials.__all__,
        *predicates.__all__,
        *rounding.__all__,
        *special.__all__,
        *trigonometric.__all__,
    ]

"""Names for annotations."""

from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ringway.array._base.ndarray import ndarray
from ringway.array._namespace import publish

__all__ = ["ArrayLike", "DTypeLike", "NDArray"]

if TYPE_CHECKING:
    NDArray: TypeAlias = Any
else:
    NDArray = ndarray[Any, np.dtype[TypeVar("Scalar", bound=np.generic)]]

publish(__name__)

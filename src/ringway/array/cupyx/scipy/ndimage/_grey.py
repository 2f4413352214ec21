"""Morphology of grey images. `structure` adds a height to each place of the footprint."""

from typing import Any

from ringway.array._base.ndarray import ndarray
from ringway.array.cupyx.scipy.ndimage._arguments import delivered, image
from ringway.array.cupyx.scipy.ndimage._ranks import extreme


class _Element:
    """A structuring element, with the border that it meets."""

    def __init__(self, size: Any, footprint: Any, structure: Any, *rest: Any) -> None:
        if size is None and footprint is None and structure is None:
            raise ValueError("morphology needs a size, a footprint or a structure, and has none")
        self._shape, self._rest = (size, footprint, structure), rest

    def erode(self, x: ndarray, output: Any = None, dilate: bool = False) -> ndarray:
        mode, cval, origin, axes = self._rest
        return extreme(x, *self._shape, output, mode, cval, origin, axes, dilate, dilate)

    def dilate(self, x: ndarray, output: Any = None) -> ndarray:
        return self.erode(x, output, dilate=True)


def _difference(a: ndarray, b: ndarray, input: ndarray, output: Any) -> ndarray:
    result = a ^ b if a.dtype == b.dtype == bool else a - b
    return delivered(result, input, output, _dtype(input, output))


def grey_erosion(
    input: ndarray,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> ndarray:
    """The least of each element's neighbours, less the structure."""
    return _Element(size, footprint, structure, mode, cval, origin, axes).erode(input, output)


def grey_dilation(
    input: ndarray,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> ndarray:
    """The greatest of each element's neighbours plus the structure, which is mirrored."""
    return _Element(size, footprint, structure, mode, cval, origin, axes).dilate(input, output)


def grey_opening(
    input: ndarray,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> ndarray:
    """An erosion and then a dilation."""
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return element.dilate(element.erode(input), output)


def grey_closing(
    input: ndarray,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> ndarray:
    """A dilation and then an erosion."""
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return element.erode(element.dilate(input), output)


def morphological_gradient(
    input: ndarray,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> ndarray:
    """The dilation less the erosion."""
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return _difference(
        element.dilate(input), element.erode(input, _dtype(input, output)), input, output
    )


def morphological_laplace(
    input: ndarray,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> ndarray:
    """The dilation plus the erosion, less twice the input."""
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    both = element.dilate(input) + element.erode(input, _dtype(input, output))
    return _difference(both - input, input, input, output)


def white_tophat(
    input: ndarray,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> ndarray:
    """The input less its opening."""
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return _difference(
        input, element.dilate(element.erode(input), _dtype(input, output)), input, output
    )


def black_tophat(
    input: ndarray,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> ndarray:
    """The closing less the input."""
    element = _Element(size, footprint, structure, mode, cval, origin, axes)
    return _difference(
        element.erode(element.dilate(input), _dtype(input, output)), input, input, output
    )


def _dtype(input: ndarray, output: Any) -> Any:
    return image(input, output)[1]

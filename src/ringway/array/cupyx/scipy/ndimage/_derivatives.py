"""Gaussian smoothing, and derivatives.

As in SciPy, each axis's result has the dtype of the output, so integers are truncated each time.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array.cupyx.scipy.ndimage._arguments import along, axes_of, delivered, each, image
from ringway.array.cupyx.scipy.ndimage._linear import correlate1d


def gaussian_filter1d(
    input: ndarray,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> ndarray:
    """Convolve one axis with a Gaussian, or with its derivative of that `order`."""
    sigma = float(sigma)
    if not sigma > 0:
        raise ValueError(f"sigma must be above 0, not {sigma}")
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    for name, value in (("radius", radius), ("order", order)):
        if not isinstance(value, int | np.integer) or value < 0:
            raise ValueError(f"{name} must be an integer of at least 0, not {value!r}")
    x = np.arange(-radius, radius + 1)
    bell = np.exp(-0.5 / (sigma * sigma) * x**2)
    weights = bell / bell.sum() * hermeval(x / sigma, [0] * order + [sigma**-order])
    return correlate1d(input, weights, axis, output, mode, cval)


def gaussian_filter(
    input: ndarray,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> ndarray:
    """`gaussian_filter1d` along each axis whose `sigma` is above 0."""
    x, dtype = image(input, output)
    shares = along(axes_of(x, axes), sigma=sigma, order=order, mode=mode, radius=radius)
    for axis, width, degree, own, reach in shares:
        if width > 1e-15:
            x = gaussian_filter1d(x, width, axis, degree, dtype, own, cval, truncate, radius=reach)
    return delivered(x, input, output, dtype)


def prewitt(
    input: ndarray, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> ndarray:
    """A difference along `axis`, summed with the weights 1, 1, 1 along each other."""
    return _edges(input, axis, output, mode, cval, [1, 1, 1])


def sobel(
    input: ndarray, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> ndarray:
    """A difference along `axis`, summed with the weights 1, 2, 1 along each other."""
    return _edges(input, axis, output, mode, cval, [1, 2, 1])


def _edges(input: Any, axis: int, output: Any, mode: Any, cval: Any, across: list[int]) -> ndarray:
    x, dtype = image(input, output)
    (axis,), modes = axes_of(x, (axis,)), each("mode", mode, x.ndim)
    x = correlate1d(x, [-1, 0, 1], axis, dtype, modes[axis], cval)
    for other in range(x.ndim):
        if other != axis:
            x = correlate1d(x, across, other, dtype, modes[other], cval)
    return delivered(x, input, output, dtype)


def generic_laplace(
    input: ndarray,
    derivative2: Callable[..., Any],
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    extra_arguments: Any = (),
    extra_keywords: Any = None,
    *,
    axes: Any = None,
) -> ndarray:
    """The sum over the axes of `derivative2(input, axis, output, mode, cval, ...)`."""
    return _over_axes(
        input, derivative2, output, mode, cval, extra_arguments, extra_keywords, axes, False
    )


def generic_gradient_magnitude(
    input: ndarray,
    derivative: Callable[..., Any],
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    extra_arguments: Any = (),
    extra_keywords: Any = None,
    *,
    axes: Any = None,
) -> ndarray:
    """The length of the vector of `derivative(input, axis, output, mode, cval, ...)`."""
    return _over_axes(
        input, derivative, output, mode, cval, extra_arguments, extra_keywords, axes, True
    )


def _over_axes(
    input: Any,
    derivative: Callable[..., Any],
    output: Any,
    mode: Any,
    cval: Any,
    args: Any,
    kwargs: Any,
    axes: Any,
    length: bool,
) -> ndarray:
    x, dtype = image(input, output)
    if shares := along(axes_of(x, axes), mode=mode):
        terms = (
            derivative(input, axis, dtype, own, cval, *args, **kwargs or {}) for axis, own in shares
        )
        x = functools.reduce(operator.add, (term * term if length else term for term in terms))
        x = cp.sqrt(x) if length else x
    return delivered(x, input, output, dtype)


def laplace(
    input: ndarray, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> ndarray:
    """The sum of the second differences along each axis."""

    def second(x: ndarray, *rest: Any) -> ndarray:
        return correlate1d(x, [1, -2, 1], *rest)

    return generic_laplace(input, second, output, mode, cval, axes=axes)


def gaussian_laplace(
    input: ndarray,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> ndarray:
    """The Laplacian of the image once it is smoothed along `axes`."""
    chosen = axes_of(image(input, output)[0], axes)
    sigmas = dict(along(chosen if len(chosen) < input.ndim else axes_of(input, None), sigma=sigma))
    extra = (2, [sigmas.get(axis, 0) for axis in range(input.ndim)])
    return generic_laplace(input, _smoothed, output, mode, cval, extra, kwargs, axes=axes)


def gaussian_gradient_magnitude(
    input: ndarray,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> ndarray:
    """The length of the gradient along `axes`. As in SciPy, `sigma` smooths all the axes."""
    return generic_gradient_magnitude(
        input, _smoothed, output, mode, cval, (1, sigma), kwargs, axes=axes
    )


def _smoothed(
    x: ndarray, axis: int, output: Any, mode: str, cval: Any, order: int, sigma: Any, **kwargs: Any
) -> ndarray:
    orders = [order * (other == axis) for other in range(x.ndim)]
    return gaussian_filter(x, sigma, orders, output, mode, cval, **kwargs)

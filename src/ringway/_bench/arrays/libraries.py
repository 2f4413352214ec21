"""The libraries that take part, each behind the same few calls."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools

from ringway import array as cp
from ringway._drivers import opencl


class Library(NamedTuple):
    xp: Any
    put: Callable[[Any], Any]
    get: Callable[[Any], Any] = lambda array: array.get()
    finish: Callable[[], object] = lambda: None


NUMPY = Library(np, np.copy, np.asarray)


def ringway_on(device: cp.Device) -> Library:
    return Library(cp, lambda host: cp.asarray(host, device=device), finish=device.synchronize)


def pyopencl_on(device: cp.Device) -> Library:
    """With a memory pool, as Ringway has, and no profiling."""
    queue = cl.CommandQueue(cl.Context([opencl.devices()[device.id]]))
    pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue))
    return Library(
        pyopencl.array,
        lambda host: pyopencl.array.to_device(queue, host, allocator=pool),
        finish=queue.finish,
    )


def cupy_on_a_gpu() -> Library | None:
    try:
        cupy = importlib.import_module("cupy")
        if cupy.ndarray is cp.ndarray or not cupy.cuda.runtime.getDeviceCount():
            return None
    except (ImportError, RuntimeError):  # Without a driver, CuPy raises the second.
        return None
    return Library(cupy, cupy.asarray, finish=cupy.cuda.Device().synchronize)

"""A rank's heap, as glibc keeps it: hold it steady for timing, and find its peak."""

import ctypes
import gc
import threading
from collections.abc import Callable
from functools import cache

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_SECONDS_BETWEEN_SAMPLES = 1e-4
_PROBE_BYTES = 4 * 2**20
_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class _Mallinfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _FIELDS.split()]


_LIBC = ctypes.CDLL(None)


def keep() -> None:
    """Never hand freed memory back to the kernel.

    Otherwise a step faults its tensors' pages in anew or does not, by the luck of what lies at the
    top of the heap, and that can outweigh the differences that are measured.
    """
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_M_TRIM_THRESHOLD, -1)
        _LIBC.mallopt(_M_MMAP_MAX, 0)


def settled() -> int | None:
    """The live bytes after a collection, or None where tensors are not on glibc's heap."""
    gc.collect()
    return _live() if _sees_tensors() else None


def peak(work: Callable[[], object]) -> int:
    """The most live bytes during `work`, on all threads. For where `settled` gives a number."""
    done, most = threading.Event(), _live()

    def sample() -> None:
        nonlocal most
        while not done.wait(_SECONDS_BETWEEN_SAMPLES):
            most = max(most, _live())

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        work()
    finally:
        done.set()
        sampler.join()
    return most


def _live() -> int:
    info = _LIBC.mallinfo2()
    return int(info.uordblks + info.hblkhd)


@cache
def _sees_tensors() -> bool:
    if not hasattr(_LIBC, "mallinfo2"):
        return False
    _LIBC.mallinfo2.restype = _Mallinfo
    before = _live()
    probe = torch.empty(_PROBE_BYTES, dtype=torch.uint8)
    return _live() - before > probe.nbytes // 2

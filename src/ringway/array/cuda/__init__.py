"""Devices, streams, events and memory, under the names that CuPy gives to CUDA's."""

from ringway.array._interop.probes import is_available
from ringway.array._namespace import publish
from ringway.array.cuda.device import Device, get_device_id
from ringway.array.cuda.memory import MemoryPointer, MemoryPool, alloc, get_allocator, set_allocator
from ringway.array.cuda.pinned_memory import (
    PinnedMemoryPool,
    alloc_pinned_memory,
    set_pinned_memory_allocator,
)
from ringway.array.cuda.stream import Event, Stream, get_current_stream, get_elapsed_time

__all__ = [
    "Device",
    "Event",
    "MemoryPointer",
    "MemoryPool",
    "PinnedMemoryPool",
    "Stream",
    "alloc",
    "alloc_pinned_memory",
    "get_allocator",
    "get_current_stream",
    "get_device_id",
    "get_elapsed_time",
    "is_available",
    "set_allocator",
    "set_pinned_memory_allocator",
]

publish(__name__)

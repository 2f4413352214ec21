"""The formats of MNIST and of CIFAR-10."""

import struct

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_CIFAR_SHAPE = (3, 32, 32)
_CIFAR_ROW = 1 + 3 * 32 * 32  # A label, then the red, green and blue planes.


def idx(content: bytes) -> Bytes:
    """IDX is two zero bytes, a type, the number of dimensions, their lengths, then the data."""
    dimensions = content[3]
    shape = struct.unpack_from(f">{dimensions}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)


def idx_parts(contents: list[bytes]) -> list[tuple[Bytes, Bytes]]:
    """Images of [image, channel, row, column] and their labels, to train on and held out."""
    return [(idx(images)[:, None], idx(labels)) for images, labels in (contents[:2], contents[2:])]


def cifar_parts(contents: list[bytes]) -> list[tuple[Bytes, Bytes]]:
    """As `idx_parts`. The last file is the held-out one."""
    return [_cifar(b"".join(contents[:-1])), _cifar(contents[-1])]


def _cifar(content: bytes) -> tuple[Bytes, Bytes]:
    rows = np.frombuffer(content, np.uint8).reshape(-1, _CIFAR_ROW)
    return rows[:, 1:].reshape(-1, *_CIFAR_SHAPE), rows[:, 0]


def cifar_flaw(images: int, content: bytes) -> str | None:
    if len(content) != images * _CIFAR_ROW:
        return f"it has {len(content):,} bytes, not {images * _CIFAR_ROW:,}"
    labels = sorted(set(content[::_CIFAR_ROW]))
    return None if labels == list(range(10)) else "its labels are not the ten from 0 to 9"

"""A call: what one rank asks of its group, in terms that every transport understands."""

import struct
import zlib
from typing import NamedTuple

KINDS = (
    "barrier",
    "all_reduce",
    "reduce",
    "broadcast",
    "all_gather",
    "reduce_scatter",
    "gather",
    "scatter",
    "all_to_all",
    "send",
)
OPS = ("", "sum", "avg", "product", "min", "max", "band", "bor", "bxor")

_SIGNATURE = struct.Struct("<BBHiQI20s")


class Call(NamedTuple):
    """A collective or a message, without its buffers.

    In a group of n ranks, the buffers and `counts`, which counts elements, are:

        kind                         buffers                          counts
        all_reduce, reduce,
        broadcast, send              the tensor                       its length
        all_gather, gather           n outputs, then the input        one a rank
        reduce_scatter, scatter      n inputs, then the output        one a rank
        all_to_all                   n outputs, then n inputs         one a buffer

    Off the root, gather and scatter use only their last buffer.
    """

    kind: str
    dtype: str = ""
    itemsize: int = 1
    counts: tuple[int, ...] = (0,)
    op: str = ""
    root: int = -1

    def signature(self) -> bytes:
        """What must be equal on all ranks. It travels with every message."""
        # The ranks of an all-to-all differ by right, so there each message's length is compared.
        counts = (0,) if self.kind == "all_to_all" else self.counts
        layout = zlib.crc32(repr(counts).encode()) if len(set(counts)) > 1 else 0
        kind, op = KINDS.index(self.kind), OPS.index(self.op)
        total = sum(counts) if layout else counts[0]
        return _SIGNATURE.pack(
            kind, op, self.itemsize, self.root, total, layout, self.dtype.encode()
        )


class Signature(NamedTuple):
    """As much of a call as another rank gets to see."""

    kind: str
    op: str
    itemsize: int
    root: int
    length: int  # Of each rank's block, or of all together when they are uneven.
    layout: int  # A digest of uneven lengths, or 0.
    dtype: str

    @classmethod
    def read(cls, packed: bytes) -> "Signature":
        kind, op, itemsize, root, length, layout, dtype = _SIGNATURE.unpack(packed)
        return cls(
            KINDS[kind], OPS[op], itemsize, root, length, layout, dtype.strip(b"\0").decode()
        )

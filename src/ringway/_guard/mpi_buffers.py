"""Describe an mpi4py collective in words that are equal on all ranks that agree on it."""

from typing import Any

from mpi4py import MPI

_OPS = (
    "SUM",
    "PROD",
    "MAX",
    "MIN",
    "LAND",
    "LOR",
    "LXOR",
    "BAND",
    "BOR",
    "BXOR",
    "MAXLOC",
    "MINLOC",
)
_OP_NAMES = {getattr(MPI, name).handle: name for name in _OPS}
_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}

# The arguments that may hold the data, and whether each holds a block for every rank.
_BUFFERS = {
    "bcast": [("buf", False)],
    "allgather": [("sendbuf", False), ("recvbuf", True)],
    "gather": [("sendbuf", False), ("recvbuf", True)],
    "scatter": [("recvbuf", False), ("sendbuf", True)],
    "alltoall": [("recvbuf", True)],
}
_REDUCTIONS = ("allreduce", "reduce", "scan", "exscan")
_BUFFERS |= {name: [("sendbuf", False), ("recvbuf", False)] for name in _REDUCTIONS}


def describe(method: str, base: str, given: dict[str, Any], ranks: int) -> str | None:
    """`base` is the method's name in lower case, with no I. None means an unreadable buffer.

    Only a reduction must have one datatype on all ranks. For the rest the bytes are compared.
    """
    words = ["Barrier" if method == "barrier" else method]  # The two are one call.
    for name, many in _BUFFERS.get(base, ()) if method[0].isupper() else ():
        spec = given.get(name)
        data = spec[0] if isinstance(spec, list | tuple) and spec else spec
        if data is not None and data is not MPI.IN_PLACE:
            if not (extent := _extent(spec, ranks if many else 1)):
                return None
            datatype, count = extent
            typed = base in _REDUCTIONS
            words.append(
                f"{_name(datatype)}[{count}]" if typed else f"of {count * datatype.size} bytes"
            )
            break
    if isinstance(op := given.get("op"), MPI.Op) and op != MPI.SUM:
        words.append(f"with {_OP_NAMES.get(op.handle, 'USER_OP')}")
    if "root" in given:
        words.append(f"with root {given['root']}")
    return " ".join(words)


def _name(datatype: MPI.Datatype) -> str:
    code = datatype.typestr
    return (
        f"{_KINDS[code[0]]}{8 * datatype.size}" if code[:1] in _KINDS else f"bytes{datatype.size}"
    )


def _extent(spec: Any, blocks: int) -> tuple[MPI.Datatype, int] | None:
    """Reads `data`, `[data, type]`, `[data, count]`, `[data, count, type]`, and with an offset."""
    data, *rest = spec if isinstance(spec, list | tuple) else [spec]
    try:
        kind = rest.pop() if rest and isinstance(rest[-1], MPI.Datatype | str | None) else None
        if not isinstance(kind, MPI.Datatype):
            kind = MPI.Datatype.fromcode(kind or memoryview(data).format.lstrip("@=<"))
        count = rest[0] if rest else None
        if isinstance(count, list | tuple):
            return kind, int(count[0])
        if count is None:
            size = data.nbytes if hasattr(data, "nbytes") else memoryview(data).nbytes
            count = size // kind.extent // blocks
        return kind, int(count)
    except (TypeError, ValueError, IndexError, BufferError, ZeroDivisionError, MPI.Exception):
        return None

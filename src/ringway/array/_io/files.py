"""NumPy reads and writes the files, so each library can open the other's."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from ringway.array._base import context
from ringway.array._base.ndarray import ndarray
from ringway.array._creation.transfer import arrays_in, asarray, asnumpy


class NpzFile(Mapping[str, Any]):
    """An open .npz archive. Each array goes to the current device when it is looked up."""

    def __init__(self, archive: Any) -> None:
        self._archive, self.files = archive, archive.files

    def __getitem__(self, key: str) -> Any:
        return _loaded(self._archive[key])

    def __contains__(self, key: object) -> bool:
        return key in self._archive

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def close(self) -> None:
        self._archive.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _loaded(found: Any) -> Any:
    if isinstance(found, np.lib.npyio.NpzFile):
        return NpzFile(found)
    return asarray(found) if isinstance(found, np.ndarray) else found


def load(file: Any, mmap_mode: Any = None, allow_pickle: bool | None = None) -> Any:
    """The array in a .npy file, or a mapping of those in a .npz. Pickles are refused by default."""
    if mmap_mode not in (None, "r", "c"):
        raise ValueError(
            f"an array on a device cannot write through to its file, so mmap_mode must be None, "
            f"'r' or 'c', not {mmap_mode!r}"
        )
    return _loaded(np.load(file, mmap_mode, bool(allow_pickle)))


def _on_host(a: Any) -> Any:
    return asnumpy(a if next(arrays_in(a), None) is None else asarray(a), order="A")


def save(file: Any, arr: Any, allow_pickle: bool | None = None) -> None:
    """Write an array to a .npy file."""
    np.save(file, _on_host(arr), bool(allow_pickle))


def _archive(write: Any, file: Any, args: Any, named: Any, allow_pickle: bool) -> None:
    args, named = [*map(_on_host, args)], {name: _on_host(a) for name, a in named.items()}
    if not allow_pickle and any(a.dtype.hasobject for a in (*args, *named.values())):
        raise ValueError("Python objects can be saved only with allow_pickle=True")
    write(file, *args, **named)


def savez(file: Any, *args: Any, allow_pickle: bool = False, **kwds: Any) -> None:
    """Write arrays to a .npz file, under their keywords or as arr_0, arr_1 and so on."""
    _archive(np.savez, file, args, kwds, allow_pickle)


def savez_compressed(file: Any, *args: Any, allow_pickle: bool = False, **kwds: Any) -> None:
    """As `savez`, compressed."""
    _archive(np.savez_compressed, file, args, kwds, allow_pickle)


def savetxt(fname: Any, X: Any, *args: Any, **kwargs: Any) -> None:
    """Write an array as text. It takes the arguments of `numpy.savetxt`."""
    np.savetxt(fname, _on_host(X), *args, **kwargs)


def _reader(read: Callable[..., Any]) -> Callable[..., ndarray]:
    def reader(*args: Any, **kwargs: Any) -> ndarray:
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        if dtype is not None and not np.dtype(dtype).names:
            context.current().explicit(np.dtype(dtype).base if np.dtype(dtype).shape else dtype)
        found = read(*args, **kwargs)
        if isinstance(found, np.ma.MaskedArray):
            raise TypeError(
                "an array on a device has no mask; use filling_values= in place of usemask=True"
            )
        if isinstance(found, np.ndarray) and found.dtype.names is not None:
            raise TypeError(
                f"{read.__name__} read the fields {found.dtype}, but an array on a device has "
                "none; give one dtype for all columns, and skip a line of names"
            )
        return asarray(found)

    reader.__name__ = reader.__qualname__ = read.__name__
    reader.__doc__ = f"A copy, on the current device, of what `numpy.{read.__name__}` reads."
    return reader


loadtxt = _reader(np.loadtxt)
genfromtxt = _reader(np.genfromtxt)
fromfile = _reader(np.fromfile)
frombuffer = _reader(np.frombuffer)
fromiter = _reader(np.fromiter)
fromstring = _reader(np.fromstring)

"""Read a sweep from a TOML file, whose keys are the flags of `ringway bench`."""

import contextlib
import dataclasses
import difflib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args, get_type_hints

from ringway._bench import catalog
from ringway._bench.options import Options
from ringway._core.errors import UsageError

LARGEST_FILE = 2**20

_TYPES = {
    field: (get_args(hint) or [hint])[0]
    for field, hint in get_type_hints(Options).items()
    if field != "benchmark"
}
_ALIASES = {"benchmark": "task", "batch_size": "batch", "lr": "learning_rate"}
_KEYS = ("task", *_TYPES)
_FLAGS_ONLY = ("results", "hosts", "hostfile", "copy", "json", "fresh", "predict")


def is_one(benchmark: str) -> bool:
    return benchmark.lower().endswith(".toml")


def expand(flags: Options) -> list[Options]:
    """What a command asks for: itself, or each task of each `[[sweep]]` of the file that it names.

    A table's keys override those at the top of the file, and flags override both.
    """
    if not is_one(flags.benchmark):
        return [flags]
    path = Path(flags.benchmark)
    top = _parse(path)
    tables = top.pop("sweep", [{}])
    tables = [tables] if isinstance(tables, dict) else tables
    if not (isinstance(tables, list) and tables and all(isinstance(t, dict) for t in tables)):
        raise UsageError(f"in {path}, sweep must be one or more [[sweep]] tables")
    given = {key: v for key, v in vars(flags).items() if v is not None and key != "benchmark"}
    sweeps = []
    for table in tables:
        keys = _spelt(top, path) | _spelt(table, path)
        tasks = keys.pop("task", None)
        values = {key: _value(key, value, path) for key, value in keys.items()}
        common = Options(**values | given)
        sweeps += [dataclasses.replace(common, benchmark=name) for name in _tasks(tasks, path)]
    return sweeps


@contextlib.contextmanager
def naming(flags: Options) -> Iterator[None]:
    """An error speaks of a flag, where the user may have written a key."""
    try:
        yield
    except UsageError as error:
        if not is_one(flags.benchmark):
            raise
        raise UsageError(f"in the sweep {flags.benchmark}: {error}") from error


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_FILE + 1)
        if len(text) > LARGEST_FILE:
            raise UsageError(f"{path} is over 1 MiB, which is the limit for a sweep")
        return tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"the sweep {path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} must be saved as UTF-8: {error}") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error


def _spelt(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """Keys as `Options` spells them. They may have hyphens, and a plural's s."""
    spelt: dict[str, Any] = {}
    for typed, value in table.items():
        bare = typed.strip().lower().replace("-", "_")
        if bare in _FLAGS_ONLY:
            raise UsageError(f"in {path}, {typed} cannot be a key; give --{bare} to the command")
        forms = (_ALIASES.get(form, form) for form in (bare, bare.removesuffix("s")))
        key = next((form for form in forms if form in _KEYS), None)
        if key is None or bare == "seeds":
            close = ["repeats"] if key else difflib.get_close_matches(bare, _KEYS, 1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(_KEYS)}"
            raise UsageError(f"in {path}, {typed} is no key; {hint}")
        if key in spelt:
            raise UsageError(f"in {path}, {key} is given twice")
        spelt[key] = value
    return spelt


def _value(key: str, value: Any, path: Path) -> Any:
    kind = _TYPES[key]
    if kind is Path and isinstance(value, str):
        return path.parent / Path(value).expanduser()
    if kind is str and key != "name":
        items = value if isinstance(value, list) else [value]
        if items and all(type(item) in (str, int, float) for item in items):
            return ",".join(map(str, items))
    elif type(value) is kind or (kind is float and type(value) is int):
        return kind(value)
    wanted = {int: "one whole number", float: "one number", bool: "true or false"}.get(
        kind, "text" if kind is Path or key == "name" else "a value or a list of values"
    )
    raise UsageError(f"in {path}, {key} must be {wanted}, not {value!r}")


def _tasks(value: Any, path: Path) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise UsageError(f'{path} must name a task or a list of them, as in task = "digits"')
    return [str(path.parent / name) if catalog.is_task_file(name) else name for name in names]

"""Write what `ringway report` was asked for."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from ringway._bench.records import Record
from ringway._bench.report import mlperf
from ringway._bench.report.shelf import Stock
from ringway._core.errors import UsageError


def check(stock: Stock, targets: dict[str, Path | None]) -> None:
    """Refuse files that would take the place of a folder, a record or each other."""
    taken: dict[Path, str] = {}
    for flag, path in targets.items():
        if path is None:
            continue
        if os.path.isdir(path):  # noqa: PTH112 (this one does not raise)
            raise UsageError(f"{flag} must name a file, and {path} is a folder")
        if (other := taken.setdefault(path.resolve(), flag)) != flag:
            raise UsageError(f"{other} and {flag} must name different files, not both {path}")
        namesakes = (p for paths in stock.paths.values() for p in paths if p.endswith(path.name))
        if any(Path(namesake).resolve() == path.resolve() for namesake in namesakes):
            raise UsageError(f"{flag} would overwrite the record {path}")


def write(path: Path, pieces: Iterable[bytes], flag: str) -> None:
    """A file appears whole or not at all. A device, such as /dev/stdout, is simply written."""
    draft = path
    try:
        if path.is_file() or not path.exists():
            path = path.resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".ringway-{os.getpid()}.part")
        with draft.open("wb") as file:
            file.writelines(pieces)
        if draft != path:
            draft.replace(path)
    except OSError as error:
        raise UsageError(f"{flag} cannot be written to {path}: {error.strerror}") from error
    finally:
        if draft.name.endswith(".part") and draft != path:
            with contextlib.suppress(OSError):
                draft.unlink()


def write_logs(folder: Path, records: list[Record], stock: Stock) -> int:
    """An MLPerf log for each run that began. Returns how many there are."""
    runs = [record for record in records if record.training and not record.interrupted]
    for run in runs:
        write(folder / mlperf.file_name(run), [mlperf.log(stock.whole(run)).encode()], "--mlperf")
    return len(runs)

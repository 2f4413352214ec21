"""Remember which jobs of a sweep are done, so that the same command resumes it.

The journal is a hidden file among the records, with a line for each job. It is locked while its
sweep runs, so the same command may run twice at once, and is removed when the sweep ends.
"""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from ringway._bench import records
from ringway._bench.plan import Plan
from ringway._bench.records import Machine, Record
from ringway._core import settings
from ringway._core.errors import UsageError


class Journal:
    def __init__(self, file: TextIO, folder: Path) -> None:
        self._file = file
        self.done: dict[int, list[Record]] = {}  # By the job's place in the sweep.
        file.seek(0)
        for line in file.readlines():
            # A line may be cut short, and a record deleted. That job then runs again.
            with contextlib.suppress(ValueError, OSError, UsageError):
                place, names = json.loads(line)
                self.done[place] = [records.load(folder / name) for name in names]

    def add(self, place: int, paths: Sequence[Path]) -> None:
        print(
            f"\n{json.dumps([place, [path.name for path in paths]])}", file=self._file, flush=True
        )
        os.fsync(self._file)


@contextlib.contextmanager
def kept(plans: Sequence[Plan], folder: Path, *, fresh: bool) -> Iterator[Journal]:
    """A sweep is the same if its plans, this machine and the software are."""
    incidental = {"memory"}
    if settings.SCHEDULER in os.environ:  # It grants other nodes each time.
        incidental |= {"host", "platform"}
        plans = [p.model_copy(update={"hosts": list(p.hosts.values())}) for p in plans]
    facts = [Machine.here().model_dump_json(exclude=incidental), *map(repr, plans)]
    key = hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
    for number in itertools.count():
        path = folder / f".sweep-{key}-{number}"
        with path.open("a+", encoding="ascii", errors="replace") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            if not os.fstat(file.fileno()).st_nlink:  # Its sweep has just ended.
                continue
            if fresh:
                file.truncate(0)
            try:
                yield Journal(file, folder)
                file.truncate(0)
            finally:
                if not os.fstat(file.fileno()).st_size:
                    path.unlink(missing_ok=True)
            return

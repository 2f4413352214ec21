"""Fetch one file, which appears whole and verified or not at all."""

from collections.abc import Callable
from pathlib import Path

import pooch
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

_CHUNK = 2**16


def download(url: str, path: Path, verify: Callable[[Path], object]) -> None:
    """`verify` is given the draft, and raises to refuse it. Other failures are OSErrors."""

    def fetch(url: str, draft: str, cache: pooch.Pooch) -> None:
        columns = path.name, BarColumn(), DownloadColumn(), TimeRemainingColumn()
        console = Console(stderr=True)
        with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
            pooch.HTTPDownloader(_Bar(progress), _CHUNK)(url, draft, cache)
        verify(Path(draft))  # Pooch's own check would hash the gzip.

    pooch.get_logger().setLevel("WARNING")
    cache = pooch.create(path.parent, "", registry={path.name: None}, urls={path.name: url})
    cache.fetch(path.name, downloader=fetch)


class _Bar:
    """The part of tqdm that pooch calls."""

    total = 0

    def __init__(self, progress: Progress) -> None:
        self._progress, self._task = progress, progress.add_task("", total=None)

    def update(self, count: int) -> None:
        self._progress.update(self._task, advance=count, total=self.total or None)

    def reset(self) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        pass

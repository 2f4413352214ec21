"""Print the ranks' lines behind their labels, so that no line holds two ranks' text.

Bytes pass through undecoded, straight to descriptors 1 and 2: a thread that is stuck on a full
pipe then holds none of the locks that Python needs in order to exit.
"""

import contextlib
import os
import select
import time
from typing import NamedTuple

from ringway._launch.output import Source

_ERASE_LINE = b"\r\x1b[K"
_PROMPT_ENDS = (b") ", b"> ", b": ", b"? ", b"] ")
# A log cannot redraw, so it gets a progress bar as a line of its own, this many seconds apart.
_LOG_PROGRESS_EVERY = 10.0


class _Shown(NamedTuple):
    """An unfinished line, with the cursor at its end."""

    source: Source
    text: bytes
    redrawn: bool


class _Screen:
    """One terminal, file or pipe, and the unfinished line at its bottom."""

    def __init__(self, fd: int, label_width: int) -> None:
        self.is_terminal = os.isatty(fd)
        self._fd = fd
        self._label_width = label_width
        self._shown: _Shown | None = None

    def print(self, source: Source, lines: list[bytes]) -> None:
        label = self._label(source)
        rest = b"".join(label + line + b"\n" for line in lines[1:])
        first, self._shown = self._draw(source, lines[0]), None
        _write(self._fd, first + b"\n" + rest)

    def show(self, line: _Shown) -> None:
        data, self._shown = self._draw(line.source, line.text), line
        _write(self._fd, data)

    def _draw(self, source: Source, text: bytes) -> bytes:
        """The bytes that make `text` the bottom line. One that it displaces comes again whole."""
        shown = self._shown
        if shown is None:
            return self._label(source) + text
        if shown.source == source and text.startswith(shown.text):
            return text[len(shown.text) :]
        return (_ERASE_LINE if shown.redrawn else b"\n") + self._label(source) + text

    def _label(self, source: Source) -> bytes:
        return b"[%*d] " % (self._label_width, source.rank)


class Console:
    """The sink that prints. It raises BrokenPipeError once nobody reads, as under `| head`."""

    def __init__(self, world_size: int) -> None:
        width = len(str(world_size - 1))
        stdout = _Screen(1, width)
        stderr = stdout if os.path.sameopenfile(1, 2) else _Screen(2, width)
        self._screens = {"stdout": stdout, "stderr": stderr}
        self._progress_due: dict[Source, float] = {}

    def lines(self, source: Source, lines: list[bytes]) -> None:
        self._screens[source.stream].print(source, lines)

    def preview(self, source: Source, text: bytes, *, redrawn: bool) -> None:
        screen = self._screens[source.stream]
        may_be_prompt = source.rank == 0 and not redrawn and text.endswith(_PROMPT_ENDS)
        if screen.is_terminal or may_be_prompt:
            screen.show(_Shown(source, text, redrawn))
        elif redrawn and time.monotonic() >= self._progress_due.get(source, 0):
            self._progress_due[source] = time.monotonic() + _LOG_PROGRESS_EVERY
            screen.print(source, [text])


def say(message: str, *, patience: float | None = None) -> None:
    """Print the launcher's own line, unless stderr stays full for `patience` seconds."""
    if select.select([], [2], [], patience)[1]:
        with contextlib.suppress(BrokenPipeError):
            _write(2, os.fsencode(f"ringway: {message}\n"))


def _write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:  # Another program that shares the terminal made it non-blocking.
            select.select([], [fd], [])
        except BrokenPipeError:
            raise
        except OSError:  # A full disk or a lost terminal costs the log, not the training.
            return

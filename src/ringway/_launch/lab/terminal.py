"""The conductor's own output and input, on threads, since either may wait for ever."""

import contextlib
import os
import select
import threading
import time
from queue import SimpleQueue
from typing import Any

from ringway._launch import console
from ringway._launch.lab import messages as m
from ringway._launch.lab.channel import Channel
from ringway._launch.output import Sink


class Printer:
    """Keeps the order of what it is given. It joins the events when it fails or ends."""

    def __init__(self, sink: Sink, events: "SimpleQueue[tuple[int, Any]]") -> None:
        self.error: BaseException | None = None
        self.finished = False
        self._sink = sink
        self._events = events
        self._waiting: SimpleQueue[tuple[m.Lines | m.Preview, Channel] | str | None] = SimpleQueue()
        threading.Thread(target=self._print, daemon=True).start()

    def show(self, output: m.Lines | m.Preview, origin: Channel) -> None:
        self._waiting.put((output, origin))

    def say(self, text: str) -> None:
        self._waiting.put(text)

    def close(self) -> None:
        self._waiting.put(None)

    def _print(self) -> None:
        while (item := self._waiting.get()) is not None:
            if isinstance(item, str):
                if not self.error:
                    console.say(item)
                continue
            output, origin = item
            try:
                if not self.error:
                    self._pass_on(output)
            except BaseException as error:
                self.error = error
                self._events.put((-1, self))
            origin.send(m.Consumed())
        self.finished = True
        self._events.put((-1, self))

    def _pass_on(self, output: m.Lines | m.Preview) -> None:
        if isinstance(output, m.Lines):
            self._sink.lines(output.source, output.lines)
        else:
            self._sink.preview(output.source, output.text, redrawn=output.redrawn)


def pass_input(channel: Channel) -> None:
    """Send our stdin to rank 0, until it ends."""
    with contextlib.suppress(OSError):
        while not channel.ended:
            select.select([0], [], [])
            if os.isatty(0) and _in_background():
                time.sleep(0.2)
            elif data := os.read(0, 1 << 16):
                channel.send_paced(m.Input(data))
            else:
                break
    channel.send(m.Input(b""))


def _in_background() -> bool:
    """Reading the terminal would then stop this process, and with its heartbeat the job."""
    with contextlib.suppress(OSError):  # It is not our controlling terminal.
        return os.tcgetpgrp(0) != os.getpgrp()
    return False

"""Messages over a pair of pipes, with a heartbeat.

ssh notices a cut cable late or never, so each end does that itself. Neither end ever stops reading:
bulky messages are *paced*, so that a slow reader of the job's output cannot hold up a verdict.
"""

import contextlib
import os
import select
import struct
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

import msgspec

from ringway._launch.lab.messages import Beat, Consumed, Spoken

_BEAT_SECONDS = 0.5
_LENGTH = struct.Struct("<I")
_WINDOW = 16  # Paced messages that may be under way.
_decoder = msgspec.msgpack.Decoder(Spoken)


class Channel:
    """`on_message` and then `on_end` are called on the channel's thread, and must not wait.

    `on_end` is told whether the other end fell silent, as opposed to hanging up.
    """

    def __init__(
        self,
        reading: int,
        writing: int,
        silence: float,
        on_message: Callable[[Spoken], None],
        on_end: Callable[[bool], None],
    ) -> None:
        """It takes over both descriptors."""
        self.silence = silence
        self.ended = False
        self._outbox: SimpleQueue[bytes | threading.Event | None] = SimpleQueue()
        self._room = threading.Semaphore(_WINDOW)
        self._writer = threading.Thread(target=self._write, args=[writing], daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, args=(reading, on_message, on_end), daemon=True).start()

    def send(self, message: Spoken) -> None:
        """Never waits, and fails only for text that is not UTF-8."""
        if not self.ended:
            body = msgspec.msgpack.encode(message)
            self._outbox.put(_LENGTH.pack(len(body)) + body)

    def send_paced(self, message: Spoken) -> None:
        """The other end must answer with `Consumed`."""
        self._room.acquire()
        self.send(message)
        if self.ended:
            self._room.release()

    def flush(self, seconds: float) -> None:
        """Wait until all that was sent has been written."""
        self._outbox.put(written := threading.Event())
        written.wait(seconds)

    def close(self) -> None:
        """Hang up, after what was sent."""
        self._outbox.put(None)

    def _write(self, fd: int) -> None:
        with contextlib.suppress(OSError), open(fd, "wb") as pipe:
            while True:
                try:
                    item = self._outbox.get(timeout=_BEAT_SECONDS)
                except Empty:
                    self.send(Beat())
                    continue
                if item is None:
                    return
                if isinstance(item, threading.Event):
                    item.set()
                else:
                    pipe.write(item)
                    pipe.flush()

    def _read(
        self, fd: int, on_message: Callable[[Spoken], None], on_end: Callable[[bool], None]
    ) -> None:
        poller, received = select.poll(), bytearray()
        poller.register(fd, select.POLLIN)
        quiet = 0.0  # Counted in beats, so that the time in which this process is stopped is not.
        try:
            while quiet < self.silence:
                if not poller.poll(1000 * _BEAT_SECONDS):
                    quiet += _BEAT_SECONDS
                    continue
                if not (data := os.read(fd, 1 << 20)):
                    break
                quiet = 0
                received += data
                while (message := _take(received)) is not None:
                    if isinstance(message, Consumed):
                        self._room.release()
                    elif not isinstance(message, Beat):
                        on_message(message)
        finally:
            os.close(fd)
            self.ended = True
            self._room.release()
            on_end(quiet >= self.silence)


def _take(received: bytearray) -> Spoken | None:
    if len(received) < _LENGTH.size:
        return None
    end = _LENGTH.size + _LENGTH.unpack_from(received)[0]
    if len(received) < end:
        return None
    message: Spoken = _decoder.decode(received[_LENGTH.size : end])
    del received[:end]
    return message

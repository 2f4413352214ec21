"""Refuse a barrier that only some of a block's threads may reach.

CUDA leaves such code undefined, yet it tends to work there, as a barrier does not wait for threads
that have finished. On OpenCL it hangs, or gives wrong numbers without a word. A value *varies* if
it is seen to come from `threadIdx`, through variables, parameters and results. Whatever is read
from a place that does not vary is taken to be the same for all threads.
"""

import contextlib
import re
from collections.abc import Iterator

from ringway.array._translate.tokens import Refusal, Token

_RULE = "__syncthreads(), which on OpenCL every thread of a block must reach"


class Symbols:
    """What is known about the variables and functions of the translated code."""

    def __init__(self) -> None:
        self.varying = {"get_local_id"}
        self.uniform: set[str] = set()  # Functions whose results never vary.
        self.waiting: set[str] = set()  # Functions that have a barrier.

    def varies(self, text: str) -> bool:
        skipped = 0  # How deep this is among a uniform function's arguments.
        for word in re.findall(r"[\w.]+\(?|[()]", text):
            if skipped or word[:-1] in self.uniform:
                skipped += word.endswith("(") - (word == ")")
            elif {word.rstrip("("), word.partition(".")[0]} & self.varying:
                return True
        return False


class Divergence:
    """How the threads may part within one function."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._conditions: list[bool] = []  # Whether each that leads to this statement varies.
        self._exits: list[Token] = []  # Each return, break or continue that only some may take.
        self.barriers = 0
        self.result_varies = False

    def assigned(self, target: str, value: str) -> None:
        if not re.fullmatch(r"[\w.]+", target):
            return
        if any(self._conditions) or self._symbols.varies(value):
            self._symbols.varying.add(target)
        else:
            self._symbols.varying.discard(target)

    @contextlib.contextmanager
    def under(self, condition: str) -> Iterator[None]:
        self._conditions.append(self._symbols.varies(condition))
        yield
        self._conditions.pop()

    @contextlib.contextmanager
    def switch(self, chosen: str) -> Iterator[None]:
        before = len(self._exits)
        with self.under(chosen):
            yield
        self._exits[before:] = [exit for exit in self._exits[before:] if exit.text != "break"]

    @contextlib.contextmanager
    def loop(self, start: Token) -> Iterator[list[str]]:
        """Yields a list for the loop's condition, which a `do` has only at its end."""
        before, barriers, condition = len(self._exits), self.barriers, list[str]()
        yield condition
        own = [exit for exit in self._exits[before:] if exit.text != "continue"]
        if self.barriers > barriers and own:
            raise _left_early(own[0])
        if self.barriers > barriers and any(map(self._symbols.varies, condition)):
            raise Refusal(
                f"some threads may repeat this loop more often than others, and it has a {_RULE}; "
                "loop over what the whole block shares, and test the thread's index inside"
            ).at(start)
        self._exits[before:] = [exit for exit in own if exit.text == "return"]

    def leaves(self, exit: Token, result: str = "") -> None:
        if parted := any(self._conditions):
            self._exits.append(exit)
        self.result_varies |= exit.text == "return" and (parted or self._symbols.varies(result))

    def waits(self) -> None:
        """Note a barrier."""
        if self._exits:
            raise _left_early(self._exits[0])
        if any(self._conditions):
            raise Refusal(
                f"only some threads may come to this {_RULE}; move it out of the `if` or the loop "
                "that depends on threadIdx"
            )
        self.barriers += 1


def _left_early(exit: Token) -> Exception:
    return Refusal(
        f"some threads {exit.text} here while others go on to {_RULE}; put only the other work "
        "under an `if`"
    ).at(exit)

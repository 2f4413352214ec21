"""Byte-pair encoding over characters. Decoding restores a line, but for its runs of spaces."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise, takewhile

PAD, START, END, UNKNOWN = range(4)

Pair = tuple[str, str]

# A word or a mark, with the space before it.
_WORD = re.compile(r" ?(?:\w+|\S)")


class Subwords:
    def __init__(self, lines: Iterable[str], merges: int) -> None:
        words = Counter(word for line in lines for word in _words(line))
        self._ranks = {pair: rank for rank, pair in enumerate(learn(words, merges))}
        found = dict.fromkeys([*sorted(set("".join(words))), *map("".join, self._ranks)])
        self._pieces = [""] * (UNKNOWN + 1) + list(found)
        self._numbers = {piece: number for number, piece in enumerate(self._pieces)}
        self._encoded: dict[str, list[int]] = {}

    def __len__(self) -> int:
        return len(self._pieces)

    def encode(self, line: str) -> list[int]:
        return [number for word in _words(line) for number in self._encode(word)]

    def decode(self, numbers: Iterable[int]) -> str:
        """Up to the first `END`."""
        pieces = (self._pieces[number] for number in takewhile(lambda n: n != END, numbers))
        return " ".join("".join(pieces).split())

    def _encode(self, word: str) -> list[int]:
        if word not in self._encoded:
            pieces = list(word)
            while known := [pair for pair in pairwise(pieces) if pair in self._ranks]:
                pieces = _merged(pieces, min(known, key=self._ranks.__getitem__))
            self._encoded[word] = [self._numbers.get(piece, UNKNOWN) for piece in pieces]
        return self._encoded[word]


def learn(words: Counter[str], merges: int) -> list[Pair]:
    """Join the commonest pair of neighbours, so many times. Of equals, the first in sort order."""
    spellings = {word: list(word) for word in words}
    counts: Counter[Pair] = Counter()
    holders: defaultdict[Pair, set[str]] = defaultdict(set)

    def tally(word: str, sign: int) -> list[Pair]:
        pairs = list(pairwise(spellings[word]))
        for pair in pairs:
            counts[pair] += sign * words[word]
            holders[pair].add(word)
        return pairs

    changed = {pair for word in words for pair in tally(word, 1)}
    queue: list[tuple[int, Pair]] = []  # It keeps a pair's old counts too.
    learnt: list[Pair] = []
    while len(learnt) < merges:
        for pair in filter(counts.get, changed):
            heapq.heappush(queue, (-counts[pair], pair))
        while queue and -queue[0][0] != counts[queue[0][1]]:
            heapq.heappop(queue)
        if not queue:
            break
        learnt.append(best := heapq.heappop(queue)[1])
        changed = set()
        for word in holders.pop(best):
            changed.update(tally(word, -1))
            spellings[word] = _merged(spellings[word], best)
            changed.update(tally(word, 1))
    return learnt


def _merged(pieces: list[str], pair: Pair) -> list[str]:
    merged: list[str] = []
    for piece in pieces:
        if merged and (merged[-1], piece) == pair:
            merged[-1] += piece
        else:
            merged.append(piece)
    return merged


def _words(line: str) -> list[str]:
    return _WORD.findall("".join(f" {word}" for word in line.split()))

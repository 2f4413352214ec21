"""Notice ranks that are frozen, and sentries that have fallen silent."""

from collections.abc import Iterable

from ringway._watch import words
from ringway._watch.messages import Beat, Message, Verdict
from ringway._watch.picture import Picture

# Shares of RINGWAY_SILENCE, which bounds the time to the verdict.
BEAT = 1 / 15
DOUBTFUL = 0.4
LOST = 0.8


def interval(silence: float) -> float:
    """Seconds between two beats."""
    return min(1.0, BEAT * silence)


class Pulse:
    def __init__(self, picture: Picture, silence: float) -> None:
        self.suspended = False  # The whole job.
        self._picture = picture
        self._silence = silence
        self._now = 0.0
        self._heard_at: dict[int, float] = {}
        self._frozen_at: dict[int, float] = {}

    def hear(self, rank: int, message: Message, now: float) -> None:
        self._heard_at[rank] = now
        if isinstance(message, Beat) and message.frozen:
            self._frozen_at.setdefault(rank, now)
        elif isinstance(message, Beat):
            self._frozen_at.pop(rank, None)

    def _silent(self, rank: int, share: float) -> bool:
        return self._now - self._heard_at.setdefault(rank, self._now) > share * self._silence

    def heard(self, ranks: Iterable[int]) -> list[int]:
        return [rank for rank in ranks if not self._silent(rank, DOUBTFUL)]

    def verdict(self, now: float) -> Verdict | None:
        picture, self._now = self._picture, now
        present = [rank for rank in picture.ranks if not picture.has_left(rank)]
        if any(self._silent(rank, LOST) for rank in present):
            heard = self.heard(present)
            own = [rank for rank in heard if picture.cards[rank].leader == min(picture.cards)]
            lost, others = sorted({*present} - {*heard}), sorted({*heard} - {*own})
            return words.unreachable(picture, lost, own or [min(picture.cards)], others)

        running = [rank for rank in present if rank not in self._frozen_at]
        self.suspended = bool(present) and not running
        if self.suspended:
            self._frozen_at = dict.fromkeys(self._frozen_at, now)
        frozen = {rank: now - self._frozen_at[rank] for rank in {*present} - {*running}}
        if (longest := max(frozen.values(), default=0)) > LOST * self._silence:
            return words.frozen(picture, sorted(frozen), running, longest)
        return None

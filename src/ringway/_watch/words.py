"""Put what the hub has found into verdicts and notes."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable

from ringway._core.units import format_ranks
from ringway._watch.judge import Judge
from ringway._watch.messages import ANY, Step, Trouble, Verdict
from ringway._watch.picture import Picture

MOST_LINES = 12


def _grouped(said: Iterable[tuple[int, str]]) -> list[tuple[list[int], str]]:
    groups = defaultdict(list)
    for rank, text in sorted(said):
        groups[text].append(rank)
    return [(ranks, text) for text, ranks in groups.items()]


def _few(lines: list[str]) -> list[str]:
    more = len(lines) - MOST_LINES
    return lines if more <= 1 else [*lines[:MOST_LINES], f"  and {more} more"]


def _who(picture: Picture, ranks: Collection[int]) -> str:
    if len(ranks) == 1:
        return picture.name(min(ranks))
    hosts = sorted({picture.cards[rank].host for rank in ranks})
    return f"{format_ranks(ranks)} ({', '.join(hosts[:4])}{', ...' * (len(hosts) > 4)})"


def _verb(ranks: Collection[int], one: str, many: str) -> str:
    return one if len(ranks) == 1 else many


def _call(picture: Picture, step: Step) -> str:
    text, members = step.text, picture.members.get(step.group, [])
    if step.kind in ("send", "recv"):
        peer = "any rank" if step.peer == ANY else f"rank {step.peer}"
        tag = "" if step.tag in (0, ANY) else f" with tag {step.tag}"
        text += f" {'to' if step.kind == 'send' else 'from'} {peer}{tag}"
    elif 0 < len(members) < len(picture.ranks):
        text += f" among {format_ranks(members)}"
    return text + step.site


def _waits(picture: Picture, steps: dict[int, list[Step]] | None = None) -> list[str]:
    """Who waits where."""
    if steps is None:
        steps = {r: [w.steps[0] for w in known.waits] for r, known in picture.ranks.items()}
    said = {(rank, _call(picture, step)) for rank, some in steps.items() for step in some}
    return _few(
        [
            f"  {format_ranks(ranks)} {_verb(ranks, 'waits', 'wait')} in {call}"
            for ranks, call in _grouped(said)
        ]
    )


def stacks(picture: Picture, ranks: Iterable[int]) -> list[str]:
    """Each distinct stack once."""
    lines = []
    for same, stack in _grouped((rank, picture.ranks[rank].stack) for rank in ranks):
        if stack:
            lines += [f"  {_who(picture, same)}:", textwrap.indent(stack, "  ")]
        else:
            gone = all(map(picture.has_left, same))
            lines.append(f"  {_who(picture, same)}: {'finished' if gone else 'no stack to be had'}")
    return lines


def _verdict(lines: Iterable[str], culprits: Iterable[int], status: int = 1) -> Verdict:
    return Verdict("\n".join(lines), sorted(culprits), status)


def with_stacks(picture: Picture, verdict: Verdict) -> Verdict:
    lines = [verdict.text, *stacks(picture, picture.ranks)]
    return _verdict(lines, verdict.culprits, verdict.status)


def handled(picture: Picture, verdict: Verdict) -> str:
    """An exception that a culprit was dealing with is likely to be the deeper cause."""
    for rank in verdict.culprits:
        if (text := picture.ranks[rank].handling) and "Traceback" not in verdict.text:
            return f"\nAt the time, rank {rank} was handling this exception:\n{text}"
    return ""


def disagreement(picture: Picture, group: str) -> Verdict | None:
    """About the first of the recent collectives on which the group's ranks differ."""
    calls: defaultdict[int, dict[int, Step]] = defaultdict(dict)
    for rank in picture.members.get(group, ()):
        for step in picture.ranks[rank].steps(group):
            if step.kind in ("whole", "rooted") and (step.site or rank not in calls[step.number]):
                calls[step.number][rank] = step
    number = min(
        (n for n, by in calls.items() if len({s.text for s in by.values()}) > 1), default=0
    )
    if not number:
        return None
    steps = calls[number]
    sides = _grouped((rank, step.text) for rank, step in steps.items())
    most, *others = sorted((ranks for ranks, _ in sides), key=len, reverse=True)
    odd = [rank for ranks in others for rank in ranks]
    members = picture.members[group]
    among = f" of {format_ranks(members)}" if len(members) < len(picture.ranks) else ""
    first, second = (most, odd) if len(most) == len(odd) else (odd, most)
    head = f"{_who(picture, first)} and {_who(picture, second)} disagree on collective {number}"
    placed = _grouped((rank, step.text + step.site) for rank, step in steps.items())
    rows = _few([f"  {format_ranks(ranks)}: {call}" for ranks, call in placed])
    culprits = odd if len(most) > len(odd) else steps
    return _verdict([head + among, *rows, _rule([text for _, text in sides])], culprits)


def _rule(calls: list[str]) -> str:
    def differ(pattern: str) -> bool:
        return len({tuple(re.findall(pattern, call)) for call in calls}) > 1

    if differ(r"^\w+"):
        return "Every rank must make the same calls in the same order."
    if differ(r"with [A-Z_]+"):
        return "Every rank must pass the same reduce operation."
    if differ(r"root \d+"):
        return "Every rank must name the same root."
    return "Every rank must pass the same dtype and number of elements."


def old_disagreement(picture: Picture, pair: tuple[int, int]) -> Verdict:
    first, second = map(picture.name, sorted(pair))
    head = f"{first} and {second} disagreed on a collective, too many calls ago to say which"
    return _verdict([head, *stacks(picture, pair)], pair)


def trouble(picture: Picture, judge: Judge, found: Trouble) -> Verdict:
    """The engine's own words, and what it cannot know."""
    text = found.text
    if found.cause == "mismatch":
        for rank in found.suspects:
            fitting = [
                step.site
                for step in picture.ranks[rank].steps(found.group)
                if step.tag == found.tag and (not found.number or step.number == found.number)
            ]
            if row := fitting and re.search(rf"^  rank {rank}: .*", text, re.M):
                text = text[: row.end()] + fitting[-1] + text[row.end() :]
        return Verdict(text, found.suspects)
    awaited = judge.awaited(judge.waiting(0)) if found.cause == "timeout" else None
    if not awaited:
        return _verdict([text, *_waits(picture)], found.suspects)
    head = f"{text.partition(', waiting for')[0]}, waiting for {_who(picture, awaited)}"
    return _verdict([head, *_waits(picture), *stacks(picture, awaited)], awaited)


def stuck(picture: Picture, judge: Judge, held: dict[int, list[Step]]) -> Verdict:
    """Ranks have left that are needed, or else there is a deadlock."""
    if deserters := judge.deserters(held):
        return _desertion(picture, deserters, held)
    cycle = judge.cycle(held)
    ranks = [rank for rank, _ in cycle]
    for rank in ranks:
        if doom := picture.ranks[rank].doom:
            return doom
    rows = [
        f"  {picture.name(rank)} waits for rank {following} in {_call(picture, step)}"
        for (rank, step), following in zip(cycle, [*ranks[1:], ranks[0]], strict=True)
    ]
    shown = [*ranks, ranks[0]] if len(ranks) <= MOST_LINES else [*ranks[:3], "...", ranks[0]]
    head = f"deadlock: {' -> '.join(r if isinstance(r, str) else f'rank {r}' for r in shown)}"
    behind = {rank: steps for rank, steps in held.items() if rank not in ranks}
    return _verdict([head, *_few(rows), *_waits(picture, behind)], ranks)


def _desertion(picture: Picture, deserters: set[int], held: dict[int, list[Step]]) -> Verdict:
    first = min(deserters, key=lambda rank: (picture.ranks[rank].left_at, rank))
    if doom := picture.ranks[first].doom:
        return doom

    def how(rank: int) -> str:
        known = picture.ranks[rank]
        return known.leaving.how if known.leaving else "exited" if known.exited else "left a group"

    alike = [rank for rank in deserters if how(rank) == how(first)]
    head = f"{_who(picture, alike)} {how(first)}, while others need {_verb(alike, 'it', 'them')}"
    leaving = picture.ranks[first].leaving
    status = (leaving.code if leaving else None) or 1
    return _verdict([head, *_waits(picture, held)], deserters, status)


def frozen(picture: Picture, ranks: list[int], running: list[int], seconds: float) -> Verdict:
    head = (
        f"{_who(picture, ranks)} {_verb(ranks, 'is', 'are')} frozen: stopped by a signal, and "
        f"unreachable from {format_ranks(running)} for {seconds:.0f} s"
    )
    return _verdict([head, *_waits(picture, _steps_of(picture, running))], ranks)


def unreachable(picture: Picture, lost: list[int], own: list[int], heard: list[int]) -> Verdict:
    """The ranks of one host, `own`, have had no answer from `lost`, but still have from `heard`."""
    alone = not heard and len({picture.cards[rank].leader for rank in lost}) > 1
    if alone:
        head = f"{_who(picture, own)} {_verb(own, 'is', 'are')} cut off: {format_ranks(lost)} are"
    else:
        head = f"{_who(picture, lost)} {_verb(lost, 'is', 'are')}"
    head += f" unreachable from {format_ranks(own)}"
    if heard:
        head += f", which still {_verb(own, 'reaches', 'reach')} {format_ranks(heard)}"
    waits = _waits(picture, _steps_of(picture, own + heard))
    advice = "A host or a link is down. RINGWAY_SILENCE sets how long a job waits for one."
    return _verdict([head, *waits, advice], own if alone else lost)


def vanished(picture: Picture, rank: int) -> Verdict:
    text = "vanished, and its sentry too: both were killed, or their container or host went down"
    return Verdict(f"{picture.name(rank)} {text}", [rank])


def stalled(picture: Picture, seconds: float) -> Verdict:
    head = f"the job has stalled: no rank has communicated for {seconds:g} s, which is its timeout"
    return _verdict([head, *_waits(picture), *stacks(picture, picture.ranks)], [])


def slow(picture: Picture, awaited: set[int], seconds: float) -> str:
    whom = (
        _who(picture, awaited) if awaited else "data on its way, or for a call from another thread"
    )
    head = f"the job has waited {seconds:g} s for {whom}, and goes on waiting"
    return "\n".join([head, *_waits(picture), *stacks(picture, awaited)])


def gist(note: str) -> str:
    """Who is awaited, and where the others wait. A job says that once."""
    return "\n".join(line for line in note.splitlines() if not line.startswith("    "))


def _steps_of(picture: Picture, ranks: list[int]) -> dict[int, list[Step]]:
    return {rank: [wait.steps[0] for wait in picture.ranks[rank].waits] for rank in ranks}

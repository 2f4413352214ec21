"""Put the engine's failures into words."""

from collections.abc import Sequence

from ringway._collectives.calls import Signature
from ringway._native import Cause, Failure, Header
from ringway._watch.ledger import Act
from ringway._watch.messages import Kind, Trouble

_KINDS: dict[str, Kind] = {"send": "send", "recv": "recv"}
_KINDS |= dict.fromkeys(("broadcast", "reduce", "gather", "scatter"), "rooted")


def act(numbers: Sequence[int], signature: bytes, receiving: bool) -> Act:
    """A call as the watch compares and shows it."""
    call = Signature.read(signature)
    kind = _KINDS.get("recv" if receiving else call.kind, "whole")
    layout = f" (layout {call.layout:08x})" if call.layout else ""
    return Act.of(kind, _words(call, numbers, receiving=receiving) + layout)


def trouble(failure: Failure, names: Sequence[str], numbers: Sequence[int], group: str) -> Trouble:
    """A failure as the watch is told of it."""
    peers = [] if failure.peer is None else [numbers[failure.peer]]
    text, reporter = explain(failure, names, numbers), [numbers[failure.reporter]]
    if failure.cause != Cause.MISMATCH:
        late = failure.cause == Cause.TIMEOUT
        return Trouble(text, "timeout" if late else "other", peers or reporter, group)
    ours = failure.ours
    if Signature.read(ours.signature).kind == "send":
        return Trouble(text, "mismatch", reporter + peers, group, tag=ours.tag)
    return Trouble(text, "mismatch", reporter + peers, group, ours.sequence)


def explain(failure: Failure, names: Sequence[str], numbers: Sequence[int]) -> str:
    """The same text on every rank. A group's rank i is called `names[i]`, or `numbers[i]`."""
    reporter = names[failure.reporter]
    peer = "every other rank" if failure.peer is None else names[failure.peer]
    match failure.cause:
        case Cause.MISMATCH:
            return _disagreement(failure, names, numbers)
        case Cause.GONE:
            return f"{peer} is gone, and {reporter} needs it for {doing(failure.ours, numbers)}"
        case Cause.TIMEOUT:
            return timed_out(
                failure.reporter, failure.peer, failure.ours, failure.seconds, names, numbers
            )
        case Cause.INTERRUPTED:
            return f"{reporter} was interrupted while it waited"
        case Cause.ABORTED:
            return f"{reporter} aborted the group"
        case Cause.CLOSED:
            return f"{reporter} has destroyed this group"


def timed_out(
    rank: int,
    peer: int | None,
    header: Header,
    seconds: float,
    names: Sequence[str],
    numbers: Sequence[int],
) -> str:
    awaited = "any rank" if peer is None else names[peer]
    call = doing(header, numbers)
    return f"{names[rank]} timed out after {seconds:g} s, waiting for {awaited} in {call}"


def doing(header: Header, numbers: Sequence[int]) -> str:
    if Signature.read(header.signature).kind == "send":
        return f"{_call(header, numbers)} with tag {header.tag}"
    return f"collective {header.sequence}, {_call(header, numbers)}"


def _call(header: Header, numbers: Sequence[int], *, op: bool = False, block: bool = False) -> str:
    call = Signature.read(header.signature)
    length = f"[{header.length // call.itemsize}]" if block else ""
    return _words(call, numbers, receiving=header.receiving, op=op, block=length)


def _words(
    call: Signature, numbers: Sequence[int], *, receiving: bool, op: bool = False, block: str = ""
) -> str:
    words = ["recv" if receiving else call.kind]
    if call.kind == "all_to_all":
        words.append(call.dtype + block)
    elif call.kind != "barrier":
        words.append(f"{call.dtype}[{call.length}]")
    if call.layout:
        words.append("in uneven blocks")
    if call.op and (op or call.op != "sum"):
        words.append(f"with {call.op.upper()}")
    if call.root >= 0:
        words.append(f"with root {numbers[call.root]}")
    return " ".join(words)


def _disagreement(failure: Failure, names: Sequence[str], numbers: Sequence[int]) -> str:
    assert failure.peer is not None
    ours, theirs = Signature.read(failure.ours.signature), Signature.read(failure.theirs.signature)
    in_step = ours.kind == "send" or failure.ours.sequence == failure.theirs.sequence
    subject = f"collective {failure.ours.sequence}"
    block = in_step and ours == theirs

    if not in_step or ours.kind != theirs.kind:
        rule = "Every rank must make the same calls in the same order."
    elif ours.kind == "send":
        subject = f"a message with tag {failure.ours.tag}"
        rule = "A send and its receive must have the same dtype and number of elements."
    elif ours.op != theirs.op:
        rule = "Every rank must pass the same reduce operation."
    elif ours.root != theirs.root:
        rule = "Every rank must name the same root."
    elif block:
        rule = "The block that one rank sends must be as long as the one that the other expects."
    elif ours.layout != theirs.layout:
        rule = "Every rank must give the blocks the same lengths."
    else:
        rule = "Every rank must pass the same dtype and number of elements."

    sides = sorted(
        [(failure.reporter, failure.ours), (failure.peer, failure.theirs)], key=lambda side: side[0]
    )
    lines = [f"{names[sides[0][0]]} and {names[sides[1][0]]} disagree on {subject}"]
    for rank, header in sides:
        call = _call(header, numbers, op=ours.op != theirs.op, block=block)
        when = "" if in_step else f", its collective {header.sequence}"
        lines.append(f"  rank {numbers[rank]}: {call}{when}")
    return "\n".join([*lines, rule])

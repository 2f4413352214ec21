"""Pick the algorithm and the piece size for a call. Every rank picks alike."""

from dataclasses import dataclass

from ringway._collectives.calls import Call
from ringway._collectives.schedules import all_reduce, blocks, rooted
from ringway._collectives.schedules.model import Place, Schedule

KIB = 1 << 10
CACHE_LINE = 64
# A tensor that must be staged passes through host memory in whole segments.
LARGEST_SEGMENT = 8 << 20


@dataclass(frozen=True)
class Tuning:
    """Sizes are in bytes."""

    piece: int  # The most in one message.
    small: int  # Up to here, the number of steps matters more than the number of bytes.
    algorithm: str = "auto"


SHARED_MEMORY = Tuning(piece=128 * KIB, small=16 * KIB)
NETWORK = Tuning(piece=512 * KIB, small=32 * KIB)


def schedule(call: Call, place: Place, tuning: Tuning) -> Schedule:
    count, piece = call.counts[0], max(1, tuning.piece // call.itemsize)
    divisor = place.ring.size if call.op == "avg" else 1
    small = max(call.counts) * call.itemsize <= tuning.small
    direct = small or len(place.hosts) == 1
    tree = rooted.binomial if small else rooted.chain
    match call.kind:
        case "all_reduce":
            return _all_reduce(call, place, tuning, divisor)
        case "broadcast":
            return rooted.broadcast(place, tree(place, call.root), count, piece)
        case "reduce":
            return rooted.reduce(place, tree(place, call.root), count, piece, divisor)
        case "gather":
            return rooted.gather(place, call.root, count, piece)
        case "scatter":
            return rooted.scatter(place, call.root, count, piece)
        case "all_gather":
            return blocks.all_gather(place, call.counts, piece, direct=direct)
        case "reduce_scatter":
            algorithm = blocks.direct_reduce_scatter if direct else blocks.ring_reduce_scatter
            return algorithm(place, call.counts, piece, divisor)
        case "all_to_all":
            return blocks.all_to_all(place, call.counts, piece)
        case "barrier":
            return blocks.barrier(place)
    raise ValueError(f"{call.kind} is not a collective")


def comparison(call: Call, place: Place) -> Schedule:
    """A schedule that moves no data and only compares the ranks' calls."""
    if call.kind == "all_to_all":
        return blocks.all_to_all(place, call.counts, 1)._replace(piece=0, rounds=1)
    return blocks.barrier(place)


def _all_reduce(call: Call, place: Place, tuning: Tuning, divisor: int) -> Schedule:
    count, ranks, hosts = call.counts[0], place.ring.size, len(place.hosts)
    small = count * call.itemsize <= tuning.small
    if tuning.algorithm in ("auto", "two-level") and 1 < hosts < ranks:
        owners = min(map(len, place.hosts))
        if small:
            algorithm, chunks = all_reduce.two_level_doubling, 1
        else:
            algorithm, chunks = all_reduce.two_level_ring, hosts * owners
    elif tuning.algorithm == "doubling" or (small and tuning.algorithm != "ring"):
        algorithm, chunks = all_reduce.doubling, 1
    else:
        algorithm, chunks = all_reduce.ring, ranks
    return algorithm(place, count, _even_piece(call, chunks, tuning), divisor)


def _even_piece(call: Call, chunks: int, tuning: Tuning) -> int:
    """Whole cache lines, and such that the last segment is about as full as the others."""
    size = call.counts[0] * call.itemsize
    segments = max(1, -(-size // min(chunks * tuning.piece, LARGEST_SEGMENT)))
    lines = max(1, -(-size // (segments * chunks * CACHE_LINE)))
    return lines * CACHE_LINE // call.itemsize

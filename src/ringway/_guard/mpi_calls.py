"""Observe mpi4py's calls, on every communicator and request, whenever it was made or imported.

Its classes refuse new attributes, so the methods are replaced in the classes' own dictionaries.
Whatever is not known here passes unobserved, and a rank in such a call counts as running.
"""

import ctypes
import functools
import gc
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from mpi4py import MPI

from ringway._guard import mpi_buffers
from ringway._watch import agent, stacks, start
from ringway._watch.ledger import Act, Entry, Ledger, Several, Waiting
from ringway._watch.messages import ANY, Failed, Kind, Leaving, Verdict

# Gets the call, ready to be made, and its arguments by name.
Observer = Callable[[Callable[[], Any], dict[str, Any]], Any]

_WHOLE = ("barrier", "allreduce", "allgather", "alltoall", "reduce_scatter_block")
_ROOTED = (
    *("bcast", "reduce", "gather", "scatter", "scan", "exscan", "reduce_scatter"),
    *("gatherv", "scatterv", "allgatherv", "alltoallv", "alltoallw"),
)
_MAKERS = (
    *("Dup", "Dup_with_info", "Idup", "Idup_with_info", "Clone", "Create", "Split", "Split_type"),
    *("Create_cart", "Create_graph", "Create_dist_graph", "Create_dist_graph_adjacent", "Sub"),
)
_SENDS = ("send", "bsend", "ssend", "rsend")

_ledgers: dict[int, Ledger] = {}  # By the communicator's handle.
_numbers: Sequence[int] = ()  # The watch's number for each rank of COMM_WORLD.
_requests: dict[int, tuple[Any, list[Entry]]] = {}  # By the request's id, as is the next.
_persistent: dict[int, tuple[Any, Callable[[], list[Entry]]]] = {}
_act = functools.lru_cache(1024)(Act.of)


def install() -> None:
    for name in ("Init", "Init_thread"):
        setattr(MPI, name, functools.partial(_init, getattr(MPI, name)))
    if MPI.Is_initialized() and not MPI.Is_finalized():
        _begin()


def _init(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The guard may have started MPI before the script could ask to do that itself."""
    if not MPI.Is_initialized():
        original(*args, **kwargs)
        _begin()
    return MPI.Query_thread() if original.__name__ == "Init_thread" else None


def _begin() -> None:
    global _numbers
    if MPI.COMM_WORLD.size == 1:
        return
    private = MPI.COMM_WORLD.Dup()
    if agent.current and agent.current.size > 1:
        _numbers = private.allgather(agent.current.rank)
    else:
        start.together(private.rank, lambda _, note: private.allgather(note), None, probing=False)
        _numbers = range(private.size)
    private.Free()
    _follow(MPI.COMM_WORLD, MPI.COMM_WORLD, "world")
    MPI.Finalize = functools.partial(_finalize, MPI.Finalize)
    for kind in (MPI.Comm, MPI.Intracomm, MPI.Cartcomm, MPI.Request, MPI.Prequest):
        for name in list(vars(kind)):
            of_comm = issubclass(kind, MPI.Comm)
            if observer := _comm_observer(name) if of_comm else _request_observer(name):
                _replace(kind, name, observer)


def _replace(kind: type, name: str, observer: Observer) -> None:
    original = getattr(kind, name)
    parameters = inspect.signature(original).parameters
    names = list(parameters)
    defaults = {key: p.default for key, p in parameters.items() if p.default is not p.empty}

    @functools.wraps(original)
    def observed(*args: Any, **kwargs: Any) -> Any:
        agent.check()
        given = {**defaults, **dict(zip(names, args, strict=False)), **kwargs}
        if len(given) != len(names):  # mpi4py says what is wrong.
            return original(*args, **kwargs)
        return observer(functools.partial(original, *args, **kwargs), given)

    own = gc.get_referents(vars(kind))[0]
    own[name] = observed if names[:1] == ["self"] else staticmethod(observed)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def _comm_observer(name: str) -> Observer | None:
    lower = name.lower()
    base = lower.removeprefix("i")
    observer: Callable[..., Any]
    if base in _WHOLE + _ROOTED:
        observer = functools.partial(_collective, name, base)
    elif name in _MAKERS or name == "Create_group":
        observer = functools.partial(_make, name)
    elif base in (*_SENDS, "recv", "sendrecv", "sendrecv_replace") or lower in ("mprobe", "probe"):
        observer = functools.partial(_message, name, base != lower)
    elif lower.removesuffix("_init") in (*_SENDS, "recv"):
        observer = functools.partial(_prepare, name)
    elif name in ("Free", "Disconnect", "Abort"):
        observer = _abort if name == "Abort" else _free
    else:
        return None

    def on_known(call: Callable[[], Any], given: dict[str, Any]) -> Any:
        book = _ledgers.get(given["self"].handle)
        return observer(book, call, given) if book else call()

    return on_known


def _request_observer(name: str) -> Observer | None:
    if name.lower().startswith(("wait", "test")):
        return functools.partial(_complete, name.lower())
    return {"start": _start, "startall": _start, "cancel": _cancel}.get(name.lower())


def _follow(comm: MPI.Comm, like: MPI.Comm, name: str) -> None:
    """`like` has the same ranks, and is ready for use."""
    if agent.current:
        group, world = like.Get_group(), MPI.COMM_WORLD.Get_group()
        members = [_numbers[rank] for rank in group.Translate_ranks(None, world)]
        group.Free()
        world.Free()
        _ledgers[comm.handle] = agent.current.open_ledger(name, members)


def _carry_out(call: Callable[[], Any], entries: list[Entry], nonblocking: bool) -> Any:
    try:
        with Waiting(None if nonblocking else _all_of(entries)):
            result = call()
    except (TypeError, ValueError, BufferError):  # Before MPI has seen the call.
        for entry in entries:
            entry[0].retract(entry)
        raise
    if nonblocking:
        _remember(_requests, result, entries)
        return result
    for entry in entries:
        entry[0].finished(entry)
    return result


def _remember(table: dict[int, Any], request: MPI.Request, what: object) -> None:
    key = id(request)
    table[key] = (weakref.ref(request, lambda _: table.pop(key, None)), what)


def _all_of(entries: list[Entry]) -> Several | None:
    """A send or a rooted collective may have ended already, however little the others have done."""
    sure = [entry for entry in entries if entry[2].kind in ("whole", "recv")]
    return Several(sure or entries, any_will_do=not sure) if entries else None


def _collective(name: str, base: str, book: Ledger, call: Callable[[], Any], given: Any) -> Any:
    text = mpi_buffers.describe(name, base, given, len(book.members))
    book.comparable &= text is not None
    entry = book.collective(
        _act("whole" if base in _WHOLE else "rooted", text or name), stacks.here()
    )
    return _carry_out(call, [entry], name.lower() != base)


def _make(name: str, book: Ledger, call: Callable[[], Any], given: Any) -> Any:
    spelt = "Dup" if name == "Clone" else name.removesuffix("_with_info")
    # Only the members of the new group call Create_group.
    entries = (
        [] if name == "Create_group" else [book.collective(_act("rooted", spelt), stacks.here())]
    )
    made = _carry_out(call, entries, False)
    if name.startswith("Idup"):
        _remember(_requests, made[1], entries)
        _follow(made[0], given["self"], book.key)
    elif made:
        _follow(made, made, book.key)
    return made


def _entries(name: str, book: Ledger, given: dict[str, Any]) -> list[Entry]:
    ends: list[tuple[Kind, str, str]] = [("send", "dest", "sendtag"), ("recv", "source", "recvtag")]
    enter = book.peek if name.lower() == "probe" else book.message
    entries = []
    for kind, peer_name, tag_name in ends:
        peer, tag = given.get(peer_name, MPI.PROC_NULL), given.get(tag_name, given.get("tag", 0))
        if peer == MPI.ANY_SOURCE and kind == "recv":
            peer = ANY
        elif peer not in range(len(book.members)):
            continue
        tag = ANY if tag == MPI.ANY_TAG else int(tag)
        entries.append(enter(_act(kind, name), stacks.here(), int(peer), tag))
    return entries


def _message(
    name: str, nonblocking: bool, book: Ledger, call: Callable[[], Any], given: Any
) -> Any:
    entries = _entries(name, book, given)
    if name.lower() != "probe":
        return _carry_out(call, entries, nonblocking)
    with Waiting(_all_of(entries)):
        return call()


def _prepare(name: str, book: Ledger, call: Callable[[], Any], given: dict[str, Any]) -> Any:
    envelope: dict[str, Any] = {
        key: given[key] for key in ("dest", "source", "tag") if key in given
    }
    _remember(_persistent, request := call(), functools.partial(_entries, name, book, envelope))
    return request


def _listed(given: dict[str, Any]) -> Sequence[MPI.Request]:
    requests = [given["self"]] if "self" in given else given["requests"]
    return requests if isinstance(requests, Sequence) else ()


def _start(call: Callable[[], Any], given: dict[str, Any]) -> Any:
    for request in _listed(given):
        if id(request) in _persistent:
            _remember(_requests, request, _persistent[id(request)][1]())
    return call()


def _cancel(call: Callable[[], Any], given: dict[str, Any]) -> Any:
    for entry in _requests.pop(id(given["self"]), (None, []))[1]:
        entry[0].ordered = False
    return call()


def _complete(name: str, call: Callable[[], Any], given: dict[str, Any]) -> Any:
    requests = [request for request in _listed(given) if request]
    known = [_requests.get(id(request), (None, []))[1] for request in requests]
    entries, wait = [entry for some in known for entry in some], None
    if name in ("wait", "waitall"):
        wait = _all_of(entries)
    elif name.startswith("wait") and entries and all(known):
        wait = Several(entries, any_will_do=True)
    with Waiting(wait):
        result = call()
    for request in requests:
        # A request that has ended is null, unless it is persistent.
        if not request or name in ("wait", "waitall"):
            for entry in _requests.pop(id(request), (None, []))[1]:
                entry[0].finished(entry)
    return result


def _free(book: Ledger, call: Callable[[], Any], given: dict[str, Any]) -> Any:
    handle, result = given["self"].handle, call()
    _ledgers.pop(handle).closed = True
    return result


def _abort(book: Ledger, call: Callable[[], Any], given: dict[str, Any]) -> Any:
    if watcher := agent.current:
        text = f"{watcher.name} called Abort{stacks.name_site(stacks.here())}"
        watcher.await_verdict(
            Failed(Verdict(text, [watcher.rank], given["errorcode"] & 0xFF or 1)), 2
        )
    return call()


def _finalize(original: Callable[[], None]) -> None:
    how = f"called MPI.Finalize{stacks.name_site(stacks.here())}"
    if agent.current:
        agent.current.say_farewell(Leaving(how, final=True))
    agent.check()
    original()
    agent.leave(how)

"""Tell from a thread's stack whether it can go on by itself, and whether it is bound to fail."""

import ast
import functools
import linecache
import re
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import thread as pools
from types import FrameType

# Raised and caught within C, out of sight.
_CONTROL_FLOW = (StopIteration, StopAsyncIteration)
_RUNNER = "ringway/_guard/script.py"
# Errors that a library raises when another rank has failed.
_ECHO_TYPES = ("JobError", "DistError", "mpi4py.MPI.Exception")
_ECHO_TEXT = re.compile(r"gloo/|NCCL|Connection (closed|reset) by peer")


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def rests(frame: FrameType) -> bool:
    """Whether a thread only waits for another to end, or is a pool's and has no job."""
    name, file = frame.f_code.co_name, frame.f_code.co_filename
    if name == "_wait_for_tstate_lock" and frame.f_back:
        return rests(frame.f_back)
    if file == threading.__file__:
        return name == "_shutdown" or (name == "join" and frame.f_locals["timeout"] is None)
    return file == pools.__file__ and name == "_worker"


def is_parked(frame: FrameType) -> bool:
    """Whether a thread waits, with no timeout, for another to wake it."""
    in_threading = frame.f_code.co_filename == threading.__file__
    return rests(frame) or (in_threading and frame.f_locals.get("timeout", 0) is None)


def is_echo(error: BaseException) -> bool:
    """Whether another rank's failure may have caused it."""
    kinds = [f"{kind.__module__}.{kind.__name__}" for kind in type(error).__mro__]
    by_text = isinstance(error, RuntimeError) and bool(_ECHO_TEXT.search(str(error)))
    return by_text or any(kind.endswith(_ECHO_TYPES) for kind in kinds)


def handled() -> Exception | None:
    """The exception for which the main thread is in an `except`, a `finally` or an `__exit__`."""
    found: object = sys._current_exceptions().get(threading.main_thread().ident or 0)
    error = found[1] if isinstance(found, tuple) else found  # A tuple before Python 3.12.
    if not isinstance(error, Exception) or isinstance(error, _CONTROL_FLOW):
        return None
    # Clean-up after the rank's own exception may have met the echo of another rank's answer to it.
    own = error.__context__ if is_echo(error) else error
    return own if isinstance(own, Exception) and not is_echo(own) else None


def doomed(frame: FrameType, error: Exception) -> FrameType | None:
    """If that exception is bound to end the thread, the frame whose clean-up holds it back.

    `frame` is the thread's innermost. The answer comes from the source, and is None if in doubt.
    """
    frames = list(_outwards(frame))
    reached = error.__traceback__.tb_frame if error.__traceback__ else None
    if reached not in frames or any(f.f_globals.get("__name__") == "bdb" for f in frames):
        return None
    assert reached is not None
    if any(_may_swallow(inner) for inner in frames[: frames.index(reached)]):
        return None
    escapes = all(_lets_out(f, error, f is reached) for f in frames[frames.index(reached) :])
    return reached if escapes else None


def _lets_out(frame: FrameType, error: Exception, handling: bool) -> bool:
    if frame.f_globals.get("__name__", "") == "runpy" or frame.f_code.co_filename.endswith(_RUNNER):
        return True
    code, line = frame.f_code, frame.f_lineno
    if (tree := _parse(code.co_filename)) is None:
        return False

    def within(block: list[ast.stmt]) -> bool:
        return bool(block) and block[0].lineno <= line <= (block[-1].end_lineno or 0)

    handled_here = False
    for node in ast.walk(tree):
        if getattr(node, "lineno", 0) < code.co_firstlineno:
            continue
        if isinstance(node, ast.With | ast.AsyncWith):
            exiting = node.lineno <= line <= node.body[0].lineno
            if within(node.body) or (exiting and len(node.items) > 1):
                return False  # An exit is yet to come, and may swallow the exception.
        if isinstance(node, ast.Try | ast.TryStar) and within(node.body):
            keeps = (h for h in node.handlers if not _raises_again(h))
            if any(_may_catch(handler, frame, error) for handler in keeps):
                return False
        if isinstance(node, ast.ExceptHandler) and handling and within(node.body):
            handled_here |= not _raises_again(node)
    return not handled_here


def _may_swallow(frame: FrameType) -> bool:
    """Whether it is an `__exit__` that might return something true."""
    code = frame.f_code
    if code.co_name not in ("__exit__", "__aexit__"):
        return False
    tree = _parse(code.co_filename)
    last = max(line or 0 for _, _, line in code.co_lines())
    return tree is None or any(
        isinstance(node, ast.Return)
        and code.co_firstlineno <= node.lineno <= last
        and bool(getattr(node.value, "value", node.value))
        for node in ast.walk(tree)
    )


def _raises_again(handler: ast.ExceptHandler) -> bool:
    leaves = (ast.Return, ast.Continue, ast.Break)
    early = any(isinstance(node, leaves) for node in ast.walk(handler))
    return isinstance(last := handler.body[-1], ast.Raise) and last.exc is None and not early


def _may_catch(handler: ast.ExceptHandler, frame: FrameType, error: Exception) -> bool:
    plain = (ast.Name, ast.Attribute, ast.Tuple, ast.Load)
    if handler.type is None or not all(isinstance(n, plain) for n in ast.walk(handler.type)):
        return True
    try:
        return isinstance(error, eval(ast.unparse(handler.type), frame.f_globals))
    except Exception:
        return True


@functools.lru_cache(maxsize=32)
def _parse(file: str) -> ast.Module | None:
    try:
        return ast.parse(source) if (source := "".join(linecache.getlines(file))) else None
    except SyntaxError:  # It has been edited since.
        return None

"""Notice the ways in which a Python program ends, and report each before any teardown.

With no agent and no launcher to tell, and in a forked child, every hook only passes the call on.
"""

import atexit
import contextlib
import dis
import functools
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType, TracebackType
from typing import Any, NoReturn

from ringway._core.errors import JobError
from ringway._watch import agent, ledger, reports, speech, stacks
from ringway._watch.messages import Failed, Leaving, Say, Verdict, own_name
from ringway._watch.threads import is_echo


@dataclass
class _Exit:
    leaving: Leaving
    error: BaseException | None = None


_rank_pid: int | None = None
_outermost: FrameType | None = None
_exit: _Exit | None = None
_hook_ran = False

# Each is told of a failure or an exit, once, before the process ends.
mourners: list[Callable[[Verdict | None], None]] = []


def install() -> None:
    """Take this process for a rank."""
    global _rank_pid, _outermost
    if _rank_pid is None:
        sys.excepthook = functools.partial(_on_exception, sys.excepthook)
        threading.excepthook = functools.partial(_on_thread_exception, threading.excepthook)
        sys.exit = functools.partial(_on_exit, sys.exit)
        os._exit = functools.partial(_on_hard_exit, os._exit)
        atexit.register(_on_finalizing)
        with contextlib.suppress(RuntimeError):  # The main thread has ended already.
            threading._register_atexit(_on_main_ended)  # type: ignore[attr-defined]
    _rank_pid = os.getpid()
    _outermost = sys._current_frames().get(threading.main_thread().ident or 0)
    while _outermost and _outermost.f_back:
        _outermost = _outermost.f_back


def note_exit(code: object, site: stacks.Site | None, error: BaseException | None) -> None:
    """The script asks to exit. Until the main thread ends, it may yet catch that."""
    global _exit
    number = code & 0xFF if isinstance(code, int) else int(code is not None)
    how = f"exited with code {number}{stacks.name_site(site)}"
    _exit = _Exit(Leaving(how, number), error if number and isinstance(error, Exception) else None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _report(error: BaseException) -> bool:
    """Whether the user will hear of it, or need not."""
    watcher = agent.current
    if watcher and watcher.verdict:
        # A fault in the script's own answer to the verdict is news. Any other comes too late.
        answered = any(isinstance(link, JobError) for link in _chain(error))
        return is_echo(error) or (watcher.doomed and not answered)
    if watcher:
        rank, who = watcher.rank, watcher.name
    else:
        rank = int(number) if (number := os.environ.get("RANK", "")).isdecimal() else 0
        who = own_name(rank)
    if isinstance(error, JobError):
        verdict = Verdict(str(error), [rank])
    else:
        verdict = reports.raised(who, rank, error)
    failed = Failed(verdict, weak=is_echo(error))
    if mourners:  # The rank is alone, and a grace period would cut them short.
        speech.say(Say(verdict.text))
        _mourn(verdict)
        agent.leave("failed")
        return True
    told = watcher and watcher.await_verdict(failed, agent.VERDICT_SECONDS)
    return bool(told) or speech.tell_launcher(failed)


def _mourn(verdict: Verdict | None) -> None:
    while mourners:
        mourners.pop()(verdict)


def _on_exception(
    previous: Callable[..., Any],
    kind: type[BaseException],
    error: BaseException,
    traceback: TracebackType | None,
) -> None:
    global _hook_ran
    _hook_ran = True
    interactive = hasattr(sys, "ps1") or sys.flags.inspect
    if os.getpid() != _rank_pid or interactive or not _report(error):
        previous(kind, error, traceback)
    elif previous is not sys.__excepthook__:  # It may log the exception, but not print it again.
        with contextlib.redirect_stderr(io.StringIO()):
            previous(kind, error, traceback)


def _on_thread_exception(previous: Callable[..., Any], args: threading.ExceptHookArgs) -> None:
    watcher, error = agent.current, args.exc_value
    if watcher and error and not isinstance(error, SystemExit):
        if threading.get_ident() in ledger.waits and watcher.verdict and is_echo(error):
            return
        watcher.reporter.lose_thread(args.thread.name if args.thread else "?", error)
    previous(args)


def _on_exit(previous: Callable[[Any], NoReturn], code: object = None, /) -> NoReturn:
    if threading.current_thread() is threading.main_thread():
        note_exit(code, stacks.here(), sys.exception())
    previous(code)


def _on_hard_exit(previous: Callable[[int], NoReturn], status: int) -> NoReturn:
    if agent.current and os.getpid() == _rank_pid:
        if not (_exit and _exit.leaving.code == status):
            note_exit(status, stacks.here(), None)
        _on_finalizing()
    previous(status)


def _on_main_ended() -> None:
    """Other threads and the exit handlers are still to come."""
    global _exit
    if os.getpid() != _rank_pid:
        return
    atexit.register(_before_exit_handlers)
    if _outermost and "RETURN" in dis.opname[_outermost.f_code.co_code[_outermost.f_lasti]]:
        _exit = None
    elif error := getattr(sys, "last_value", None):
        if not _hook_ran and not hasattr(sys, "ps1"):  # The script has set a hook of its own.
            _report(error)
    elif watcher := agent.current:
        _exit = _exit or _Exit(Leaving("exited"))
        if _exit.error:  # As torch.multiprocessing does with any exception.
            _report(_exit.error)
        if _exit.leaving.code:  # After a clean exit, threads and handlers may have calls to make.
            watcher.reporter.leave(_exit.leaving)


def _before_exit_handlers() -> None:
    """A failed job's ranks run their exit handlers, but skip MPI_Finalize and the like."""
    if agent.current and agent.current.doomed:
        atexit.unregister(_before_exit_handlers)
        atexit.unregister(_on_finalizing)
        atexit._run_exitfuncs()
        _on_finalizing()


def _on_finalizing() -> None:
    if os.getpid() != _rank_pid:
        return
    _mourn(None)
    if not (watcher := agent.current):
        return
    leaving = _exit.leaving if _exit else Leaving("reached the end of the script", 0)
    if not watcher.doomed:
        watcher.say_farewell(Leaving(leaving.how, leaving.code, final=True))
    if watcher.doomed:
        agent.end_now(leaving.code or watcher.status)

"""Give each host its working directory, and see that all have the same code."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ringway._core.errors import UsageError
from ringway._launch.lab import code, ssh
from ringway._launch.lab import messages as m
from ringway._launch.lab.outfit import Outfit
from ringway._launch.lab.session import Session, refuse

_CURE = "add --copy to send the script's folder, or give the host's `folder` in a host file"
OWN_FOLDER = "correct its `folder` in the host file, or leave that out and use --copy"


def pack(target: Sequence[str]) -> Outfit:
    """For `--copy`."""
    path = Path(target[-1])
    installed = target[0] == code.PROGRAM and (path.is_absolute() or os.sep not in target[1])
    if target[0] == code.MODULE or installed:
        return Outfit(Path(), code.digests(target))
    if not path.exists():
        raise UsageError(f"the script {target[-1]!r} does not exist")
    return Outfit(path if path.is_dir() else path.parent, code.digests(target))


def enter(
    session: Session, target: Sequence[str], outfit: Outfit | None, note: Callable[[str], None]
) -> None:
    copies = _copy(session, outfit, note) if outfit else {}
    requests: dict[int, m.Spoken] = {}
    for index, remote in enumerate(session.remotes):
        named = copies.get(index, remote.host.folder)
        folders = [named] if named else ssh.from_home(Path.cwd())
        requests[index] = m.Enter(folders, list(target), create=index in copies)
    entered = list(session.ask(requests, m.Entered).values())

    expected, source = code.digests(target), "here"
    if not expected:  # The command may have been typed on a laptop that has no copy.
        expected, source = entered[0].code, f"on {session.names[0]}"
    script = target[0] if len(target) == 1 else None
    reasons = []
    for remote, found in zip(session.remotes, entered, strict=True):
        name, folder = remote.host.name, remote.host.folder
        cure = OWN_FOLDER if folder else _CURE
        if found.folder is None and (folder or expected or script):
            reasons.append(f"{name} has no folder {folder or Path.cwd()}; {cure}")
        elif script and not found.code:
            reasons.append(f"{name} has no {script} in {found.folder}; {cure}")
        elif odd := [os.fsdecode(p) for p in expected if found.code.get(p) != expected[p]]:
            reasons.append(
                f"the code in {name}:{found.folder} is not the same as {source}: {_some(odd)}; "
                "bring it up to date, or add --copy"
            )
    refuse(reasons)


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:3]) + f" and {len(paths) - 3} more" * (len(paths) > 3)


def _copy(session: Session, outfit: Outfit, note: Callable[[str], None]) -> dict[int, str]:
    """The working directory of each host that has got a copy."""
    hosts = (remote.host for remote in session.remotes)
    takers = [i for i, host in enumerate(hosts) if not (host.folder or ssh.is_here(host))]
    wanted = session.ask(dict.fromkeys(takers, outfit.offer), m.Wanted)

    def send(index: int) -> None:
        channel = session.remotes[index].channel
        for piece in outfit.pieces(wanted[index].paths):
            channel.send_paced(piece)
            if channel.ended:
                return

    pool = ThreadPoolExecutor(max(1, len(takers)))
    try:
        list(pool.map(send, takers))
    finally:
        pool.shutdown(wait=False)  # After Ctrl-C, they end when their channels do.
    session.ask(dict.fromkeys(takers, m.Sent()), m.Done)
    inner = Path.cwd().relative_to(outfit.root)
    folders = {index: str(wanted[index].root / inner) for index in takers}
    for folder in dict.fromkeys(folders.values()):
        names = ", ".join(session.names[index] for index in takers if folders[index] == folder)
        note(f"the job runs in {folder} on {names}")
    if changed := sorted({os.fsdecode(path) for each in wanted.values() for path in each.in_use}):
        note(
            f"another job is running in that copy, and now sees the new {_some(changed)} if it "
            "reads them or restarts"
        )
    if takers and outfit.folder != outfit.root == Path.cwd():
        note(
            f"only {outfit.folder.relative_to(outfit.root)} was copied; a script that is run with "
            "-m takes all of the working directory along"
        )
    return folders

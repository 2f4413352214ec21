"""Agree on a generation, and give each directory a whole copy of it.

Every rank calls each function here, and all get the same result or the same error. Ranks need not
know who shares a disk: the one that manages to make a directory's draft is its **keeper**, and
receives the files that it does not find there.
"""

import contextlib
import errno
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from ringway._train.checkpoints.folder import (
    Checksum,
    Folder,
    Manifest,
    Writer,
    discard,
    newest_first,
    rank_file,
)
from ringway._train.peers import Peers

PIECE_BYTES = 4 << 20


def survey(peers: Peers, folder: Folder) -> dict[str, Manifest | None]:
    """The generations that any rank sees, newest first, with any manifest that is intact."""
    with peers.together():
        here = {name: each.text if each else "" for name, each in folder.generations().items()}
    texts: dict[str, str] = {}
    for listing in peers.gather(here):
        texts |= {name: text for name, text in listing.items() if not texts.get(name)}
    generations = {name: Manifest(text) if text else None for name, text in texts.items()}
    return {name: generations[name] for name in newest_first(generations)}


def store(
    peers: Peers, folder: Folder, step: int, write: Callable[[Writer], None]
) -> tuple[Manifest, bool]:
    """Make a generation of what each rank writes. Also says whether this rank is a keeper."""
    with _draft(peers, folder, wanted=True) as (draft, keeper):
        with peers.together():
            writer = Writer(draft / rank_file(peers.rank))
            write(writer)
            checksum = writer.finish()
        files = [Checksum(*each) for each in peers.gather(checksum)]
        made = Manifest.make(step, files).text if peers.rank == 0 else ""
        manifest = Manifest(peers.gather(made)[0])
        ranks = range(peers.size)
        lacking = [rank for rank in ranks if keeper and not (draft / rank_file(rank)).exists()]
        _spread(peers, manifest, list(ranks), lacking, draft, draft)
        with peers.together():
            if keeper:
                folder.publish(draft, manifest)
    return manifest, keeper


def fetch(peers: Peers, folder: Folder, manifest: Manifest) -> list[str]:
    """Make a generation whole in every directory, or return the files that nobody has intact.

    Nothing is written where the generation is whole already.
    """
    with peers.together():
        here = folder.intact(manifest)
        whole = len(here) == len(manifest.files) and folder.has_manifest(manifest)
    held = peers.gather(here)
    ranks = range(len(manifest.files))
    holders = {rank: holder for holder, intact in enumerate(held) for rank in intact}
    if len(holders) < len(ranks):
        return [rank_file(rank) for rank in ranks if rank not in holders]
    if not all(peers.gather(whole)):
        lacking = [rank for rank in ranks if rank not in here]
        with _draft(peers, folder, wanted=not whole) as (draft, keeper):
            sources = [holders[rank] for rank in ranks]
            origin = folder.path / manifest.name
            _spread(peers, manifest, sources, lacking if keeper else [], origin, draft)
            with peers.together():
                if keeper:
                    folder.publish(draft, manifest)
    return []


@contextlib.contextmanager
def _draft(peers: Peers, folder: Folder, *, wanted: bool) -> Iterator[tuple[Path, bool]]:
    """A draft, and whether this rank is its keeper. It is gone afterwards."""
    draft = folder.path / f"draft-{peers.gather(uuid.uuid4().hex)[0]}"
    keeper = False
    try:
        with peers.together():
            keeper = wanted and folder.open_draft(draft)
        yield draft, keeper
    finally:
        if keeper:
            discard(draft)


def _spread(
    peers: Peers,
    manifest: Manifest,
    sources: list[int],
    lacking: list[int],
    origin: Path,
    draft: Path,
) -> None:
    """Copy each file that any rank lacks from its source's `origin` into that rank's `draft`."""
    for rank in sorted({rank for each in peers.gather(lacking) for rank in each}):
        name, expected = rank_file(rank), manifest.files[rank]
        with peers.together():
            writer = Writer(draft / name) if rank in lacking else None
            _relay(peers, sources[rank], origin / name, expected.size, writer)
            if writer and writer.finish() != expected:
                message = f"The copy from rank {sources[rank]} does not match its checksum"
                raise OSError(errno.EIO, message, draft / name)


def _relay(peers: Peers, source: int, path: Path, size: int, writer: Writer | None) -> None:
    """Broadcast a file a piece at a time. A source that cannot read still sends to the end."""
    for offset in range(0, size, PIECE_BYTES):
        piece = bytearray(min(PIECE_BYTES, size - offset))
        if peers.rank == source:
            with contextlib.suppress(OSError), path.open("rb") as file:  # The checksum will tell.
                file.seek(offset)
                file.readinto(piece)
        peers.broadcast(piece, source)
        if writer:
            writer.write(piece)

import gzip
import hashlib
import io
import re
import struct
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from ringway._bench.data import DataSet, File, files, locate, pictures, read, sets
from ringway._core.errors import UsageError

NAMES = [file.name for file in sets.MNIST.files]
ARRAYS = [
    np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    for shape in [(6, 28, 28), (6,), (2, 28, 28), (2,)]
]
CONTENTS = [
    struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
    for array in ARRAYS
]


def fill(folder, *, suffix=".gz", encode=gzip.compress):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in zip(NAMES, CONTENTS, strict=True):
        (folder / (name + suffix)).write_bytes(encode(content))
    return folder


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A data set whose address is a loopback server of the folder `tmp_path / "served"`."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(files, "SYSTEM_FOLDER", tmp_path / "system")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        md5s = tuple(hashlib.md5(content).hexdigest() for content in CONTENTS)
        yield DataSet(
            "toy",
            sets._idx(*md5s),
            "them",
            f"http://127.0.0.1:{server.server_port}/",
            ".gz",
            folders=("Toy/raw",),
        )
        server.shutdown()


@pytest.mark.parametrize(
    ("suffix", "encode"), [(".gz", gzip.compress), ("", bytes), (".gz", bytes)]
)
def test_files_are_read_compressed_or_not(toy, tmp_path, suffix, encode):
    arrays = map(
        pictures.idx, read(toy, fill(tmp_path, suffix=suffix, encode=encode)).files.values()
    )
    for found, expected in zip(arrays, ARRAYS, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_each_place_comes_before_those_after_it(toy, tmp_path):
    (tmp_path / "data").mkdir()
    for place in reversed(["data/toy", "data/Toy/raw", "data", "system/toy", "cache/ringway/toy"]):
        fill(tmp_path / place)
        notes = []
        assert locate(toy, tmp_path / "data", notes.append) == tmp_path / place
        assert len(notes) == (not place.startswith("data"))


def test_a_dot_for_the_last_hyphen_but_one(toy, tmp_path):
    for path in list(fill(tmp_path / "data").iterdir()):
        path.rename(path.with_name(path.name.replace("-idx", ".idx")))
    assert locate(toy, tmp_path / "data", pytest.fail) == tmp_path / "data"


def test_data_is_downloaded_once(toy, tmp_path):
    fill(tmp_path / "served")
    notes = []
    assert locate(toy, None, notes.append) == tmp_path / "cache/ringway/toy"
    assert len(notes) == 4
    assert locate(toy, None, pytest.fail) == tmp_path / "cache/ringway/toy"


def test_a_failed_download_names_the_address_and_is_resumed(toy, tmp_path):
    (fill(tmp_path / "served") / f"{NAMES[3]}.gz").unlink()
    with pytest.raises(UsageError, match=f"(?s)cannot download {toy.url}t10k-labels.*--data-dir"):
        locate(toy, None, print)
    fill(tmp_path / "served")
    notes = []
    locate(toy, None, notes.append)
    assert len(notes) == 1


def test_a_bad_download_is_not_kept(toy, tmp_path):
    (fill(tmp_path / "served") / f"{NAMES[0]}.gz").write_text("<html>Please log in</html>")
    with pytest.raises(UsageError, match=f"cannot download {toy.url}train-images.*MD5"):
        locate(toy, None, print)
    fill(tmp_path / "served")
    assert locate(toy, None, print) == tmp_path / "cache/ringway/toy"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (None, "is missing"),
        (lambda packed: packed[:1000], "is truncated"),
        (lambda packed: b"", "is truncated, altered"),
        (lambda packed: packed[:99] + bytes(50) + packed[149:], "cannot be read"),
        (lambda packed: gzip.compress(CONTENTS[0][:-4] + b"oops"), "is truncated, altered"),
    ],
)
def test_a_damaged_file_is_named_with_the_cure(toy, tmp_path, damage, message):
    path = fill(tmp_path / "data") / f"{NAMES[0]}.gz"
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(UsageError, match=re.escape(f"{path} {message}")) as raised:
        locate(toy, tmp_path / "data", pytest.fail)
    assert f"fresh copy of {toy.url}{path.name}" in str(raised.value)


def test_a_mistyped_folder_is_refused(toy, tmp_path):
    with pytest.raises(UsageError, match="--data-dir must be a folder"):
        locate(toy, tmp_path / "nowhere", pytest.fail)


def test_a_download_shows_its_progress_on_a_terminal(toy, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    size = (fill(tmp_path / "served") / f"{NAMES[0]}.gz").stat().st_size / 1000
    locate(toy, None, print)
    assert re.search(f"{NAMES[0]}.gz .*━.*{size:.1f}/{size:.1f} kB", capsys.readouterr().err)


TEXT = " größer als\u2028 das \n \n the end \n".encode()
PROSE = DataSet("prose", (File("a.txt", hashlib.md5(TEXT).hexdigest()),), "a.txt", text=True)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT,
        TEXT.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + TEXT,
        TEXT[:-1],
        gzip.compress(TEXT + b"\n"),
    ],
)
def test_text_is_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "a.txt").write_bytes(saved)
    contents = read(PROSE, tmp_path)
    assert contents.lines("a.txt") == [" größer als\u2028 das ", " ", " the end "]
    assert contents.checksum == f"sha256:{hashlib.sha256(TEXT).hexdigest()}"


def test_data_with_no_address_must_be_given(toy, tmp_path):
    with pytest.raises(UsageError, match=r"(?s)^wikitext-2 is not down.*wiki.train.tokens.*--data"):
        locate(sets.WIKITEXT_2, None, pytest.fail)
    with pytest.raises(UsageError, match=re.escape(f"{tmp_path} holds no file of wikitext-2")):
        locate(sets.WIKITEXT_2, tmp_path, pytest.fail)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"<unk> " * 1000, "1,000 words, not 213,886"),
        (b"a " * 213_886, "the raw version"),
        (b"caf\xe9", "cannot be read"),
    ],
    ids=["short", "raw", "latin-1"],
)
def test_wikitext_is_checked_by_its_words(tmp_path, text, message):
    valid = replace(sets.WIKITEXT_2, files=sets.WIKITEXT_2.files[1:2])
    (tmp_path / "valid.txt").write_bytes(b"<unk> a \n" * (213_886 // 2))
    assert len(read(valid, tmp_path).lines("wiki.valid.tokens")) == 213_886 // 2
    (tmp_path / "valid.txt").write_bytes(text)
    with pytest.raises(UsageError, match=rf"valid\.txt .*{message}"):
        read(valid, tmp_path)


BATCHES = {
    file.name: b"".join(bytes([label]) + bytes([number]) * 3072 for label in range(10))
    for number, file in enumerate(sets.CIFAR_10.files)
}


@pytest.fixture
def cifar(toy, tmp_path):
    """CIFAR-10 with ten images a file, served as an archive in another order."""
    path = tmp_path / "served/cifar-10-binary.tar.gz"
    path.parent.mkdir()
    with tarfile.open(path, "w:gz") as archive:
        for name, content in reversed(BATCHES.items()):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return replace(
        sets.CIFAR_10,
        url=toy.url,
        files=tuple(File(name, flaw=partial(pictures.cifar_flaw, 10)) for name in BATCHES),
        archive=File(path.name, hashlib.md5(path.read_bytes()).hexdigest()),
    )


def unpack(folder):
    folder.mkdir(parents=True)
    for name, content in BATCHES.items():
        (folder / name).write_bytes(content)
    return folder


def test_an_archive_reads_as_its_folder_does(cifar, tmp_path):
    cache = locate(cifar, None, print)
    assert locate(cifar, None, pytest.fail) == cache
    assert list(read(cifar, cache).files.items()) == list(BATCHES.items())

    unpack(tmp_path / "folder/cifar-10-batches-bin")
    (tmp_path / "tar").mkdir()
    packed = (cache / cifar.archive.name).read_bytes()
    (tmp_path / "tar/cifar-10-binary.tar").write_bytes(gzip.decompress(packed))
    for place in ("folder", "tar"):
        assert read(cifar, locate(cifar, tmp_path / place, pytest.fail)) == read(cifar, cache)


def test_a_damaged_archive_is_neither_read_nor_kept(cifar, tmp_path):
    path = tmp_path / "served" / cifar.archive.name
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(UsageError, match=re.escape(f"{path} is truncated, altered")):
        locate(cifar, path.parent, pytest.fail)
    with pytest.raises(UsageError, match=r"(?s)cannot download .*MD5.*pickles"):
        locate(cifar, None, print)
    assert not list((tmp_path / "cache/ringway/cifar10").iterdir())


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda whole: whole[:-1], "30,729 bytes"), (lambda whole: b"\n" + whole[1:], "labels")],
)
def test_unpacked_cifar_is_checked_by_its_structure(cifar, tmp_path, damage, message):
    path = unpack(tmp_path / "data") / "data_batch_3.bin"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UsageError, match=rf"(?s)data_batch_3\.bin .*{message}.*unpack a fresh"):
        locate(cifar, path.parent, pytest.fail)

import gzip
import hashlib
import re
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from ringway._bench import idx
from ringway._core.errors import UsageError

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
    for name, content in zip(idx.FILES, CONTENTS, strict=True):
        (folder / (name + suffix)).write_bytes(encode(content))
    return folder


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A data set whose address is a loopback server of the folder `tmp_path / "served"`."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(idx, "SYSTEM_FOLDER", tmp_path / "system")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        md5s = tuple(hashlib.md5(content).hexdigest() for content in CONTENTS)
        yield idx.DataSet("toy", f"http://127.0.0.1:{server.server_port}/", md5s)
        server.shutdown()


@pytest.mark.parametrize(
    ("suffix", "encode"), [(".gz", gzip.compress), ("", bytes), (".gz", bytes)]
)
def test_files_are_read_compressed_or_not(toy, tmp_path, suffix, encode):
    arrays = idx.read(toy, fill(tmp_path, suffix=suffix, encode=encode))
    for found, expected in zip(arrays, ARRAYS, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_each_place_comes_before_those_after_it(toy, tmp_path):
    (tmp_path / "data").mkdir()
    for place in reversed(["data/toy", "data/Toy/raw", "data", "system/toy", "cache/ringway/toy"]):
        fill(tmp_path / place)
        notes = []
        assert idx.locate(toy, tmp_path / "data", notes.append) == tmp_path / place
        assert len(notes) == (not place.startswith("data"))
    assert [data.in_torchvision for data in idx.DATA_SETS.values()] == ["MNIST", "FashionMNIST"]


def test_a_dot_for_the_last_hyphen_but_one(toy, tmp_path):
    for path in list(fill(tmp_path / "data").iterdir()):
        path.rename(path.with_name(path.name.replace("-idx", ".idx")))
    assert idx.locate(toy, tmp_path / "data", pytest.fail) == tmp_path / "data"


def test_data_is_downloaded_once(toy, tmp_path):
    fill(tmp_path / "served")
    notes = []
    assert idx.locate(toy, None, notes.append) == tmp_path / "cache/ringway/toy"
    assert len(notes) == 4
    assert idx.locate(toy, None, pytest.fail) == tmp_path / "cache/ringway/toy"


def test_a_failed_download_names_the_address_and_is_resumed(toy, tmp_path):
    (fill(tmp_path / "served") / f"{idx.FILES[3]}.gz").unlink()
    with pytest.raises(UsageError, match=f"(?s)cannot download {toy.url}t10k-labels.*--data-dir"):
        idx.locate(toy, None, print)
    fill(tmp_path / "served")
    notes = []
    idx.locate(toy, None, notes.append)
    assert len(notes) == 1


def test_a_bad_download_is_not_kept(toy, tmp_path):
    (fill(tmp_path / "served") / f"{idx.FILES[0]}.gz").write_text("<html>Please log in</html>")
    with pytest.raises(UsageError, match=f"cannot download {toy.url}train-images.*MD5"):
        idx.locate(toy, None, print)
    fill(tmp_path / "served")
    assert idx.locate(toy, None, print) == tmp_path / "cache/ringway/toy"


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
    path = fill(tmp_path / "data") / f"{idx.FILES[0]}.gz"
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(UsageError, match=re.escape(f"{path} {message}")) as raised:
        idx.locate(toy, tmp_path / "data", pytest.fail)
    assert f"fresh copy of {toy.url}{path.name}" in str(raised.value)


def test_a_mistyped_folder_is_refused(toy, tmp_path):
    with pytest.raises(UsageError, match="--data-dir must be a folder"):
        idx.locate(toy, tmp_path / "nowhere", pytest.fail)

import io
import pickle

import numpy as np
import pytest
from support.arrays import DTYPES, mirror, same, sample

import ringway.array as cp


@pytest.mark.broad
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_npy_file_is_numpys_to_the_byte(tmp_path, dtype):
    a = np.asfortranarray(sample((3, 4), dtype))
    cp.save(tmp_path / "ours", cp.asarray(a))
    np.save(tmp_path / "theirs", a)
    assert (tmp_path / "ours.npy").read_bytes() == (tmp_path / "theirs.npy").read_bytes()
    same(cp.load(tmp_path / "theirs.npy"), a, 0)
    same(cp.load(tmp_path / "theirs.npy", "r"), a, 0)


def test_a_file_may_have_the_other_byte_order(tmp_path):
    np.save(tmp_path / "a", sample(5).astype(">f4"))
    same(cp.load(tmp_path / "a.npy"), sample(5), 0)


@pytest.mark.parametrize("save", [cp.savez, cp.savez_compressed])
def test_an_archive_opens_in_both_libraries(tmp_path, save):
    a, path = sample((3, 4))[::-1], tmp_path / "a.npz"
    save(path, mirror(a), step=3)
    with np.load(path) as theirs, cp.load(path) as ours:
        assert list(ours) == ours.files == theirs.files == ["step", "arr_0"]
        assert "step" in ours and "other" not in ours
        np.testing.assert_array_equal(theirs["arr_0"], a)
        same(list(ours.values()), [3, a], 0)


def test_pickles_are_refused_unless_allowed(tmp_path):
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(cp.asarray(sample(3))))
    with pytest.raises(ValueError, match="allow_pickle"):
        cp.load(path)
    same(cp.load(path, allow_pickle=True), sample(3), 0)
    for save in (cp.save, cp.savez):
        with pytest.raises(ValueError, match="allow_pickle"):
            save(io.BytesIO(), {"a": 1})


def test_a_mapping_that_would_write_is_refused(tmp_path):
    with pytest.raises(ValueError, match="cannot write through"):
        cp.load(tmp_path / "a.npy", "r+")


def test_text_and_bytes_are_read(tmp_path):
    a, path = sample((3, 2)), tmp_path / "a.csv"
    cp.savetxt(path, cp.asarray(a), delimiter=",", header="x,y")
    same(cp.loadtxt(path, "float32", delimiter=","), a, 0)
    same(cp.genfromtxt(path, dtype="float32", delimiter=","), a, 0)
    cp.asarray(a).tofile(path)
    same(cp.fromfile(path, "float32"), a.ravel(), 0)
    same(cp.frombuffer(a.tobytes(), "float32", offset=8), a[1:].ravel(), 0)
    same(cp.fromiter(a, ("float32", 2)), a, 0)
    same(cp.fromstring("1 2", int, sep=" "), np.array([1, 2]))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"skip_header": 1, "usemask": True}, "has no mask"),
        ({"names": True}, r"read the fields \[\('x'"),
    ],
)
def test_a_table_with_a_mask_or_with_fields_is_refused(options, text):
    with pytest.raises(TypeError, match=text):
        cp.genfromtxt(io.StringIO("x,y\n1,\n3,4"), int, delimiter=",", **options)

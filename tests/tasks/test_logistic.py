import bz2
import gzip
import lzma
import re
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from support.tasks import Solo, libsvm_text

from ringway._bench import catalog
from ringway._bench.data import libsvm, libsvm_files, problems
from ringway._bench.loading import built_in
from ringway._core.errors import UsageError

CLEAN = "+1 1:0.5 3:2\n-1 2:-1.5\n-1 1:4 2:1 3:0.25\n+1 3:7\n+1\n"
ROWS = [[0.5, 0, 2], [0, -1.5, 0], [4, 1, 0.25], [0, 0, 7], [0, 0, 0]]


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def like_epsilon(rows=3000, width=100):
    random = np.random.default_rng(0)
    features = random.standard_normal((rows, width))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    margins = features @ random.standard_normal(width) + 0.2 * random.standard_normal(rows)
    return features, np.where(margins > 0, 1, -1)


def like_text(rows=3000, width=10**6):
    """Counts of 20 words out of 300 common ones, and 5 rare ones. One class is the rarer."""
    random = np.random.default_rng(0)
    words = np.hstack(
        [random.integers(300, size=(rows, 20)), random.integers(width, size=(rows, 5))]
    )
    counts = sparse.csr_array((np.ones(words.size), (np.arange(rows).repeat(25), words.ravel())))
    return counts, counts[:, :300] @ random.standard_normal(300) > 2


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff# A title\n\n" + CLEAN.replace("\n", "  # a remark\n\n"),
        CLEAN.replace(" ", "\t").rstrip(),
        CLEAN.replace("+1", "1").replace("-1 ", "0 "),
        CLEAN.replace("+1", "2.0").replace("-1 ", "1.0 "),
        re.sub(r"(\d):", lambda index: f"{int(index[1]) - 1}:", CLEAN),
        CLEAN.replace("+1 3:7", "+1 qid:4 1:0 3:7e0"),
        bz2.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode()),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=range(12),
)
def test_a_file_is_the_same_however_it_was_saved(tmp_path, content):
    table = libsvm.parse(saved(tmp_path / "theirs", content), None)
    assert table.features.tolist() == ROWS
    assert table.labels.tolist() == [1, 0, 0, 1, 1]
    assert table.held.sum() == 1
    assert table.checksum == libsvm.parse(saved(tmp_path / "clean", CLEAN), None).checksum


@pytest.mark.parametrize("density", [0.05, 0.35, 0.9])
def test_blocks_join_up_to_what_scikit_learn_reads_whole(tmp_path, monkeypatch, density):
    features = sparse.random(60, 30, density, random_state=0).tocsr()
    path = saved(tmp_path / "data", "#\n" * 300 + libsvm_text(features, np.arange(60) % 5))
    whole = libsvm.parse(path, None)
    monkeypatch.setattr(libsvm, "_BLOCK", 200)
    table = libsvm.parse(path, None)
    expected = load_svmlight_file(path, dtype=np.float32)[0].toarray()
    assert sparse.issparse(table.features) == (density < 0.3)
    assert (sparse.csr_array(table.features).toarray() == expected[:, expected.any(axis=0)]).all()
    assert table.checksum == whole.checksum
    assert len(set(table.labels[table.held])) > 3


@pytest.mark.parametrize(
    "line",
    [
        "1,0.5,2",
        "1 3:1 2:1",
        "1 2:",
        "1 2",
        "yes 1:1",
        "1 1:nan",
        "1 1:1e39",
        "1 -1:2",
        "1,2 1:1",
        f"1 {2**40}:1",
    ],
)
@pytest.mark.parametrize("block", [20, 2**22])
def test_the_first_bad_line_is_named(tmp_path, monkeypatch, line, block):
    monkeypatch.setattr(libsvm, "_BLOCK", block)
    path = saved(tmp_path / "data", f"{CLEAN}\n{line}\n{CLEAN}oops\n")
    with pytest.raises(UsageError, match=re.escape(f"{path}, line 7,")) as raised:
        libsvm.parse(path, None)
    assert repr(line) in str(raised.value)


@pytest.mark.parametrize(
    ("training", "test", "message"),
    [
        ("\n", None, "data has no samples"),
        (CLEAN, "", "data.t has no samples"),
        ("1 1:1\n1 1:2\n", None, "at least two classes"),
        ("1\n2\n", None, "no features"),
        ("0.1 1:1\n0.2 1:2\n0.3 1:1\n", None, "meant for regression"),
        (CLEAN, "0 1:1\n", "data.t has the label 0"),
        (bz2.compress(CLEAN.encode())[:-9], None, "data is truncated"),
        (b"\x1f\x8b" + bytes(30), None, "data cannot be read"),
    ],
)
def test_unusable_files_are_refused(tmp_path, training, test, message):
    saved(tmp_path / "data", training)
    if test is not None:
        saved(tmp_path / "data.t", test)
    with pytest.raises(UsageError, match=message):
        built_in("logistic-regression", light=False).prepare(tmp_path / "data")


@pytest.mark.parametrize(
    "names",
    [
        ("a9a", "a9a.t"),
        ("mnist.scale.bz2", "mnist.scale.t.xz"),
        ("rcv1_train.binary", "rcv1_test.binary.gz", "rcv1_train.binary.bz2"),
        ("ijcnn1.tr", "ijcnn1.t"),
        ("epsilon_normalized.bz2", "epsilon_normalized.t.bz2", "a9a"),
    ],
)
def test_a_folder_gives_its_training_file_and_the_test_file_beside_it(tmp_path, names):
    paths = [saved(tmp_path / name, CLEAN) for name in names]
    saved(tmp_path / "README", "1 file: see the page")
    assert libsvm_files.find(tmp_path) == libsvm_files.find(paths[0]) == paths[0]
    assert libsvm_files.held_out_beside(paths[0]) == paths[1]
    assert problems.load(paths[0], pytest.fail).held.tolist() == [False] * 5 + [True] * 5


def test_no_file_is_guessed(tmp_path):
    for place, message in [(None, "no data"), (tmp_path, "holds no"), (tmp_path / "x", "neither")]:
        with pytest.raises(UsageError, match=message):
            libsvm_files.find(place)
    saved(tmp_path / "mine.csv", "1,0.5,2\n")
    with pytest.raises(UsageError, match=r"holds no LIBSVM file: .* mine\.csv"):
        libsvm_files.find(tmp_path)
    saved(tmp_path / "a", CLEAN), saved(tmp_path / "b", CLEAN)
    with pytest.raises(UsageError, match="several LIBSVM files: a, b"):
        libsvm_files.find(tmp_path)


@pytest.mark.parametrize("make", [like_epsilon, like_text])
def test_a_large_file_is_parsed_once_until_it_changes(tmp_path, monkeypatch, make):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = saved(tmp_path / "data", libsvm_text(*make(rows=200)))
    direct, notes = Solo("logistic-regression", path).train(1), []
    monkeypatch.setattr(problems, "_WORTH_KEEPING", 0)
    first = problems.load(path, notes.append)
    assert problems.load(path, pytest.fail).checksum == first.checksum == direct.task.checksum
    assert Solo("logistic-regression", path).train(1).losses == direct.losses

    saved(path, CLEAN)
    assert len(problems.load(path, notes.append).labels) == 5
    assert len(notes) == 2
    (kept,) = tmp_path.glob("cache/ringway/libsvm/*/*")
    saved(kept / "2.npy", b"")
    with pytest.raises(UsageError, match="Delete that folder"):
        problems.load(path, pytest.fail)


def test_a_wide_file_is_never_dense(tmp_path):
    features, labels = like_text(width=2**31 - 2)
    path = saved(tmp_path / "data", libsvm_text(features, labels))
    tracemalloc.start()
    problem = problems.load(path, pytest.fail)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert problem.features.shape == (3000, len(set(features.indices)))
    assert peak < 3000 * problem.features.shape[1] * 4 / 10


SOURCES = {
    "epsilon": like_epsilon,
    "text": like_text,
    "unscaled": lambda: load_breast_cancer(return_X_y=True),
    "ten classes": lambda: load_digits(return_X_y=True),
}


@pytest.mark.parametrize("scale", [pytest.param(1, marks=pytest.mark.slow), 16])
@pytest.mark.parametrize("source", SOURCES)
def test_it_learns_as_well_as_scikit_learns_solver(tmp_path, source, scale):
    features, labels = SOURCES[source]()
    solo = Solo(
        "logistic-regression", saved(tmp_path / "data", libsvm_text(features, labels)), scale
    )
    training, held_out = solo.training.rows, solo.held_out.rows
    if sparse.issparse(features):
        features = features[:, np.unique(features.indices)]
    scaler = MaxAbsScaler() if sparse.issparse(features) else StandardScaler()
    solver = make_pipeline(scaler, LogisticRegression()).fit(features[training], labels[training])
    best = solver.score(features[held_out], labels[held_out])
    assert best > 0.8
    assert solo.train(20).qualities[-1] > best - 0.04  # Three standard errors of so few samples.


def test_epsilon_gets_mlbenchs_rates_and_its_own_numbers(tmp_path, monkeypatch, capsys):
    features, labels = like_epsilon(rows=50, width=3)
    path = saved(tmp_path / "data", libsvm_text(features, labels))

    def rate(scale):
        return Solo("logistic-regression", path, scale).optimizer.defaults["lr"]

    spread = np.linalg.eigvalsh(features.T @ features / 50)[-1]
    assert rate(16) == pytest.approx(4 / spread, rel=0.15)
    assert "The targets are epsilon's" in capsys.readouterr().err

    monkeypatch.setattr(problems, "EPSILON_SHAPE", (50, 3))
    assert [rate(scale) for scale in (1, 2, 16, 64)] == [4, 8, 64, 64]
    assert capsys.readouterr().err == ""
    solo = Solo("logistic-regression", path, 2)
    np.testing.assert_allclose(solo.training.problem.features, features, atol=1e-6)
    assert [solo.task.rate(0, 9, [0.8] * n) for n in range(5)] == [1, 1, 0.75, 0.75**2, 0.5]


@pytest.mark.slow
@pytest.mark.parametrize(("make", "target"), [(like_epsilon, 0.89), (like_text, 0.85)])
def test_the_command_trains_on_a_named_file(bench, tmp_path, make, target):
    saved(tmp_path / "mine.bz2", bz2.compress(libsvm_text(*make()).encode()))
    flags = f"--target {target} --overlap full --baseline ddp"
    done = bench(f"epsilon --data-dir mine.bz2 {flags} --json")
    assert "2,400 samples to train on, 600 held out as a fixed fifth" in done.stderr
    assert {(record["task"], record["status"]) for record in done.records} == {
        ("logistic-regression", "reached")
    }
    assert len({record["quality"] for record in done.records}) == 1


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("LogReg", "logistic-regression"),
        ("CIFAR-10", "cifar10-resnet20"),
        ("ResNet-20", "cifar10-resnet20"),
    ],
)
def test_other_names(typed, name):
    assert catalog.resolve(typed, catalog.BENCHMARKS, "it") == name

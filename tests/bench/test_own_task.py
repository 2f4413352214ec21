import codecs
import copy
import math
import re
import shutil
import textwrap
from collections import UserDict
from dataclasses import make_dataclass
from pathlib import Path

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import TensorDataset

from ringway._bench import checksums, loading, records, training
from ringway._bench.events import Pulse, Result
from ringway._bench.options import Options
from ringway._bench.planning import make_plans
from ringway._bench.task import moved
from ringway._core.errors import UsageError

EXAMPLE = Path(__file__).parents[2] / "examples" / "my_task.py"

# Its samples are dicts in a list, its quality falls, and it clips and has a schedule.
LINE = """
import torch, ringway

class Line(ringway.Task):
    metric, higher_is_better, target = "error", False, -1.0
    epochs, batch, evaluations, clip = 2, 4, 2, 0.5

    def data(self, folder):
        samples = [{"x": x, "y": x.sum()} for x in torch.randn(79, 3, dtype=torch.float64)]
        return samples[:48], samples[48:]

    def model(self):
        return torch.nn.Linear(3, 1, dtype=torch.float64)

    def optimizer(self, model, scale):
        return torch.optim.SGD(model.parameters(), lr=0.05 * scale)

    def rate(self, step, steps, qualities):
        return 0.5 ** len(qualities)

    def loss(self, model, batch):
        return self.score(model, batch).mean()

    def score(self, model, batch):
        return (model(batch["x"])[:, 0] - batch["y"]) ** 2
"""

SHORT_EPOCH = """
def batches(self, training, epoch):
    return type("Short", (list,), {"__len__": lambda _: 9})([self.collate(training)])
"""
IDLE_PARAMETER = """
def model(self):
    model = torch.nn.Linear(3, 1, dtype=torch.float64)
    model.idle = torch.nn.Parameter(model.bias + 1)
    return model
"""


@pytest.fixture
def write(tmp_path):
    def write(*more, text=LINE):
        path = tmp_path / "line.py"
        path.write_text(text + "".join(textwrap.indent(textwrap.dedent(m), "    ") for m in more))
        return path

    return write


def plan_of(path, **flags):
    (plan,) = make_plans(Options(benchmark=str(path), **{"backend": "ringway"} | flags), print)
    return plan.model_copy(update={"task_file": path})


def train(ranks, plan):
    def rank(_rank):
        return list(training.run(plan))

    everyones = ranks.run(rank)
    for number, events in enumerate(everyones):
        assert {event.rank for event in events if isinstance(event, Pulse)} == {number}
    (record,) = next(event for event in everyones[0] if isinstance(event, Result)).records
    return record


def test_the_example_leaves_a_whole_record(bench, tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    arguments = "my_task.py --backend gloo --bandwidth 100mbit --cores 1 --seed 7 --name =1+1"
    done = bench(f"{arguments} --results out")
    assert done.stdout.strip().startswith("my_task: time to 99% held-out accuracy\n")
    (record,) = map(records.load, (tmp_path / "out").iterdir())
    assert (record.status, record.division, record.name) == ("reached", "closed", "=1+1")
    assert record.command == ["ringway", "bench", *arguments.split(), "--results", "out"]
    assert (record.seed, record.batch, record.cores, record.device) == (7, 64, 1, "cpu")
    assert record.recipe.source.startswith("sha256:") and record.data_checksum.startswith("sha256:")
    assert record.hardware == [record.machine.processor]
    assert record.oversubscription == max(1, 2 / record.machine.cores)
    assert 0 < record.measured_bandwidth < 1.1 * record.bandwidth == 1.1 * 10**8

    gradients = 4 * (3 * 128 + 129 * 128 + 129 * 2) * record.training.steps
    assert [account.rank for account in record.ranks] == [0, 1]
    for account in record.ranks:
        assert set(account.phases) == {"data", "compute", "communication", "evaluation"}
        assert account.bytes_sent == pytest.approx(gradients, rel=0.02)
        assert 2**27 < account.peak_memory < 2**32
        # The link alone must take this long, and DDP cannot hide a model's only bucket.
        assert account.phases["communication"] > 0.5 * gradients * 8 / record.bandwidth
    assert sum(record.ranks[0].phases.values()) == pytest.approx(record.seconds, rel=0.02)
    assert (record.finished - record.started).total_seconds() >= record.seconds


@pytest.mark.parametrize("overlap", ["ddp", "flat", "full"])
def test_ranks_learn_what_one_process_does_on_their_joint_batches(shared, write, overlap):
    path = write()
    record = train(shared(2), plan_of(path, overlap=overlap, batch="6", seed=3))

    task = loading.from_file(path, light=False)
    torch.manual_seed(0)
    samples, held_out = task.data(None)
    torch.manual_seed(3)
    model = task.model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05 * 12 / 4)
    task.seed, task.batch, expected = 3, 12, []
    for epoch in range(2):
        for step, batch in enumerate(task.batches(samples, epoch), 1):
            optimizer.zero_grad()
            task.loss(model, batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            if step % 2 == 0:
                expected.append(task.loss(model, task.collate(held_out)).item())
                optimizer.param_groups[0]["lr"] /= 2
    curve = record.training.curve
    assert [point.quality for point in curve] == pytest.approx(expected, rel=1e-9)
    assert [(point.epoch, point.step) for point in curve] == [(1, 2), (1, 4), (2, 6), (2, 8)]
    assert (record.status, record.division) == ("missed", "closed")
    assert record.data_checksum.startswith("sampled-sha256:")


def test_a_falling_quality_stops_at_its_target_and_a_changed_recipe_is_open(shared, write):
    record = train(shared(2), plan_of(write(), target=3.0, learning_rate=0.3, epochs=2))
    *before, last = (point.quality for point in record.training.curve)
    assert record.status == "reached" and last <= 3.0 < min(before, default=math.inf)
    assert record.division == "open"
    assert record.recipe.changes == {"target": 3.0, "learning_rate": 0.3}
    assert record.training.learning_rate == pytest.approx(0.3)


@pytest.mark.parametrize(
    "fault",
    [
        "def score(self, model, batch): return model(batch['x'])[:, 0] * torch.nan",
        "def evaluate(self, model, held_out): import math; return math.exp(1000)",
    ],
)
def test_a_run_that_diverges_is_missed_and_its_record_reads_back(shared, write, tmp_path, fault):
    record = train(shared(2), plan_of(write(fault)))
    assert (record.status, record.quality, record.training.steps) == ("missed", None, 3)
    assert record.verdict == "the error was not finite"
    assert records.load(records.save(record, tmp_path)) == record


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("def data(self, folder): return [1, 2, 3]", "a training set and a held-out one"),
        ("def data(self, folder): return [1], []", "an empty set"),
        ("def data(self, folder): return [1], [self.rank]", "have different data"),
        ("def data(self, folder): return iter([1]), [1]", "take an index, unlike a list_iterator"),
        ("def data(self, folder): return [1], torch.utils.data.DataLoader([1])", "a DataLoader"),
        ("def batches(self, training, epoch): yield", "with a length, such as a list"),
        ("def batches(self, training, epoch): return [0] * (1 + self.rank)", "ranks 1, 2 batches"),
        (SHORT_EPOCH, "has a length of 9, but ended after 1"),
        (IDLE_PARAMETER, "use --overlap backward"),
        ("def model(self): pass", "must return a Module, not a NoneType"),
        ("def score(self, model, batch): return model(batch['x']).mean()", "not their mean"),
    ],
)
def test_what_a_task_returns_is_checked(shared, write, fault, message):
    plan = plan_of(write(fault))
    for error in shared(2).attempt(lambda _rank: list(training.run(plan))):
        assert isinstance(error, UsageError) and message in str(error)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "verdict"),
    [("1 / 0", "ZeroDivisionError"), ("os.kill(os.getpid(), 9)", "SIGKILL")],
)
def test_a_failed_run_keeps_its_verdict_and_its_curve(bench, write, fault, verdict):
    write(f"""
        def rate(self, step, steps, qualities):
            import os, time
            time.sleep(0.4)
            return {fault} if self.rank and step == 7 else 1
    """)
    (record,) = bench("line.py --backend ringway --json", status=1).records
    assert (record["status"], record["seconds"], record["seed"]) == ("failed", None, 0)
    assert record["verdict"].startswith("rank 1 ") and verdict in record["verdict"]
    assert record["training"]["curve"][0]["step"] == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must define one subclass of ringway.Task, and has none"),
        (LINE + "class Other(ringway.Task): pass", "and has Line and Other"),
        ("import ringway\nclass A(ringway.Task): pass", "data, loss, model, optimizer, score"),
        ("x = 1\nx = (", "line 2"),
        ("\nimport no_such_module", 'line.py", line 2, in <module>'),
        ("raise SystemExit(3)", "SystemExit: 3"),
        (LINE + "    def optimizer(self, model): ...", "must take (self, model, scale)"),
        (LINE + "    target = '90%'", "must be a number, not '90%'"),
        (LINE.replace(" target =", " goal ="), "must be a number, not None"),
        (LINE + "    batch = 0", "Line.batch in"),
        (LINE + "    epochs = 2.5", "a whole number from 1, not 2.5"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_refused_before_any_job(write, text, message):
    with pytest.raises(UsageError, match=re.escape(message)) as caught:
        plan_of(write(text=text))
    assert "loading.py" not in str(caught.value)


def test_light_needs_a_light_target(write):
    with pytest.raises(UsageError, match=r"light_target .* a number for --light"):
        plan_of(write(), light=True)
    recipe = plan_of(write("light_target = 9"), light=True).recipe
    assert (recipe.target, recipe.light, recipe.changes) == (9, True, {})


def test_an_edit_changes_the_recipe_and_the_way_of_saving_does_not(write):
    path = write()
    clean = plan_of(path).recipe
    path.write_bytes(codecs.BOM_UTF8 + LINE.replace("\n", "\r\n").encode())
    assert plan_of(path).recipe == clean
    assert plan_of(write(text=LINE.replace("0.05", "0.06"))).recipe != clean


def test_a_task_may_have_a_base_a_neighbour_and_a_benchmarks_name(write, tmp_path):
    (tmp_path / "a_neighbour.py").write_text("NAME = 'allreduce'")
    text = f"{LINE}\nimport a_neighbour\nclass Leaf(Line):\n    name = a_neighbour.NAME"
    plans = make_plans(Options(benchmark=str(write(text=text))), print)
    assert [(plan.benchmark, *plan.backends) for plan in plans] == [
        ("allreduce", "ringway"),
        ("allreduce", "gloo"),
    ]


def test_the_checksum_follows_the_samples_and_not_their_augmentation():
    class Noisy(list):
        def __getitem__(self, number):
            return super().__getitem__(number) + torch.rand(1), "a label", object()

    assert checksums.of_samples(Noisy(range(999))) == checksums.of_samples(Noisy(range(999)))
    assert checksums.of_samples(Noisy(range(999))) != checksums.of_samples(Noisy(range(1, 1000)))
    tensors = TensorDataset(torch.zeros(5000, 2, dtype=torch.bfloat16))
    altered = copy.deepcopy(tensors)
    altered.tensors[0][4321, 1] = 1
    assert checksums.of_samples(tensors) != checksums.of_samples(altered)


@pytest.mark.parametrize(
    "wrap", [lambda x: UserDict(x=x), make_dataclass("Sample", ["x"]), lambda x: x]
)
def test_the_checksum_sees_into_any_usual_sample(wrap):
    def checksum(last):
        columns = torch.tensor([[1.0, 2.0, last], [0, 0, 0]]).T
        return checksums.of_samples([wrap(row[:1]) for row in columns])

    assert checksum(3) == checksum(3) != checksum(4)


def test_the_data_is_the_same_whatever_a_ranks_threads(shared, write):
    path = write("""
        def data(self, folder):
            sums = [torch.randn(99_999).sum() for _ in range(9)]
            return sums, sums
    """)
    plan = plan_of(path, workers="1")

    def made(_rank):
        found = []
        for threads in (2, 1):
            torch.set_num_threads(threads)
            found.append(training.Run(plan).task.checksum)
            assert torch.get_num_threads() == threads
        return found

    ((one, other),) = shared(1).run(made)
    assert one == other


@pytest.mark.parametrize(("made", "training_modes"), [("[1].eval()", [1, 0]), (".eval()", [1, 1])])
def test_every_step_has_the_same_modes(shared, write, made, training_modes):
    """A part may be frozen in eval mode. A whole model in it has merely been loaded that way."""
    path = write(f"""
        def model(self):
            model = torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.BatchNorm1d(1)).double()
            model{made}
            self.layers = list(model)
            return model

        def loss(self, model, batch):
            assert [layer.training for layer in self.layers] == {training_modes}
            return self.score(model, batch).mean()
    """)
    assert len(train(shared(2), plan_of(path)).training.curve) == 4


@pytest.mark.parametrize("backend", ["ringway", "gloo"])
def test_buffers_of_any_layout_become_rank_0s(shared, write, backend):
    plan = plan_of(write())

    def buffers(rank):
        model, whole = torch.nn.Module(), torch.arange(12.0).view(3, 4) + 100 * rank
        model.register_buffer("column", whole[:, 1])
        model.register_buffer("repeated", torch.arange(2.0).expand(2, 2))
        task = loading.for_plan(plan)
        task.evaluate = lambda *_: 0
        training.evaluate(task, model, None)
        return whole[:, :3].tolist(), model.repeated.tolist()

    _, second = shared(2, backend).run(buffers)
    assert second == ([[100, 1, 102], [104, 5, 106], [108, 9, 110]], [[0, 1], [0, 1]])


def test_a_small_batch_bounds_the_held_out_ones(write):
    task = loading.from_file(
        write("def score(self, model, batch): return model(*batch)"), light=False
    )
    sizes = []
    task.evaluate(lambda rows: sizes.append(len(rows)) or rows, TensorDataset(torch.ones(100)))
    assert sizes == [64, 36]


def test_whatever_can_move_itself_goes_to_the_device():
    class Encoding(UserDict):
        def to(self, device):
            return Encoding(ids=self["ids"].to(device))

    batch = {"text": Encoding(ids=torch.ones(2)), "more": [pack_sequence([torch.ones(2)]), "a"]}
    batch = moved(batch | {"y": torch.ones(2)}, torch.device("meta"))
    assert batch["text"]["ids"].is_meta and batch["y"].is_meta and batch["more"][0].data.is_meta


def test_a_rank_refuses_a_file_that_is_not_the_recipes(write):
    plan = plan_of(write())
    write(text=LINE.replace("0.05", "0.06"))
    with pytest.raises(UsageError, match=r"line\.py has changed since"):
        loading.for_plan(plan)


def test_what_a_file_prints_stays_out_of_the_results(write, capsys):
    text = f"print('loading')\n{LINE}"
    loading.prepare(plan_of(write("def prepare(self, folder): print('fetching')", text=text)))
    out, err = capsys.readouterr()
    assert not out and "loading" in err and "fetching" in err

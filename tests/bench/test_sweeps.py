import json
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import tools

from ringway._bench import events, journal, records, runner, sweep_file
from ringway._bench.display import Display
from ringway._bench.options import Options
from ringway._bench.plan import Plan
from ringway._bench.planning import make_plans
from ringway._bench.records import Record
from ringway._core.errors import UsageError

EXAMPLE = Path(__file__).parents[2] / "examples" / "sweep.toml"


def plans(benchmark="digits", **flags):
    sweeps = sweep_file.expand(Options(benchmark=str(benchmark), **flags))
    return [plan for sweep in sweeps for plan in make_plans(sweep, print)]


def test_every_variable_is_swept_and_each_setting_takes_a_seed_before_any_takes_the_next():
    made = plans(workers="1,2", cores="1, 2", batch="8,16", device="cpu,cpu+cpu", repeats=2, seed=5)
    assert [plan.seed for plan in made] == [5] * 24 + [6] * 24
    assert len({plan.model_dump_json() for plan in made}) == 48
    assert {(plan.workers, plan.devices) for plan in made} == {
        (1, ("cpu",)),
        (2, ("cpu",)),
        (2, ("cpu", "cpu")),
    }
    assert all(plan.threads == plan.cores and not plan.recipe.changes for plan in made)


def test_a_flag_that_repeats_the_recipe_does_not_open_it():
    assert plans(target=0.975, epochs=100)[0].recipe == plans()[0].recipe


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"repeats": 0}, "--repeats must be from 1 to 100"),
        ({"cores": "0.5"}, "--cores must list numbers"),
        ({"device": "tpu"}, "--device must be one of"),
        ({"device": "cpu+cuda:99"}, "there is no device cuda:99"),
        ({"device": "cpu+cpu", "workers": "3"}, "cannot be dealt evenly"),
        ({"learning_rate": 0.0}, "--learning-rate must be above 0"),
        ({"name": "x" * 201}, "--name may have 200"),
        ({"name": "caf\udce9"}, "--name must be UTF-8"),
        ({"data_dir": Path("caf\udce9")}, "--data-dir must be UTF-8"),
        ({"batch": ",".join(map(str, range(1, 9999))), "repeats": 100}, "may have 10,000 jobs"),
        ({"benchmark": "allreduce", "repeats": 2}, "--repeats is for tasks"),
        ({"benchmark": "absent.py"}, "absent.py does not exist"),
        ({"benchmark": "absent.toml"}, "absent.toml cannot be read"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_flags_are_refused(flags, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        plans(**flags)


def test_a_file_is_the_same_as_its_flags(tmp_path):
    path = tmp_path / "sweep.toml"
    text = """
        tasks = ["digits"]
        Workers = [1, 2]
        backends = "gloo, ringway"
        batch-size = 50
        bandwidth = ["1Gbps", "none"]
        lr = 1
        light = true
        data_dir = "data"
    """
    path.write_text(text.replace("\n", "\r\n\r\n"), encoding="utf-8-sig")
    flags = {"workers": "1,2", "backend": "gloo,ringway", "batch": "50", "bandwidth": "1gbit,none"}
    assert plans(path) == plans(**flags, learning_rate=1, light=True, data_dir=tmp_path / "data")


def test_a_table_overrides_the_top_of_the_file_and_a_flag_overrides_both():
    made = plans(EXAMPLE, repeats=1)
    assert [plan.workers for plan in made] == [1, 1, 2, 2, 1, 1, 2, 2, 2, 2, 2]
    assert [plan.way.compression for plan in made[-3:]] == ["none", "int8", "powersgd:4"]
    assert len(plans(EXAMPLE)) == 33


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must name a task"),
        ("task = digits", "not valid TOML"),
        ("task = 'digits'\nwrokers = 2", "wrokers is no key; did you mean workers?"),
        ("task = 'digits'\nseeds = [1, 2]", "did you mean repeats?"),
        ("task = 'digits'\nrepeats = true", "repeats must be one whole number, not True"),
        ("task = 'digits'\nworkers = []", "workers must be a value or a list"),
        ("task = 'digits'\nbatch = 1\nbatch_size = 2", "batch is given twice"),
        ("task = 'digits'\nresults = 'out'", "give --results to the command"),
        ("task = 'digits'\nsweep = 3", "[[sweep]] tables"),
        ("task = 'failures'", "cannot be part of a sweep"),
        ("#" * 2**20 + "#", "over 1 MiB"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    (tmp_path / "sweep.toml").write_text(text)
    with pytest.raises(UsageError, match=re.escape(message)):
        plans(tmp_path / "sweep.toml")


PLANS = [Plan(benchmark="barrier", workers=n, backends=("gloo",)) for n in (1, 2, 3)]


def interrupt_after(places, folder, **options):
    """Returns the places that were done before."""
    with pytest.raises(KeyboardInterrupt), journal.kept(PLANS, folder, **options) as book:
        for place in places:
            book.add(
                place, [records.save(Record.of(PLANS[place], "gloo", "tcp", "reached"), folder)]
            )
        raise KeyboardInterrupt
    return sorted(book.done)


def test_the_journal_survives_a_torn_line_and_forgets_a_deleted_record(tmp_path):
    assert interrupt_after([0], tmp_path, fresh=False) == []
    (first,), (book,) = tmp_path.glob("*.json"), tmp_path.glob(".sweep*")
    book.write_text(book.read_text() + '[1, ["20')
    assert interrupt_after([1], tmp_path, fresh=False) == [0]
    first.unlink()
    assert interrupt_after([], tmp_path, fresh=False) == [1]
    assert interrupt_after([], tmp_path, fresh=True) == []
    assert not book.exists()


def test_neither_a_running_sweep_nor_another_nor_a_finished_one_is_resumed(tmp_path):
    interrupt_after([0], tmp_path, fresh=False)
    with journal.kept(PLANS, tmp_path, fresh=False) as running:
        assert list(running.done) == [0]
        assert interrupt_after([], tmp_path, fresh=False) == []
    assert interrupt_after([0], tmp_path, fresh=False) == []
    with journal.kept(PLANS[:2], tmp_path, fresh=False) as other:
        assert not other.done


def test_writers_share_a_folder_and_a_reader_sees_only_whole_records(tmp_path):
    record = Record.of(PLANS[0].model_copy(update={"benchmark": "../a/b"}), "gloo", "tcp", "missed")

    def write(_):
        records.save(Record(**record.model_dump(exclude={"id"})), tmp_path)
        return {records.load(path).task for path in tmp_path.glob("*.json")}

    with ThreadPoolExecutor(4) as pool:
        assert all(seen == {"../a/b"} for seen in pool.map(write, range(40)))
    assert len(list(tmp_path.iterdir())) == 40


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_resumes(bench, tmp_path, ending):
    arguments = "barrier --workers 1,2 --backend gloo --budget 0.05 --results out --json"
    command = [tools.require("ringway"), "bench", *arguments.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        assert any(line.startswith("[2/2]") for line in process.stderr)
        process.send_signal(ending)
        first = json.loads(process.stdout.readline())
    done = bench(arguments)
    assert "1 of its 2 jobs done" in done.stderr and "[1/2]" not in done.stderr
    assert [(r["id"] == first["id"], r["workers"]) for r in done.records] == [(True, 1), (False, 2)]
    stored = map(records.load, (tmp_path / "out").iterdir())
    assert {r.id for r in stored if not r.interrupted} == {r["id"] for r in done.records}


def sweep(made, folder, then=lambda on_line: 0):
    """Runs no job, but reports a record for each. Returns the plans that it was asked to run."""
    launched = []

    def launch(_job, plan, on_line, _on_verdict):
        launched.append(plan)
        result = events.Result(records=[Record.of(plan, "gloo", "tcp", "reached")])
        on_line(0, "stdout", events._MARK + result.model_dump_json())
        return then(on_line)

    runner.run_plans(made, Display(as_json=True), folder, launch=launch)
    return launched


def test_grids_that_overlap_run_each_setting_once_and_take_each_seed_together(tmp_path):
    text = "task = 'digits'\nrepeats = 2\nbaseline = 'ddp'\n"
    path = tmp_path / "sweep.toml"
    path.write_text(f"{text}[[sweep]]\noverlap = 'full'\n[[sweep]]\noverlap = 'none'")
    assert [(plan.seed, plan.way.overlap) for plan in sweep(plans(path), tmp_path)] == [
        (seed, overlap) for seed in (0, 1) for overlap in ("full", "ddp", "none")
    ]


@pytest.mark.parametrize("end", [lambda _: 130, lambda _: sys.exit(137)], ids=["signal", "killed"])
def test_a_run_whose_record_has_come_is_not_repeated(tmp_path, end):
    made = plans()
    with pytest.raises(SystemExit):
        sweep(made, tmp_path, end)
    assert [plan.backends for plan in sweep(made, tmp_path)] == [("gloo",)]


def test_a_line_cut_short_by_its_ranks_death_does_not_end_the_sweep(tmp_path):
    def die(on_line):
        on_line(1, "stdout", events._MARK + '{"rank": 1, "sec')
        return 137

    assert len(sweep(plans(), tmp_path, die)) == 2


def test_an_edit_to_the_task_stops_its_sweep_and_fails_no_run(tmp_path):
    path = Path(shutil.copy(EXAMPLE.with_name("my_task.py"), tmp_path))

    def edit(_on_line):
        path.write_text(path.read_text().replace("3e-3", "1e-3"))
        return 0

    with pytest.raises(UsageError, match=r"my_task\.py has changed since"):
        sweep(plans(path), tmp_path, edit)
    assert len(list(tmp_path.glob("*.json"))) == 1

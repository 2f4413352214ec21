"""`ringway bench TASK --predict`."""

import contextlib
import json

import pytest
from support import lab, namespaces

from ringway._bench.options import Options
from ringway._bench.predict import of_tasks
from ringway._core.errors import UsageError

TASK = """
import ringway, torch
from torch import nn

class Mine(ringway.Task):
    target = 1.0

    def data(self, folder):
        return [torch.utils.data.TensorDataset(torch.ones(512, 200))] * 2

    def model(self):
        return nn.Sequential(nn.Linear(200, 500), nn.ReLU(), nn.Linear(500, 1))

    def optimizer(self, model, scale):
        return torch.optim.SGD(model.parameters(), lr=1e-4)

    def loss(self, model, batch):
        return model(batch[0]).square().mean()

    score = loss
"""
BYTES = 4 * (201 * 500 + 501)


def predict(launcher, flags):
    (launcher.directory / "mine.py").write_text(TASK)
    arguments = ["mine.py", "--predict", "--json", "--results", "results", *flags.split()]
    done = launcher.finish(launcher.start(*arguments, command="bench"), patience=240)
    assert done.returncode == 0, done.stderr
    assert not (launcher.directory / "results").exists() and not launcher.survivors()
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.slow
def test_a_task_is_projected_at_the_flags_settings_and_nothing_is_stored(launcher):
    flags = "--workers 16,1024 --bandwidth 10mbit --batch 5 --overlap none --compression int8"
    alone, *rows = predict(launcher, flags)
    assert (alone["workers"], alone["speed_up"], alone["batch"]) == (1, 1, 5)
    assert sum(layer["gradient_bytes"] for layer in alone["layers"]) == BYTES
    assert [(row["workers"], row["bandwidth"]) for row in rows] == [(16, 10**7), (1024, 10**7)]
    for row in rows:
        assert row["projection"] is True and not {"status", "seconds"} & row.keys()
        assert (row["overlap"], row["compression"]) == ("none", "int8")
        assert row["best"]["step_seconds"] > 2 * 15 / 16 * BYTES * 8 / 10**7


@pytest.mark.slow
def test_verify_runs_real_steps_behind_shaped_links(launcher):
    namespaces.require_namespaces()
    rows = predict(launcher, "--verify --workers 2 --bandwidth 20mbit --compression none")
    (row,) = (each for each in rows if "measured_seconds" in each)
    assert (row["placement"], row["workers"], row["overlap"]) == ("this machine", 2, "ddp")
    assert row["measured_seconds"] > BYTES * 8 / 2e7  # No link is faster than its rate.
    assert row["error"] == pytest.approx(row["step_seconds"] / row["measured_seconds"] - 1)


@pytest.mark.slow
def test_a_task_on_hosts(tmp_path):
    with lab.built(tmp_path) as made, contextlib.closing(made.launcher()) as desk:
        flags = "--hosts alpha,beta --copy --verify --overlap backward --compression none"
        alone, both, *others = predict(desk, flags)
    assert (len(alone["hosts"]), both["hosts"]) == (1, ["alpha", "beta"])
    assert both["measured_seconds"] > 0
    assert {row["placement"] for row in others} == {"separate machines"}


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"benchmark": "allreduce"}, "--predict is for tasks, not for allreduce"),
        ({"benchmark": "sweep.toml"}, "not for a sweep file"),
        ({"workers": "2,1025"}, "--workers must list numbers from 1 to 1024"),
        ({"workers": "1"}, "try --workers 2,4"),
        ({"workers": "1024"}, "--verify runs the workers on this machine"),
        ({"bandwidth": "125MB/s"}, "may mean bytes"),
        ({"sync": "local:8"}, "--sync cannot go with --predict"),
        ({"cores": "1000"}, "this machine has"),
    ],
)
def test_what_cannot_be_projected_is_refused_before_any_job(options, why):
    with pytest.raises(UsageError, match=why):
        of_tasks.show(Options(**options), None, True, as_json=False)

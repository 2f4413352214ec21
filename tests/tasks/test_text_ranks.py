"""The text tasks on real ranks, through the loop that `ringway bench` runs."""

import math
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from support.fixtures import one_thread, shared  # noqa: F401
from support.tasks import Solo
from support.texts import small

from ringway._bench import catalog, loading
from ringway._bench.plan import Plan, Way
from ringway._bench.training import Run

slow = pytest.mark.slow
RECIPES = [
    ("ptb-lstm", True),
    pytest.param("ptb-lstm", False, marks=slow),
    ("wikitext2-lstm", False),
    ("word2vec", True),
    pytest.param("word2vec-cbow-hs", True, marks=slow),
    ("multi30k-transformer", True),
    pytest.param("multi30k-transformer", False, marks=slow),
]


def train(rank, name, light, folder, way):
    """The record of two epochs, and the weights."""
    (folder := folder / str(rank)).mkdir(exist_ok=True)
    batch = {"ptb": 2, "wik": 2, "wor": 32, "mul": 8}[name[:3]]
    task = small(name, folder, light=light, held_out=10, batch=batch, unroll=10, epochs=2)
    task.evaluations, task.target = 1, 1000 if task.higher_is_better else 0
    plan = Plan(
        benchmark=name,
        workers=dist.get_world_size(),
        backends=("ringway",),
        batch=batch,
        recipe=loading.recipe_of(task, None),
        way=way,
        data_dir=folder,
    )
    with mock.patch.object(loading, "for_plan", return_value=task):
        run = Run(plan)
    *_, result = run.train()
    return result.records[0], torch.nn.utils.parameters_to_vector(run.model.parameters()).detach()


@pytest.mark.parametrize(("name", "light"), RECIPES)
def test_full_overlap_ends_with_the_weights_of_ddp(name, light, shared, tmp_path):  # noqa: F811
    ways = Way(), Way(overlap="full")
    (record, weights), *others = (
        each for way in ways for each in shared(2).run(train, name, light, tmp_path, way)
    )
    assert len(record.training.curve) == 2
    for other, theirs in others:
        assert other.quality == record.quality
        assert torch.equal(theirs, weights)


@slow
@pytest.mark.parametrize(("name", "light"), RECIPES)
@pytest.mark.parametrize("overlap", ["ddp", "full"])
@pytest.mark.parametrize("codec", ["bf16", "int8", "topk:0.1", "sign", "powersgd:4"])
def test_ranks_agree_under_a_codec(name, light, overlap, codec, shared, tmp_path):  # noqa: F811
    way = Way(overlap=overlap, compression=codec)
    (record, weights), (_, theirs) = shared(2).run(train, name, light, tmp_path, way)
    assert len(record.training.curve) == 2
    assert math.isfinite(record.quality)
    assert torch.equal(theirs, weights)


@pytest.mark.parametrize("name", ["ptb-lstm", "word2vec-hs", "multi30k-transformer"])
def test_the_quality_does_not_depend_on_the_workers(name, shared, tmp_path):  # noqa: F811
    lines = 130 if name == "multi30k-transformer" else 400
    task = small(
        name, tmp_path, light=True, lines=300, held_out=lines, batch=16, learning_rate=0.01
    )
    solo = Solo(task, tmp_path).train(1)
    model, held_out = solo.model.eval(), solo.held_out
    task._state = None

    @torch.no_grad()
    def score(rank):
        task.rank, task.workers = rank, 2
        return task.evaluate(model, held_out)

    assert solo.qualities[-1] > 0
    assert shared(2).run(score) == pytest.approx([solo.qualities[-1]] * 2, rel=1e-6)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("PTB", "ptb-lstm"),
        ("WikiText-2", "wikitext2-lstm"),
        ("wikitext-2-lstm", "wikitext2-lstm"),
        ("skip-gram", "word2vec"),
        ("Multi30k", "multi30k-transformer"),
        ("translation", "multi30k-transformer"),
    ],
)
def test_a_task_may_be_called_by_its_data(typed, name):
    assert catalog.resolve(typed, catalog.BENCHMARKS, "the benchmark") == name

"""What every built-in task must do, on tiny data in its own format."""

import math
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from support.tasks import Solo, cifar_bytes, idx_bytes, libsvm_text, shades, shrink
from support.texts import corpus_files, parallel_files
from torch.utils._pytree import tree_leaves

from ringway._bench import catalog
from ringway._bench.loading import built_in, recipe_of

pytestmark = pytest.mark.parametrize("name", catalog.TASKS)


def idx_files(task, folder):
    images, labels = shades(16, 1, 28)
    shrink(task, folder, [idx_bytes(images[:, 0]), idx_bytes(labels)] * 2)


def cifar_files(task, folder):
    shrink(task, folder, [cifar_bytes(*shades(4, 3, 32))] * 6)


def libsvm_file(task, folder):
    features = np.random.default_rng(0).standard_normal((40, 3))
    (folder / "tiny").write_text(libsvm_text(features, features[:, 0] > 0))


# For each task, what fills a folder with data that it can learn in a few steps.
TINY = {
    "digits": lambda task, folder: None,
    "mnist": idx_files,
    "fashion-mnist": idx_files,
    "fashion-mnist-convnet": idx_files,
    "fashion-mnist-resnet20": idx_files,
    "cifar10-resnet20": cifar_files,
    "logistic-regression": libsvm_file,
    "ptb-lstm": corpus_files,
    "wikitext2-lstm": corpus_files,
    **{name: partial(corpus_files, lines=12) for name in catalog.TASKS if "word2vec" in name},
    "multi30k-transformer": partial(parallel_files, lines=8),
}


@pytest.fixture
def tiny(name, tmp_path):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)

    def make(scale=1, **place):
        task = built_in(name, light=True)
        TINY[name](task, tmp_path)
        vars(task).update(batch=task.batch if name == "digits" else 4, **place)
        return Solo(task, tmp_path, scale)

    yield make
    torch.set_num_threads(threads)


def test_the_light_target_is_the_easier(name):
    full, light = (recipe_of(built_in(name, light=each), None) for each in (False, True))
    assert light.is_met(full.target)
    assert not full.is_met(light.target)
    assert (full.metric, full.light, light.light) == (light.metric, False, True)


def test_the_manual_says_which_targets_are_unverified(name):
    page = (Path(__file__).parents[2] / "docs/tasks.md").read_text()
    row = re.search(rf"^\|[^|]*`{name}`.*", page, re.MULTILINE)[0]
    unverified = [not built_in(name, light=each).verified for each in (False, True)]
    assert row.count("unverified") == sum(unverified)


def test_it_learns_and_a_rerun_is_the_same(tiny):
    once, longer = tiny().train(1), tiny().train(3)
    steps = len(once.losses)
    assert longer.losses[:steps] == once.losses
    assert sum(longer.losses[-steps:]) < sum(once.losses)
    assert all(parameter.grad is not None for parameter in longer.model.parameters())
    assert math.isfinite(once.qualities[-1])
    assert once.evaluate() == once.qualities[-1] == longer.qualities[0]
    assert once.task.checksum == longer.task.checksum


def test_ranks_take_as_many_steps_on_other_samples_at_a_higher_rate(tiny):
    alone, *ranks = tiny(), *(tiny(2, workers=2, rank=rank) for rank in (0, 1))
    whole, first, second = (list(each.task.batches(each.training, 0)) for each in (alone, *ranks))
    assert 0 < len(first) == len(second) < len(whole)
    ours, theirs = (
        [leaf.tolist() for leaf in tree_leaves(batches) if isinstance(leaf, torch.Tensor)]
        for batches in (first, second)
    )
    assert ours != theirs
    low, high, same = (each.optimizer.param_groups[0]["lr"] for each in (alone, *ranks))
    assert low < high == same

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import baselines
from support.fixtures import one_thread  # noqa: F401
from support.tasks import Solo
from support.texts import small

from ringway._bench.tasks.word2vec import HierarchicalSoftmax, NegativeSampling, Vectors, huffman

NAMES = ["word2vec", "word2vec-cbow", "word2vec-hs", "word2vec-cbow-hs"]
CPU = torch.device("cpu")


def scrambled(words):
    torch.manual_seed(0)
    model = Vectors(words)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model


def test_huffman_codes_of_the_textbook_example():
    _, turns = huffman([45, 13, 12, 16, 9, 5])
    assert turns.abs().sum(dim=1).tolist() == [1, 3, 3, 3, 4, 4]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=40))
def test_the_trees_chances_sum_to_one_and_its_depth_is_near_the_entropy(counts):
    tree, words = HierarchicalSoftmax(torch.tensor(counts), CPU), torch.arange(len(counts))
    chances = tree.likelihood(scrambled(len(counts)), words[None, :, None], words[None]).exp()
    torch.testing.assert_close(chances.sum(dim=2), torch.ones(1, len(counts)))
    shares = torch.tensor(counts, dtype=torch.float64) / sum(counts)
    depth = shares @ tree.ask(words)[1].abs().sum(dim=1).double()
    assert -1e-9 < depth + shares @ shares.log2() < 1


def test_negatives_are_drawn_by_the_count_to_the_power_of_three_quarters():
    torch.manual_seed(0)
    objective = NegativeSampling(torch.tensor([81, 16, 1]), CPU)
    questions, answers = objective.ask(torch.full((20_000,), 2))
    assert (questions[:, 0] == 2).all()
    assert answers[0].tolist() == [1, -1, -1, -1, -1, -1]
    shares = questions[:, 1:].flatten().bincount() / 100_000
    assert shares.tolist() == pytest.approx([27 / 36, 8 / 36, 1 / 36], abs=0.005)


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_the_loss_is_the_papers_formula(name, tmp_path):
    task = small(name, tmp_path, light=True)
    (windows,), model = task.data(tmp_path)[0][:3], scrambled(len(task.counts))
    torch.manual_seed(1)
    loss = task.loss(model, (windows,))
    torch.manual_seed(1)
    losses = []
    for window, rows, answers in zip(windows, *task.objective.ask(windows[:, 5]), strict=True):
        vectors = [model.inputs.weight[window[i]] for i in range(11) if i != 5]
        for vector in [sum(vectors) / 10] if "cbow" in name else vectors:
            odds = [
                a * model.outputs.weight[r] @ vector
                for r, a in zip(rows, answers, strict=True)
                if a
            ]
            losses.append(sum(math.log(1 + math.exp(-each)) for each in odds))
    assert loss.item() == pytest.approx(sum(losses) / len(losses), rel=1e-5)
    assert isinstance(task.objective, HierarchicalSoftmax) == name.endswith("hs")


def test_each_word_is_the_centre_of_one_window(tmp_path):
    task = small("word2vec", tmp_path, light=True)
    (windows,), (groups,) = (each.tensors for each in task.data(tmp_path))
    training, held_out = task.texts(tmp_path)
    for place in range(11):
        assert torch.equal(windows[:, place], training.roll(5 - place))
    assert torch.equal(groups[..., 5].T.flatten(), held_out[: len(held_out) // 10 * 10])


@pytest.mark.parametrize("favour", [0, 0.75, 1, 2])
def test_frequencies_alone_score_exactly_a_tenth(favour, tmp_path):
    task = small("word2vec", tmp_path, light=True, held_out=300)
    assert baselines.frequency_accuracy(task, task.data(tmp_path)[1], favour) == 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_beats_frequencies(name, tmp_path):
    task = small(name, tmp_path, light=True, lines=600, held_out=100, batch=25)
    assert Solo(task, tmp_path).train(2).qualities[-1] > 0.2


def test_a_diverged_model_has_no_accuracy(tmp_path):
    solo = Solo(small("word2vec", tmp_path, light=True), tmp_path)
    solo.model.inputs.weight.data[0] = math.nan
    assert math.isnan(solo.evaluate())

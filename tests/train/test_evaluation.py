"""Any number of ranks gives the result of one process, and leaves the model as it was."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support.values import same
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset

import ringway
from ringway._core.errors import UsageError
from ringway._train.batch_norm import sync_batch_norm
from ringway._train.evaluation import evaluate
from ringway._train.sharding import Sharder


def problem(length):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 3))
    data = TensorDataset(torch.randn(length, 4).double(), torch.randint(3, (length,)))
    return model.double(), data


def metrics(model, batch):
    logits = model(batch[0])
    return {
        "loss": F.cross_entropy(logits, batch[1], reduction="none"),
        "accuracy": logits.argmax(1) == batch[1],
        "logits": logits,
    }


def measured(model, data, **options):
    return evaluate(model, data, lambda batch: metrics(model, batch), gather="logits", **options)


def check_against_the_whole_batch(result, model, data):
    with torch.no_grad():
        whole = metrics(copy.deepcopy(model).eval(), data.tensors)
    means = {name: whole[name].double().mean().item() for name in ("loss", "accuracy")}
    torch.testing.assert_close(result, whole | means, rtol=1e-12, atol=1e-12)


@settings(max_examples=25)
@given(length=st.integers(1, 30), size=st.integers(1, 12))
def test_ranks_get_the_bits_of_one_process(shared, length, size):
    def run(_):
        return measured(*problem(length), batch_size=size)

    check_against_the_whole_batch(run(0), *problem(length))
    same(shared(3).run(run), 3 * [run(0)])


def test_each_sample_is_measured_once_on_one_rank(trio):
    def run(_):
        seen = []
        mean = evaluate(
            nn.Identity(), range(7), lambda b: seen.extend(b.tolist()) or b, batch_size=2
        )
        return mean, seen

    assert trio.run(run) == [(3, [0, 1, 6]), (3, [2, 3]), (3, [4, 5])]


@pytest.mark.parametrize("backend", ["ringway", "gloo"])
def test_ddp_is_measured_with_rank_0s_buffers_and_trains_on_undisturbed(shared, backend):
    def train(rank, evaluating):
        net, data = problem(5)
        model, results = DistributedDataParallel(net), []
        torch.manual_seed(rank)
        for _ in range(2):
            model(torch.randn(6, 4).double()).square().sum().backward()
            before = copy.deepcopy(net)
            if evaluating:
                results.append((measured(model, data, batch_size=3), before))  # None for rank 2.
                same(net.state_dict(), before.state_dict())
        return results, (net.state_dict(), [each.grad for each in net.parameters()])

    ranks = shared(3, backend)
    results, ends = zip(*ranks.run(train, True), strict=True)
    for first, second, third in zip(*results, strict=True):
        assert not torch.equal(first[1][1].running_mean, second[1][1].running_mean)
        check_against_the_whole_batch(first[0], first[1], problem(5)[1])
        same([second[0], third[0]], 2 * [first[0]])
    same(ends, [end for _, end in ranks.run(train, False)])


def test_a_group_and_buffers_of_every_sort(trio):
    def run(rank):
        group = [dist.new_group([0]), dist.new_group([1, 2])][rank > 0]
        model = nn.Module()
        model.register_buffer("flag", torch.tensor(rank == 1))
        model.register_buffer("shift", torch.full((1,), rank, dtype=torch.bfloat16).expand(2))
        model.register_buffer("cache", torch.zeros(rank), persistent=False)

        def measure(_):
            return [[model.flag.item(), model.shift.sum().item(), len(model.cache)]]

        return evaluate(model, range(2), measure, batch_size=1, gather=True, process_group=group)

    assert trio.run(run) == [2 * [[False, 0, 0]], *2 * [[[True, 2, 1], [True, 2, 2]]]]


def test_a_mean_over_tokens_and_gathered_text(trio):
    sentences = [torch.arange(1, 2 + number * number % 7) for number in range(11)]

    def measure(tokens):
        real = tokens[tokens > 0].double()
        return {
            "token": real,
            "from a mean": real.mean().expand(len(real)),
            "numpy": real.numpy()[::-1],
            "list": real.tolist(),
            "none": real[:0],
            "text": ["é" * int(count) for count in (tokens > 0).sum(1)],
            "half": real.bfloat16(),
        }

    def run(_):
        options = {"collate_fn": lambda rows: pad_sequence(rows, batch_first=True), "batch_size": 2}
        return evaluate(nn.Identity(), sentences, measure, gather=["text", "half"], **options)

    tokens = torch.cat(sentences)
    for result in trio.run(run):
        assert result.pop("text") == ["é" * len(each) for each in sentences]
        same(result.pop("half"), tokens.bfloat16())
        assert math.isnan(result.pop("none"))
        assert list(result.values()) == pytest.approx(4 * [tokens.double().mean().item()])


def test_low_precision_values_are_summed_in_float64():
    values = torch.full((3001,), 60_000.0, dtype=torch.float16)
    assert evaluate(nn.Identity(), values, lambda batch: batch, batch_size=2000) == 60_000


def test_modes_come_back_even_after_an_error():
    class Merging(nn.Linear):
        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    frozen = nn.Dropout()
    model = nn.Sequential(frozen, nn.Sequential(Merging(1, 1), frozen)).eval()
    model[1].train()
    frozen.eval()
    modes = [module.training for module in model.modules()]

    def measure(_):
        assert not any(module.training for module in model.modules())
        assert model[1][0].merged and not torch.is_grad_enabled()
        raise KeyError("label")

    with pytest.raises(KeyError):
        evaluate(model, [1], measure)
    assert [module.training for module in model.modules()] == modes
    assert not model[1][0].merged


def test_an_error_on_one_rank_is_raised_on_all(trio):
    def check(rank):
        model = nn.Identity()
        with pytest.raises(RuntimeError, match=r"rank 1 .*ZeroDivisionError"):
            evaluate(model, range(2), lambda batch: [1 / (int(batch) - 1)], batch_size=1)
        with pytest.raises(UsageError, match="one number for a whole batch"):
            evaluate(model, [1.0], lambda batch: batch.mean())
        with pytest.raises(UsageError, match="rank 0 has length 5 and rank 1 has 6"):
            evaluate(model, range(5 + rank), model)
        return evaluate(model, range(5), model)

    assert trio.run(check) == [2, 2, 2]


@pytest.mark.parametrize(
    ("measure", "options", "message"),
    [
        (lambda b: {"loss": 0.5}, {}, "The metric 'loss' is one number for a whole batch"),
        (lambda b: np.float32(1), {}, "one number for a whole batch"),
        (lambda b: None, {}, "must be a tensor or a list, but is a NoneType"),
        (lambda b: (0.5, len(b)), {}, "is a tuple. Return a dict"),
        (lambda b: {1: b}, {}, "name must be a string, not 1"),
        (lambda b: {"text": ["a"]}, {}, r"has no mean.*gather=\['text'\]"),
        (lambda b: [object()], {"gather": True}, "cannot be gathered"),
        (lambda b: {"a": b}, {"gather": "b"}, "gather names 'b', but measure returned 'a'"),
        (lambda b: b[None], {"gather": True}, r"shape \[1, 2\] in one batch and \[1, 1\]"),
        (lambda b: b if len(b) == 2 else [1], {"gather": True}, "a tensor for some batches"),
        (lambda b: b if len(b) == 2 else {"a": b}, {}, "a dict for some batches"),
        (lambda b: b, {"gather": 1}, "gather must be True, False or the names"),
        (lambda b: b, {"drop_last": True}, "has no drop_last"),
        ("loss", {}, "measure must be a function of a batch"),
    ],
)
def test_misuse(measure, options, message):
    with pytest.raises(UsageError, match=message):
        evaluate(nn.Identity(), range(3), measure, batch_size=2, **options)


@pytest.mark.parametrize("overlap", ["backward", "full"])
def test_the_three_tools_and_parallelize_together_match_one_process(trio, overlap):
    def train(_, ranks):
        model, data = problem(26)
        model[2] = nn.Identity()
        optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)
        model, optimizer = ringway.parallelize(sync_batch_norm(model), optimizer, overlap=overlap)
        loader = DataLoader(data, batch_sampler=Sharder(data, 6 // ranks, drop_last=True))
        results = []
        for _ in range(3):
            for batch in loader:
                optimizer.zero_grad()
                metrics(model, batch)["loss"].mean().backward()
                optimizer.step()
            results.append(measured(model, data, batch_size=16))
        return results

    results = trio.run(train, 3)
    same(results, 3 * [results[0]])
    torch.testing.assert_close(results[0], train(0, 1), rtol=1e-9, atol=1e-9)

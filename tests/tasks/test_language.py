import math

import pytest
import torch
from support import baselines
from support.fixtures import one_thread  # noqa: F401
from support.tasks import Solo
from support.texts import corpus, small
from torch import nn

from ringway._bench.loading import built_in
from ringway._bench.tasks.corpora import numbered
from ringway._bench.tasks.language import passages
from ringway._bench.tasks.lstms import AwdLstm, Reading

RECIPES = [("ptb-lstm", True), ("ptb-lstm", False), ("wikitext2-lstm", False)]


class Bigram(nn.Module):
    def __init__(self, chances):
        super().__init__()
        self.logits = torch.as_tensor(chances).log()

    def forward(self, words, state):
        return Reading(self.logits[words], [])


def test_words_are_numbered_from_the_commonest_and_new_ones_are_unknown():
    training, held_out = numbered([" b a a ", "", "a\t<unk> a"], ["b zebra"])
    assert training.tolist() == [2, 0, 0, 1, 1, 0, 3, 0, 1]
    assert held_out.tolist() == [2, 3, 1]


def test_a_perplexity_worked_out_by_hand():
    model = Bigram([[1 / 2, 1 / 2], [1 / 8, 7 / 8]])
    # The first word follows the last. The chances are 1/8, 1/2, 1/2 and 7/8.
    held_out = passages(torch.tensor([0, 0, 1, 1]))
    perplexity = built_in("ptb-lstm", light=True).evaluate(model, held_out)
    assert perplexity == pytest.approx((8 * 2 * 2 * 8 / 7) ** (1 / 4))


@pytest.mark.parametrize("length", [1, 699, 700, 701, 15_000])
def test_every_held_out_word_counts_once(length):
    draws = torch.Generator().manual_seed(length)
    chances = torch.randn(9, 9, generator=draws).mul(3).softmax(dim=1)
    text = torch.randint(9, (length,), generator=draws)
    expected = baselines.perplexity(lambda word, after: chances[after, word], text.tolist())
    perplexity = built_in("ptb-lstm", light=True).evaluate(Bigram(chances), passages(text))
    assert perplexity == pytest.approx(expected, rel=1e-5)


def test_a_diverged_model_has_an_infinite_perplexity():
    model = Bigram([[1.0, 1.0]] * 2)
    model.logits[:, 0] = 1e4
    held_out = passages(torch.tensor([1, 1]))
    assert built_in("ptb-lstm", light=True).evaluate(model, held_out) == math.inf


def test_passages_score_as_one_unbroken_reading_does(tmp_path):
    task = small("ptb-lstm", tmp_path, light=True, lines=600, held_out=500, batch=2)
    solo = Solo(task, tmp_path).train(1)
    _, text = task.texts(tmp_path)
    logits = solo.model(text.roll(1)[:, None], None).logits[:, 0]
    unbroken = nn.functional.cross_entropy(logits, text).exp().item()
    assert len(solo.held_out) > 2
    assert solo.evaluate() == pytest.approx(unbroken, rel=1e-3)
    assert unbroken < 30  # It has learnt something, of 42 words.


@pytest.mark.parametrize(("name", "light"), RECIPES)
def test_the_state_passes_from_step_to_step_and_not_into_the_next_epoch(name, light, tmp_path):
    solo = Solo(task := small(name, tmp_path, light=light, batch=2, unroll=5), tmp_path)
    read = []
    solo.model.eval().register_forward_hook(lambda _, __, reading: read.append(reading.logits))
    for _ in range(2):
        batches = list(task.batches(solo.training, 0))[:3]
        for batch in batches:
            task.loss(solo.model, batch).backward()
    at_once = solo.model(torch.cat([batch[:-1] for batch in batches]), None).logits
    torch.testing.assert_close(torch.cat(read[:6]), at_once.repeat(2, 1, 1))


@pytest.mark.parametrize("length", [1, 120, 121, 1000])
def test_an_epoch_covers_the_text_however_the_streams_are_dealt(length):
    def epoch(number, workers):
        task, dealt = built_in("ptb-lstm", light=True), []
        for rank in range(workers):
            vars(task).update(rank=rank, workers=workers, batch=6 // workers)
            dealt.append(torch.stack(list(task.batches(torch.arange(length), number))))
        return torch.cat(dealt, dim=2)

    whole = epoch(1, 1)
    assert torch.equal(whole, epoch(1, 3))
    assert torch.equal(whole[:, 1:], (whole[:, :-1] + 1) % length)
    assert whole[:, 1:].unique().tolist() == list(range(length))
    assert whole[:, 1:].numel() < length + 120
    assert length == 1 or not torch.equal(whole, epoch(2, 1))


def test_the_full_models_have_the_published_sizes():
    def size(name, words):
        task = built_in(name, light=False)
        task.counts = torch.ones(words)
        with torch.device("meta"):
            return round(sum(each.numel() for each in task.model().parameters()) / 1e6)

    assert size("ptb-lstm", 10_000) == 20
    assert size("wikitext2-lstm", 33_278) == 34  # 33.6 million, published as 33.


def test_ptbs_rate_warms_up_from_one_workers_and_decays_after_six_epochs():
    task = built_in("ptb-lstm", light=False)
    peak = task.optimizer(nn.Linear(1, 1), 4).param_groups[0]["lr"]
    rates = [peak * task.rate(step, 10, []) / 35 for step in (0, 5, 10, 59, 60, 70)]
    assert rates == pytest.approx([1, 1.5, 2, 2, 2 / 1.2, 2 / 1.44])


def test_without_dropout_the_weight_dropped_model_is_plain_lstms():
    model, words = AwdLstm(9, (7, 5)).eval(), torch.arange(8).view(4, 2)
    values = model.embedding[words]
    for layer in model.layers:
        values, _ = layer(values)
    torch.testing.assert_close(model(words, None).logits, values @ model.embedding.T + model.bias)


def test_half_of_the_recurrent_weights_are_dropped_in_a_step():
    torch.manual_seed(0)
    model = AwdLstm(9, (40, 30))
    model(torch.arange(90).view(6, 15) % 9, None).logits.square().sum().backward()
    for layer in model.layers:
        assert (layer.weight_hh_l0.grad == 0).float().mean() == pytest.approx(0.5, abs=0.05)


@torch.no_grad()
def test_once_the_perplexity_stalls_the_mean_weights_are_scored(tmp_path):
    task = small("wikitext2-lstm", tmp_path, light=False, patience=2, batch=2)
    solo, (batch, *_) = Solo(task, tmp_path), task.batches(torch.arange(9), 0)

    def at(bias):
        """The higher it is, the worse the model."""
        solo.model.bias[-1] = bias
        task.loss(solo.model, batch)
        return solo.evaluate()

    plain = {bias: at(bias) for bias in (9, 7, 8, 6, 5, 4)}  # A short stall is no reason.
    assert sorted(plain, key=plain.get) == sorted(plain)
    assert at(7) == plain[7]
    assert [at(9), at(3), at(3)] == pytest.approx([plain[9], plain[6], plain[5]])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "light"), RECIPES[1:])
def test_the_full_recipes_learn(name, light, tmp_path):
    # A model so narrow, with so few words, does not bear the published rates.
    task = small(name, tmp_path, light=light, lines=1500, batch=8, unroll=5, learning_rate=10)
    task.width, task.widths = 64, (32, 32)
    solo = Solo(task, tmp_path)
    before = solo.evaluate()
    assert solo.train(8).qualities[-1] < 0.5 * before


def test_kneser_ney_by_hand():
    chance = baselines.kneser_ney(list("abacab"))
    # The pairs are ba and ab twice, and ac and ca once. So the discount is 1/3.
    assert chance("b", after="a") == pytest.approx((2 - 1 / 3) / 3 + (2 / 9) * (1 / 4))
    assert chance("a", after="a") == pytest.approx((2 / 9) * (2 / 4))


def test_kneser_neys_chances_sum_to_one():
    text = corpus(50, 0).split()
    chance, words = baselines.kneser_ney(text), set(text)
    for after in words:
        assert sum(chance(word, after) for word in words) == pytest.approx(1)


@pytest.mark.slow
def test_the_command_trains_on_generated_files_of_wikitexts_size(bench, tmp_path):
    for part, words in (("train", 2_051_910), ("valid", 213_886), ("test", 241_211)):
        lines, rest = divmod(words, 20)
        line = " ".join(f"w{number}" for number in range(20))
        text = f" \n{' <unk>' * rest} \n" + f" {line} \n" * lines
        (tmp_path / f"wiki.{part}.tokens").write_text(text)
    done = bench("wikitext-2 --light --batch 200 --backend ringway --data-dir . --json")
    (record,) = done.records
    assert (record["task"], record["status"]) == ("wikitext2-lstm", "reached")
    assert 1 < record["quality"] < 2
    assert record["recipe"]["verified"] is False

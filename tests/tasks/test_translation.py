import json
import math
import subprocess
import sys
from collections import Counter
from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sacrebleu import corpus_bleu
from support import baselines
from support.fixtures import one_thread  # noqa: F401
from support.tasks import Solo
from support.texts import parallel, small
from torch import nn

from ringway._bench.tasks.subwords import END, PAD, START, UNKNOWN, Subwords, learn
from ringway._bench.tasks.translator import Layer, Shape, Source, Translator

NAME = "multi30k-transformer"
seeded = settings(derandomize=True, deadline=None, max_examples=60)


@seeded
@given(st.lists(st.text("abß_1 .,-„\t\xa0") | st.text(), max_size=5), st.integers(0, 30))
def test_subwords_give_a_line_back(lines, merges):
    subwords = Subwords(lines, merges)
    for line in lines:
        numbers = subwords.encode(line)
        assert all(UNKNOWN < number < len(subwords) for number in numbers)
        assert subwords.decode([START, *numbers, END, *numbers]) == " ".join(line.split())


@seeded
@given(st.lists(st.text("abc", min_size=1), max_size=12))
def test_the_merges_are_those_of_counting_anew_each_time(words):
    spellings, expected = [f" {'  '.join(word)} " for word in words], []
    while pairs := Counter(pair for word in spellings for pair in pairwise(word.split())):
        left, right = min(pairs, key=lambda pair: (-pairs[pair], pair))
        expected.append((left, right))
        spellings = [word.replace(f" {left}  {right} ", f" {left}{right} ") for word in spellings]
    assert learn(Counter(words), 1000) == expected
    assert learn(Counter(words), 2) == expected[:2]


def test_a_new_word_is_spelt_in_pieces_and_a_new_letter_is_unknown():
    subwords = Subwords(["Hunde spielen.", "Ein Ball."], 100)
    assert len(subwords.encode("Hunde Ball.")) == 3
    assert subwords.decode(subwords.encode("Hundeball")) == "Hundeall"
    assert subwords.encode("Hundeball").count(UNKNOWN) == 1


def test_a_layer_is_pytorchs_own():
    torch.manual_seed(0)
    ours = Layer(Shape(1, 16, 24, 0.0), decodes=True)
    theirs = nn.TransformerDecoderLayer(16, 4, 24, 0.0, batch_first=True, norm_first=True)
    for mine, other in ((ours.own, theirs.self_attn), (ours.across, theirs.multihead_attn)):
        other.in_proj_weight.data = torch.cat([mine.query.weight, mine.key_value.weight])
        other.in_proj_bias.data = torch.cat([mine.query.bias, mine.key_value.bias])
        other.out_proj = mine.output
    theirs.linear1, theirs.linear2 = ours.feed[1], ours.feed[3]
    target, memory = torch.randn(2, 3, 16), torch.randn(2, 5, 16)
    earlier, real = torch.ones(3, 3).tril().bool(), torch.arange(5) < torch.tensor([[5], [2]])
    source = Source(ours.across.key_value(memory), real[:, None, None])
    expected = theirs(target, memory, tgt_mask=~earlier, memory_key_padding_mask=~real)
    torch.testing.assert_close(ours(target, earlier, source)[0], expected)


def test_padding_and_later_tokens_change_nothing():
    torch.manual_seed(0)
    model = Translator(9, Shape(2, 16, 24, 0.0))
    padded = model(torch.tensor([[4, 5, END, PAD, PAD]]), torch.tensor([[START, 6, 7, 8]]))
    bare = model(torch.tensor([[4, 5, END]]), torch.tensor([[START, 6]]))
    torch.testing.assert_close(padded[:, :2], bare)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Far enough that some translations are right, and not all."""
    folder, threads = tmp_path_factory.mktemp("multi30k"), torch.get_num_threads()
    torch.set_num_threads(1)
    task = small(NAME, folder, light=True, lines=1000, held_out=70, batch=16, learning_rate=0.01)
    solo = Solo(task, folder).train(2)
    torch.set_num_threads(threads)
    return solo, folder


@torch.no_grad()
def test_decoding_with_a_cache_takes_the_likeliest_tokens(trained):
    solo, _ = trained
    source = nn.utils.rnn.pad_sequence(solo.held_out, batch_first=True)
    tokens = solo.model.translate(source, 30)
    before = torch.cat([torch.full((len(source), 1), START), tokens[:, :-1]], dim=1)
    assert torch.equal(solo.model(source, before).argmax(dim=2), tokens)
    assert (tokens == END).any(dim=1).all()
    assert not (tokens[:, :-1] == END).any(dim=1).all()
    assert torch.equal(solo.model.translate(source, 3), tokens[:, :3])


def test_the_score_is_that_of_sacrebleus_command_on_the_raw_references(trained):
    solo, folder = trained
    sources = (folder / "val.en").read_text().splitlines()
    tokens = [torch.tensor([*solo.task.subwords.encode(line), END]) for line in sources]
    done = subprocess.run(
        [sys.executable, "-m", "sacrebleu", folder / "val.de", "--width", "4"],
        input="\n".join(solo.task.translations(solo.model, tokens)).encode(),
        capture_output=True,
        check=True,
    )
    report = json.loads(done.stdout)
    assert report["signature"].startswith("nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|")
    assert solo.qualities[-1] == pytest.approx(report["score"], abs=1e-4)
    assert 10 < report["score"] < 100


def test_ranks_share_each_step_and_see_every_sentence(tmp_path):
    def epoch(number, workers):
        dealt = []
        for rank in range(workers):
            vars(task).update(rank=rank, workers=workers, batch=6 // workers)
            dealt.append(list(task.batches(training, number)))
        steps = zip(*dealt, strict=True)
        return [
            sorted(tuple(row[row != PAD].tolist()) for s, _ in step for row in s) for step in steps
        ]

    task = small(NAME, tmp_path, light=True, lines=60)
    training, _ = task.data(tmp_path)
    steps = epoch(0, 1)
    assert steps == epoch(0, 3) != epoch(1, 3)
    assert Counter(row for step in steps for row in step) == Counter(
        tuple(pair.source.tolist()) for pair in training
    )
    assert all(max(map(len, step)) - min(map(len, step)) <= 1 for step in steps)


def test_a_diverged_model_has_no_score(tmp_path):
    solo = Solo(small(NAME, tmp_path, light=True), tmp_path)
    solo.model.embedding.weight.data[5] = math.nan
    assert math.isnan(solo.evaluate())


def test_the_best_constant_sentence_beats_each_reference_by_sacrebleus_score():
    references = parallel(12, 0)[1].splitlines()
    best, quick = baselines.best_constant(references), baselines.constant_bleu(references)
    ours, *others = (corpus_bleu([line] * 12, [references]).score for line in (best, *references))
    assert quick(best.split()) == pytest.approx(ours)
    assert ours >= max(others)

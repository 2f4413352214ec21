"""What the text tasks' targets must beat. For the figures: python tests/support/baselines.py DIR"""

import math
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

import torch
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from ringway._bench.loading import built_in
from ringway._bench.tasks.word2vec import CHOICES


def kneser_ney(text):
    """An interpolated bigram, as p(word, after). The discount is Ney's, from the rarest pairs."""
    pairs = Counter(pairwise([text[-1], *text]))
    rare = Counter(pairs.values())
    discount = rare[1] / (rare[1] + 2 * rare[2])
    totals = Counter(text)
    followers, leaders = (Counter(side) for side in zip(*pairs, strict=True))

    def chance(word, after):
        spare = discount * followers[after] * leaders[word] / len(pairs)
        return (max(pairs[after, word] - discount, 0) + spare) / totals[after]

    return chance


def perplexity(chance, text):
    pairs = pairwise([text[-1], *text])
    return math.exp(-sum(math.log(chance(word, after)) for after, word in pairs) / len(text))


def frequency_accuracy(task, held_out, favour=1.0):
    """Of a word2vec task, for a model that takes each word's chance to be its count ** favour."""

    class Frequencies:
        def likelihood(self, model, contexts, words):
            return (favour * task.counts[words].log())[:, None].expand(-1, CHOICES, -1)

    real, task.objective = task.objective, Frequencies()
    accuracy = task.evaluate(torch.nn.Identity(), held_out)
    task.objective = real
    return accuracy


def _grams(words):
    """The second "a b" of a sentence is (("a", "b"), 2), since BLEU clips repeats."""
    counts = Counter(
        tuple(words[i : i + n]) for n in range(1, 5) for i in range(len(words) - n + 1)
    )
    return [(gram, nth + 1) for gram, count in counts.items() for nth in range(count)]


def constant_bleu(references):
    """A function from one sentence's words to the BLEU of giving it for every reference."""
    split = [Tokenizer13a()(line).split() for line in references]
    holders, length = (
        Counter(gram for words in split for gram in _grams(words)),
        sum(map(len, split)),
    )

    def bleu(words):
        right, given = [0] * 4, [0] * 4
        for gram in _grams(words):
            right[len(gram[0]) - 1] += holders[gram]
            given[len(gram[0]) - 1] += len(split)
        return BLEU.compute_bleu(right, given, given[0], length, "exp").score

    return bleu


def best_constant(references):
    """The best reference, with one word changed at a time for as long as the score rises."""
    bleu, split = constant_bleu(references), [Tokenizer13a()(line).split() for line in references]
    common = Counter(word for words in split for word in words).most_common(100)
    fillers = [[], *([word] for word, _ in common)]
    best, last = max(split, key=bleu), None
    while best != last:
        cuts = [(best[:i], best[i + gone :]) for i in range(len(best) + 1) for gone in (0, 1)]
        edits = (before + filler + after for before, after in cuts for filler in fillers)
        best, last = max(best, *edits, key=bleu), best
    return " ".join(best)


def main(folder):
    task = built_in("word2vec", light=True)
    training, held_out = (text.tolist() for text in task.texts(task.prepare(folder)))
    print(f"PTB, Kneser-Ney bigram: perplexity {perplexity(kneser_ney(training), held_out):.1f}")
    accuracy = frequency_accuracy(task, task.data(task.prepare(folder))[1])
    print(f"word2vec, frequencies alone: accuracy {accuracy:.1%}")

    task = built_in("multi30k-transformer", light=True)
    sources, references = task.lines(task.prepare(folder))[2:4]
    bleu, constant = BLEU(force=True, references=[references]), best_constant(references)
    print(f"Multi30k, the source: BLEU {bleu.corpus_score(sources, None).score:.1f}")
    score = bleu.corpus_score([constant] * len(sources), None).score
    print(f"Multi30k, always {constant!r}: BLEU {score:.1f}\n{bleu.get_signature()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

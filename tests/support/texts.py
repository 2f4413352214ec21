"""Generated texts in the formats of PTB, WikiText-2 and Multi30k, and small models for them."""

import random

from ringway._bench.loading import built_in
from ringway._bench.tasks.translator import Shape
from support.tasks import shrink

GERMAN = {
    "dog": "Hund",
    "girl": "Mädchen",
    "street": "Straße",
    "shirt": "T-Shirt",
    "men": "Männer",
    "ball": "Ball",
}


def corpus(lines, seed):
    """Each line counts up from some word, with a blank line now and then as in WikiText-2."""
    draw = random.Random(seed).randrange
    firsts = [draw(40) for _ in range(lines)]
    rows = [" ".join(f"w{(first + i) % 40}" for i in range(first % 9)) for first in firsts]
    return "".join(f" {row} \n" for row in [*rows, "<unk>"])


def parallel(lines, seed):
    """English, and German word for word."""
    draw = random.Random(seed)
    rows = [draw.sample(list(GERMAN), draw.randint(2, 5)) for _ in range(lines)]
    english = "".join(f"{' '.join(row)}.\n" for row in rows)
    return english, "".join(f"{', '.join(map(GERMAN.get, row))}.\n" for row in rows)


def corpus_files(task, folder, lines=60, held_out=30):
    shrink(task, folder, [corpus(count, count).encode() for count in (lines, held_out, 1)])


def parallel_files(task, folder, lines=24, held_out=4):
    texts = [text for count in (lines, held_out, 1) for text in parallel(count, count)]
    shrink(task, folder, [text.encode() for text in texts])


def small(name, folder, *, light, lines=60, held_out=30, **recipe):
    """A task's own recipe on a narrow model, with its files in `folder`."""
    task = built_in(name, light=light)
    if name == "multi30k-transformer":
        parallel_files(task, folder, lines, held_out)
        task.shape = Shape(2, 32, 64, task.shape.drop)
    else:
        corpus_files(task, folder, lines, held_out)
        task.width, task.widths = 16, (24, 24, 16)
    vars(task).update(recipe)
    return task

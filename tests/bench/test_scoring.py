import uuid

import pytest

from ringway._bench import scoring, task_tables
from ringway._bench.plan import Plan, Recipe, Way
from ringway._bench.records import Record, Training

RECIPE = Recipe(metric="perplexity", higher_is_better=False, target=90, epochs=3, batch=20)
PLAN = Plan(benchmark="lm", workers=2, backends=("gloo",), recipe=RECIPE, way=Way(), batch=20)
TRAINING = Training(target=90, epoch_limit=3, batch=20, learning_rate=1, seed=0, steps=1, curve=[])


def run(seconds, **changes):
    """None is a miss."""
    status = "reached" if seconds else "missed"
    facts = {"training": TRAINING, "data_checksum": "md5:0", "hardware": ["a processor"]}
    record = Record.of(PLAN, "gloo", "tcp", status, seconds=seconds or 0.5, quality=88, **facts)
    return record.model_copy(update=changes)


def only_score(runs):
    ((score,),) = scoring.scores(runs).values()
    return score


@pytest.mark.parametrize(
    ("times", "score"),
    [
        ([4], 4),
        ([None], None),
        ([4, 6], 5),
        ([4, None], None),
        ([9, 1, 2], 2),
        ([100, 2, 3, 7, 1], 4),
        ([None, 2, 3, 7, 1], 4),
        ([None, 2, 3, None, 1], None),
    ],
)
def test_mlperfs_rule(times, score):
    assert (
        only_score([run(seconds, seed=seed) for seed, seconds in enumerate(times)]).seconds == score
    )


@pytest.mark.parametrize(
    "change",
    [
        {"task": "other"},
        {"data_checksum": "md5:1"},
        {"division": "open"},
        *(
            {"recipe": RECIPE.model_copy(update=change)}
            for change in (
                {"version": 2},
                {"light": True},
                {"target": 91},
                {"source": "sha256:0"},
                {"changes": {"learning_rate": 2}},
            )
        ),
    ],
)
def test_unlike_runs_are_never_ranked_together(change):
    assert len(scoring.scores([run(1), run(2, **change)])) == 2
    assert (
        sum("time to" in line for line in task_tables.times_to_target([run(1), run(2, **change)]))
        == 2
    )


@pytest.mark.parametrize(
    "change",
    [{"workers": 4}, {"batch": 8}, {"cores": 1}, {"hardware": ["a card"]}, {"compression": "int8"}],
)
def test_other_settings_are_rivals_and_not_repeats(change):
    (scores,) = scoring.scores([run(1), run(2, **change)]).values()
    assert [score.seconds for score in scores] == [1, 2]


def test_a_run_that_failed_before_it_began_is_a_miss_of_its_setting():
    stillborn = Record.of(PLAN, "gloo", "auto", "failed")
    assert only_score([stillborn, run(1), run(2)]).seconds == 2
    twin = stillborn.model_copy(update={"id": uuid.uuid4().hex})
    assert only_score([stillborn, twin, run(1), run(2)]).seconds is None


def test_a_copy_of_a_record_and_an_interrupted_run_do_not_count():
    first = run(1)
    assert only_score([first, first, run(None, status="failed", interrupted=True)]).runs == [first]


def test_the_table_shows_the_score_the_spread_and_what_varies():
    runs = [run(seconds) for seconds in (3, 1, 8)] + [run(s, batch=40) for s in (None, 2, None)]
    title, heading, first, second, _ = task_tables.times_to_target(runs)
    assert title == "lm: time to 90 held-out perplexity"
    assert heading.split() == ["workers", "links", "batch", "gloo"]
    assert first.endswith("3.00 s (1.00 to 8.00, 3 runs)")
    assert second.endswith("void (1 of 3 runs)")

"""A run as the log lines of MLPerf Training. They give what the record knows, and no more."""

import json
import re
from collections.abc import Iterator

from ringway._bench.records import Record

_MARK = ":::MLLOG "


def file_name(run: Record) -> str:
    return f"result_{re.sub(r'[^A-Za-z0-9]+', '-', run.task[:60])}_{run.id}.txt"


def log(run: Record) -> str:
    """Of a whole record that has a `training`."""
    return "".join(_lines(run))


def _lines(run: Record) -> Iterator[str]:
    assert run.training is not None
    curve, finished = run.training.curve, run.finished.timestamp()
    known = curve[-1].seconds if curve else 0.0
    length = run.seconds
    if length is None:
        length = max(known, finished - run.started.timestamp()) if run.started else known
    start = round(1000 * (run.started.timestamp() if run.started else finished - length))

    for key, value in _facts(run).items():
        if value is not None:
            yield _line(start, "POINT_IN_TIME", key, value)
    yield _line(start, "INTERVAL_START", "run_start", None, run_id=run.id, run_name=run.name)
    metric = run.recipe.metric if run.recipe else "accuracy"
    for point in curve:
        if point.seconds <= length:  # A Tracker's loop may go on past its target.
            at = start + round(1000 * point.seconds)
            where = {"epoch_num": point.epoch, "step_num": point.step, "metric": metric}
            yield _line(at, "POINT_IN_TIME", "eval_accuracy", point.quality, **where)
    status = "success" if run.status == "reached" else "aborted"
    yield _line(start + round(1000 * length), "INTERVAL_END", "run_stop", None, status=status)


def _facts(run: Record) -> dict[str, object]:
    assert run.training is not None
    batch = run.training.batch
    return {
        "submission_benchmark": run.task,
        "submission_division": run.division or "open",
        "submission_platform": " + ".join(run.hardware or [run.machine.platform]),
        "number_of_nodes": len(run.hosts or ()) or 1,
        "number_of_ranks": run.workers,
        "seed": run.training.seed,
        "global_batch_size": batch and batch * run.workers,
        "opt_base_learning_rate": run.training.learning_rate,
    }


def _line(time_ms: int, kind: str, key: str, value: object, **metadata: object) -> str:
    event = {"namespace": "", "time_ms": time_ms, "event_type": kind, "key": key, "value": value}
    text = json.dumps(event | {"metadata": metadata})
    # The parser drops all that comes before a line's last mark, even one within a name.
    return _MARK + text.replace(_MARK, r"\u003a" + _MARK[1:]) + "\n"

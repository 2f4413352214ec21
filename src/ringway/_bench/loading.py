"""Make the task that a name or a user's file stands for, and state its recipe."""

import hashlib
import importlib
import importlib.util
import inspect
import math
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib.machinery import SourceFileLoader
from numbers import Integral, Real
from pathlib import Path

from ringway._bench import catalog
from ringway._bench.plan import Plan, Recipe
from ringway._bench.task import Task
from ringway._core.errors import UsageError

_MODULE = "__ringway_task__"


def built_in(name: str, *, light: bool) -> Task:
    module = importlib.import_module(f"ringway._bench.tasks.{catalog.TASKS[name]}")
    task: Task = module.TASKS[name](light)
    task.name, task.light = name, light
    return task


def for_plan(plan: Plan) -> Task:
    """With the recipe's own batch and target, whatever the plan's."""
    assert plan.recipe is not None
    if plan.task_file:
        refuse_edited(plan)
        return from_file(plan.task_file, light=plan.recipe.light)
    return built_in(plan.benchmark, light=plan.recipe.light)


def refuse_edited(plan: Plan) -> None:
    """Or one file's run would be recorded under another's recipe."""
    assert plan.recipe is not None and plan.task_file is not None
    if plan.task_file.is_file() and _digest(plan.task_file) != plan.recipe.source:
        raise UsageError(
            f"{plan.task_file} has changed since the sweep began, or differs between hosts"
        )


def prepare(plan: Plan) -> Path | None:
    task = for_plan(plan)
    try:
        with redirect_stdout(sys.stderr):  # The command's stdout is for results.
            folder = task.prepare(plan.data_dir)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{task.name} cannot prepare its data:\n{_account_of(error)}") from error
    return None if folder is None else Path(folder)


def from_file(path: Path, *, light: bool) -> Task:
    """The file runs as a module, and may import its neighbours."""
    if not path.is_file():
        raise UsageError(f"the task file {path} does not exist")
    loader = SourceFileLoader(_MODULE, str(path.absolute()))
    spec = importlib.util.spec_from_file_location(_MODULE, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    try:
        with redirect_stdout(sys.stderr):
            # From the source, since a cached module misses an edit within the same second.
            exec(loader.source_to_code(path.read_bytes(), loader.path), vars(module))
            task = _sole_task(path, vars(module))()
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path} cannot be loaded:\n{_account_of(error)}") from error
    task.name, task.light = task.name or path.stem, light
    _check(task, path)
    if light:
        assert task.light_target is not None
        task.target = task.light_target
    return task


def recipe_of(task: Task, path: Path | None) -> Recipe:
    return Recipe(
        version=task.version,
        light=task.light,
        metric=task.metric,
        higher_is_better=task.higher_is_better,
        target=task.target,
        epochs=task.epochs,
        batch=task.batch,
        source=_digest(path) if path else None,
        verified=None if path else getattr(task, "verified", None),
    )


def _digest(path: Path) -> str:
    """Of the text as Python reads it, since Git may check a file out with either line ending."""
    lines = importlib.util.decode_source(path.read_bytes()).encode()
    return f"sha256:{hashlib.sha256(lines).hexdigest()}"


def _account_of(error: BaseException) -> str:
    """A traceback without our own frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [f for f in report.stack if f.filename != __file__ and f.filename[0] != "<"]
    return "".join(report.format()).rstrip()


def _sole_task(path: Path, names: dict[str, object]) -> type[Task]:
    defined = {
        value
        for value in names.values()
        if isinstance(value, type) and issubclass(value, Task) and value.__module__ == _MODULE
    }
    leaves = [kind for kind in defined if not defined & set(kind.__subclasses__())]
    if len(leaves) != 1:
        found = " and ".join(sorted(kind.__name__ for kind in leaves)) or "none"
        raise UsageError(f"{path} must define one subclass of ringway.Task, and has {found}")
    (kind,) = leaves
    missing = sorted(kind.__abstractmethods__)
    if kind.score is Task.score and kind.evaluate is Task.evaluate:
        missing.append("score")
    if missing:
        raise UsageError(f"{kind.__name__} in {path} must define {', '.join(missing)}")
    for method in ("data", "model", "optimizer", "loss", "score", "rate", "batches", "evaluate"):
        _check_arguments(kind, method, path)
    return kind


def _check_arguments(kind: type[Task], method: str, path: Path) -> None:
    wanted = list(inspect.signature(getattr(Task, method)).parameters)
    if inspect.isfunction(theirs := inspect.getattr_static(kind, method)):
        try:
            inspect.signature(theirs).bind(*wanted)
        except TypeError:
            raise UsageError(
                f"{kind.__name__}.{method} in {path} must take ({', '.join(wanted)})"
            ) from None


def _check(task: Task, path: Path) -> None:
    def number(value: object) -> bool:
        return isinstance(value, Real) and math.isfinite(value)

    rules: dict[str, tuple[str, Callable[[object], bool]]] = {
        "target": ("a number", number),
        "light_target": ("a number for --light", lambda value: not task.light or number(value)),
        "clip": ("a number or None", lambda value: value is None or number(value)),
        "higher_is_better": ("True or False", lambda value: isinstance(value, bool)),
    }
    for name in ("name", "metric"):
        rules[name] = ("text", lambda value: isinstance(value, str))
    for name in ("version", "epochs", "evaluations", "batch"):
        rules[name] = ("a whole number from 1", lambda v: isinstance(v, Integral) and int(v) > 0)
    for name, (kind, holds) in rules.items():
        if not holds(value := getattr(task, name, None)):
            raise UsageError(
                f"{type(task).__name__}.{name} in {path} must be {kind}, not {value!r}"
            )

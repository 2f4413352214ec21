"""`ringway bench`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ringway._bench import catalog

_TASKS = "Tasks"
_MICRO = "Micro-benchmarks"


def bench(
    benchmark: Annotated[
        str, Argument(metavar="BENCHMARK", help=f"One of {', '.join(catalog.BENCHMARKS)}.")
    ] = "digits",
    workers: Annotated[
        str, Option("--workers", "-n", metavar="N,...", help="The numbers of ranks to try.")
    ] = "2",
    backend: Annotated[
        str | None,
        Option(
            metavar="NAME,...",
            help=f"From {', '.join(catalog.BACKENDS)}. The first is set against the others.",
            show_default="all that can take part",
        ),
    ] = None,
    transport: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Ringway's transport: auto, shm, tcp or mpi. With tcp, Open MPI uses TCP too.",
            show_default="RINGWAY_TRANSPORT",
        ),
    ] = None,
    bandwidth: Annotated[
        str | None,
        Option(metavar="RATE,...", help="Put each rank behind a link shaped to, say, 1gbit."),
    ] = None,
    results: Annotated[
        Path | None, Option(metavar="DIR", help="Store each record as a file in this folder.")
    ] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print one record a line, in place of the table.")
    ] = False,
    data_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="Look here first for the data set.", rich_help_panel=_TASKS),
    ] = None,
    epochs: Annotated[
        int | None,
        Option(metavar="N", help="Give up after so many epochs.", rich_help_panel=_TASKS),
    ] = None,
    target: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Stop at this held-out accuracy.", rich_help_panel=_TASKS),
    ] = None,
    seed: Annotated[
        int | None,
        Option(metavar="N", help="Seeds the weights and the shuffling.", rich_help_panel=_TASKS),
    ] = None,
    sizes: Annotated[
        str | None,
        Option(
            metavar="SIZE,...",
            help="Sizes, or ranges that double: 8,4KiB,1MiB-128MiB.",
            show_default="twelve from 8 B to 128 MiB",
            rich_help_panel=_MICRO,
        ),
    ] = None,
    dtype: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help=f"One of {', '.join(catalog.DTYPES)}.",
            show_default="float32",
            rich_help_panel=_MICRO,
        ),
    ] = None,
    budget: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            help="Time each backend for about so long at each size.",
            show_default="0.3, and 3 for ddp-step",
            rich_help_panel=_MICRO,
        ),
    ] = None,
) -> None:
    """Compare backends: the time to train a task, a DDP step, a collective, or a failure."""
    # Here, so that other commands and --help do not wait for them.
    from ringway._bench.display import Display
    from ringway._bench.options import Options, budget_alone, make_plans
    from ringway._bench.runner import run_plans

    options = Options(
        benchmark=benchmark,
        workers=workers,
        backend=backend,
        transport=transport,
        bandwidth=bandwidth,
        sizes=sizes,
        dtype=dtype,
        budget=budget,
        epochs=epochs,
        target=target,
        seed=seed,
    )
    name = catalog.resolve(benchmark, catalog.BENCHMARKS, "the benchmark")
    if name in catalog.OF_THE_WATCH:
        return _bench_the_watch(name, budget_alone(options), results, as_json=as_json)
    with Display(as_json=as_json) as display:
        plans = make_plans(options, display.note)
        records = run_plans(plans, display, data_dir=data_dir, results=results)
    if any(record.status == "failed" for record in records):
        raise typer.Exit(1)


def _bench_the_watch(
    name: str, budget: float | None, results: Path | None, *, as_json: bool
) -> None:
    from ringway._bench import failures, records, watch_cost

    if results:
        records.prepare(results)
    timed = name == "failures"
    if timed and not as_json:
        print(failures.HEADING)
    for record in (
        failures.measure(budget or failures.LIMIT)
        if timed
        else [watch_cost.measure(budget or watch_cost.SECONDS)]
    ):
        if results:
            records.save(record, results)
        describe = failures.row if timed else watch_cost.summary
        print(record.model_dump_json() if as_json else describe(record), flush=True)

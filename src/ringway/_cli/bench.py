"""`ringway bench`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ringway._bench import catalog
from ringway._cli.hosts import HostFile, Hosts
from ringway._core import methods
from ringway._core.errors import UsageError

_TASKS = "Tasks"
_MICRO = "Micro-benchmarks"
_OVERLAP = "The overlap and balance benchmarks"


def bench(
    benchmark: Annotated[
        str, Argument(metavar="BENCHMARK", help=f"One of {', '.join(catalog.BENCHMARKS)}.")
    ] = "digits",
    workers: Annotated[
        str | None,
        Option(
            "--workers",
            "-n",
            metavar="N,...",
            help="The numbers of ranks to try.",
            show_default="2, or all that the hosts have",
        ),
    ] = None,
    hosts: Hosts = None,
    hostfile: HostFile = None,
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
        Option(
            metavar="RATE,...",
            help="Put each rank behind a link shaped to, say, 1gbit.",
            show_default="none, and 1gbit for overlap",
        ),
    ] = None,
    overlap: Annotated[
        str | None,
        Option(
            metavar="NAME,...",
            help=f"For a task, from {', '.join(catalog.OVERLAPS)}. For overlap, the contenders: "
            f"those, and {catalog.TUNED_DDP}.",
            show_default="ddp, and all for overlap",
        ),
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
    compression: Annotated[
        str | None,
        Option(
            metavar="NAME,...",
            help=f"From {', '.join(methods.COMPRESSIONS)}. With a number: topk:1%, powersgd:4.",
            show_default="none",
            rich_help_panel=_TASKS,
        ),
    ] = None,
    sync: Annotated[
        str | None,
        Option(
            metavar="NAME,...",
            help=f"From {', '.join(methods.SYNCS)}. With the steps between averages: local:8.",
            show_default="allreduce",
            rich_help_panel=_TASKS,
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Set the runs against one on Gloo with this overlap, such as ddp, uncompressed.",
            rich_help_panel=_TASKS,
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            "--model",
            "--models",
            metavar="NAME,...",
            help=f"From {', '.join(catalog.MODELS)}.",
            show_default="both",
            rich_help_panel=_OVERLAP,
        ),
    ] = None,
    batch: Annotated[
        int | None,
        Option(
            "--batch",
            "--batch-size",
            metavar="N",
            help="Samples in a step, on each rank.",
            show_default="32",
            rich_help_panel=_OVERLAP,
        ),
    ] = None,
    buckets: Annotated[
        str | None,
        Option(
            metavar="SIZE,...",
            help="The bucket sizes that ddp-tuned tries. One size skips the tuning.",
            show_default="256KiB-8MiB",
            rich_help_panel=_OVERLAP,
        ),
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
            help="Time each backend or contender for about so long, at each size.",
            show_default="0.3, 3 for ddp-step, and 15 for overlap and balance",
            rich_help_panel=_MICRO,
        ),
    ] = None,
) -> None:
    """Measure the time to train a task, a step's overhead, a collective, or a failure."""
    # Here, so that other commands and --help do not wait for them.
    from ringway._bench import of_the_watch
    from ringway._bench.display import Display
    from ringway._bench.lab import Lab
    from ringway._bench.options import Options, budget_alone, make_plans
    from ringway._bench.runner import run_plans
    from ringway._launch.lab.hosts import read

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
        overlap=overlap,
        compression=compression,
        sync=sync,
        baseline=baseline,
        model=model,
        batch=batch,
        buckets=buckets,
    )
    name = catalog.resolve(benchmark, catalog.BENCHMARKS, "the benchmark")
    listed = read(hosts, hostfile)
    if name in catalog.OF_THE_WATCH:
        if listed:
            raise UsageError(f"--hosts is not for {name}, which takes only --budget")
        for line in of_the_watch.lines(name, budget_alone(options), results, as_json=as_json):
            print(line, flush=True)
        return
    with Display(as_json=as_json) as display:
        plans = make_plans(options, display.note, Lab(listed, display.note) if listed else None)
        records = run_plans(plans, display, data_dir=data_dir, results=results, hosts=listed)
    if any(record.status == "failed" for record in records):
        raise typer.Exit(1)

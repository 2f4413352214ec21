"""The REST API. Its docstrings go into the OpenAPI description."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from ringway._bench.dashboard import orders
from ringway._bench.dashboard.answers import Listing, Ranking, Summary
from ringway._bench.dashboard.desk import (
    Chosen,
    TheDesk,
    ThePrice,
    TheRecord,
    TheStock,
    TheSweep,
    with_ids,
)
from ringway._bench.dashboard.readings import Metrics
from ringway._bench.dashboard.sweeps import BusyError, Log, State
from ringway._bench.records import Record, Status, printable
from ringway._bench.report import document, mlperf, page, spreadsheet, standings

router = APIRouter(prefix="/api")

Count = Annotated[int, Query(ge=0, lt=2**62)]


def _download(content: bytes, kind: str, name: str) -> Response:
    disposition = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, media_type=kind, headers=disposition)


@router.get("/records")
def list_records(
    chosen: Chosen,
    stock: TheStock,
    status: Status | None = None,
    offset: Count = 0,
    limit: Annotated[int | None, Query(ge=0)] = None,
) -> Listing:
    """The newest first."""
    kept = [record for record in chosen if status in (None, record.status)]
    return Listing(
        total=len(kept),
        records=list(map(Summary.of, kept[offset:][:limit])),
        problems={printable([path])[0]: printable([why])[0] for path, why in stock.problems},
    )


@router.get("/records/{record_id}", response_model=Record)
def download_record(record: TheRecord, stock: TheStock) -> Response:
    """The record's file, byte for byte."""
    content = Path(stock.paths[record.id][0]).read_bytes()
    return _download(content, "application/json", f"{record.id}.json")


@router.get("/records/{record_id}/mlperf", response_class=Response)
def download_mlperf_log(record: TheRecord, stock: TheStock) -> Response:
    if not record.training:
        raise HTTPException(404, "only a task's run that began has an MLPerf log")
    return _download(
        mlperf.log(stock.whole(record)).encode(), "text/plain", mlperf.file_name(record)
    )


@router.delete("/records/{record_id}", status_code=204)
def delete_record(record: TheRecord, stock: TheStock) -> None:
    """Removes every copy of it in the folder, for good."""
    for path in stock.paths[record.id]:
        Path(path).unlink(missing_ok=True)


@router.delete("/records", status_code=204)
def delete_records(ids: Annotated[list[str], Query(alias="id")], stock: TheStock) -> None:
    """Several at once. If an id is unknown, none is removed."""
    for record in with_ids(stock, ids):
        delete_record(record, stock)


@router.get("/compare")
def compare(chosen: Chosen, price: ThePrice) -> list[Ranking]:
    """A ranking for each event among the chosen runs."""
    return [Ranking.of(board, price) for board in standings.boards(chosen)]


@router.get("/report.html", response_class=Response)
def download_report(chosen: Chosen, stock: TheStock, price: ThePrice) -> Response:
    """The page that `ringway report` writes."""
    content = page.render(document.make(chosen, stock, price))
    return _download(content, "text/html", "ringway-report.html")


@router.get("/records.csv", response_class=Response)
def download_csv(chosen: Chosen, stock: TheStock, price: ThePrice) -> Response:
    content = page.encoded("".join(spreadsheet.lines(chosen, stock.whole, price)))
    return _download(content, "text/csv", "ringway-records.csv")


@router.get("/stamp")
def stamp(desk: TheDesk) -> str:
    """Changes when records come or go, or a sweep starts or ends. Cheap enough to poll."""
    states = [sweep.state() for sweep in desk.sweeps.all()[:1]]
    return "-".join([f"{desk.shelf.stamp():x}", *(f"{s.id}-{s.status}-{s.job}" for s in states)])


@router.get("/benchmarks")
def list_benchmarks() -> list[str]:
    """Those that can be started."""
    return list(orders.BENCHMARKS)


@router.post("/sweeps", status_code=201)
def start_sweep(order: orders.Order, desk: TheDesk) -> State:
    """Runs `ringway bench`. One sweep runs at a time."""
    try:
        return desk.sweeps.start(order.arguments(desk.data_dir)).state()
    except BusyError as error:
        raise HTTPException(409, str(error)) from None


@router.get("/sweeps")
def list_sweeps(desk: TheDesk) -> list[State]:
    """Those that this dashboard has started, the newest first."""
    return [sweep.state() for sweep in desk.sweeps.all()]


@router.get("/sweeps/{sweep_id}")
def watch_sweep(sweep: TheSweep) -> State:
    return sweep.state()


@router.get("/sweeps/{sweep_id}/metrics")
def watch_metrics(sweep: TheSweep) -> Metrics:
    return sweep.metrics()


@router.get("/sweeps/{sweep_id}/log")
def watch_log(sweep: TheSweep, offset: Count = 0) -> Log:
    """Up to 64 KiB of the command's output."""
    return sweep.log(offset)


@router.post("/sweeps/{sweep_id}/stop")
def stop_sweep(sweep: TheSweep) -> State:
    """Answers once it has ended."""
    sweep.stop()
    return sweep.state()

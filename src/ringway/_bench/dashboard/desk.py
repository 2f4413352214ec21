"""What the API and the pages both work from, and how a request picks from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request

from ringway._bench.dashboard.sweeps import Sweep, Sweeps
from ringway._bench.records import Record
from ringway._bench.report import prices
from ringway._bench.report.prices import Price
from ringway._bench.report.selection import select
from ringway._bench.report.shelf import Shelf, Stock


@dataclass(frozen=True)
class Desk:
    shelf: Shelf
    sweeps: Sweeps
    price: str | None
    data_dir: Path | None


def _desk(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


TheDesk = Annotated[Desk, Depends(_desk)]


def _stock(desk: TheDesk) -> Stock:
    return desk.shelf.stock()


TheStock = Annotated[Stock, Depends(_stock)]


def with_ids(stock: Stock, ids: list[str]) -> list[Record]:
    """Each may be a comma list."""
    wanted = {each for listed in ids for each in listed.split(",")}
    if missing := wanted - stock.paths.keys():
        raise HTTPException(404, f"no record has the id {min(missing)!r}")
    return [record for record in stock.records if record.id in wanted]


def _chosen(
    stock: TheStock,
    task: str | None = None,
    name: str | None = None,
    backend: str | None = None,
    workers: str | None = None,
    since: str | None = None,
    ids: Annotated[list[str] | None, Query(alias="id", description="Repeat it.")] = None,
) -> list[Record]:
    records = with_ids(stock, ids) if ids else stock.records
    return select(records, task=task, name=name, backend=backend, workers=workers, since=since)


def _record(stock: TheStock, record_id: str) -> Record:
    return with_ids(stock, [record_id.replace(",", " ")])[0]


def _sweep(desk: TheDesk, sweep_id: str) -> Sweep:
    for sweep in desk.sweeps.all():
        if sweep.id == sweep_id:
            return sweep
    raise HTTPException(404, f"this dashboard has no sweep with the id {sweep_id!r}")


def _price(desk: TheDesk, price: str | None = None) -> Price | None:
    return prices.parse(price or desk.price)


Chosen = Annotated[list[Record], Depends(_chosen)]
TheRecord = Annotated[Record, Depends(_record)]  # A brief one.
TheSweep = Annotated[Sweep, Depends(_sweep)]
ThePrice = Annotated[Price | None, Depends(_price)]

"""The pages. They are drawn here, and a small script keeps them fresh and calls the API."""

from importlib import resources
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Query, Request, Response

from ringway._bench import catalog, task_tables
from ringway._bench.dashboard import api, orders, views
from ringway._bench.dashboard.desk import (
    Chosen,
    Desk,
    TheDesk,
    ThePrice,
    TheRecord,
    TheStock,
    TheSweep,
)
from ringway._bench.report import document, flags, page, words

ROWS = 100
_NOT_PASSED_ON = ("token", "page")

# It comes before the stock among a page's arguments, so that no change falls between the two.
Stamp = Annotated[str, Depends(api.stamp)]

router = APIRouter(include_in_schema=False)
_TEMPLATES = page.environment(__package__)
_TEMPLATES.globals |= {"words": words, "views": views, "outcome": document.outcome}
_TEMPLATES.globals |= {"flags_of": flags.of, "quality": task_tables.quality}
_TEMPLATES.globals |= {"benchmarks": orders.BENCHMARKS, "tasks": catalog.TASKS}
_TEMPLATES.globals |= {"takers": orders.takers}


def drawn(template: str, status: int = 200, **values: object) -> Response:
    text = _TEMPLATES.get_template(template).render(**values)
    return Response(page.encoded(text), status, media_type="text/html")


def _page(template: str, request: Request, desk: Desk, **values: object) -> Response:
    query = [(k, v) for k, v in request.query_params.multi_items() if v and k not in _NOT_PASSED_ON]
    running = [state for sweep in desk.sweeps.all()[:1] if (state := sweep.state()).live]
    common = {"asked": dict(query), "query": urlencode(query), "desk": desk, "running": running}
    return drawn(template, 200, ids=request.query_params.getlist("id"), **common, **values)


@router.get("/dashboard.js")
def script() -> Response:
    source = resources.files(__package__) / "templates" / "dashboard.js"
    return Response(source.read_bytes(), media_type="text/javascript")


@router.get("/")
def overview(
    request: Request, desk: TheDesk, stamp: Stamp, stock: TheStock, chosen: Chosen, price: ThePrice
) -> Response:
    report = document.make(chosen, stock, price)
    return _page("overview.html", request, desk, stamp=stamp, stock=stock, report=report)


@router.get("/records")
def records(
    request: Request,
    desk: TheDesk,
    stamp: Stamp,
    stock: TheStock,
    chosen: Chosen,
    number: Annotated[int, Query(alias="page", ge=1)] = 1,
) -> Response:
    start = min(number - 1, max(0, len(chosen) - 1) // ROWS) * ROWS
    shown = {"records": chosen[start : start + ROWS], "start": start, "total": len(chosen)}
    place = {"number": start // ROWS + 1, "stamp": stamp, "stock": stock}
    return _page("records.html", request, desk, **shown, **place)


@router.get("/records/{record_id}")
def record(request: Request, desk: TheDesk, stock: TheStock, brief: TheRecord) -> Response:
    whole, paths = stock.whole(brief), stock.paths[brief.id]
    problems = [problem for problem in stock.problems if problem.path in paths]
    return _page("record.html", request, desk, record=whole, paths=paths, problems=problems)


@router.get("/sweeps")
def sweeps(request: Request, desk: TheDesk, stamp: Stamp) -> Response:
    states = [sweep.state() for sweep in desk.sweeps.all()]
    return _page("sweeps.html", request, desk, stamp=stamp, states=states)


@router.get("/sweeps/{sweep_id}")
def sweep(request: Request, desk: TheDesk, watched: TheSweep, price: ThePrice) -> Response:
    state, report = watched.state(), None
    if not state.live:  # Until then, the cores are better left to its jobs.
        stock, made = desk.shelf.stock(), set(state.records)
        report = document.make([each for each in stock.records if each.id in made], stock, price)
    now = {"state": state, "metrics": watched.metrics(), "log": watched.log().text}
    return _page("sweep.html", request, desk, report=report, **now)

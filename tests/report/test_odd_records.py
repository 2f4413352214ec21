"""Whatever one value of one record is, the others still get their report."""

import json

import pytest
from support import results

from ringway._bench.dashboard import views
from ringway._bench.report import document, mlperf, page, prices, spreadsheet, terminal
from ringway._bench.report.shelf import Shelf

ODD = {
    int: [0, -1, 10**18, None],
    float: [0, -1, 1e-320, 1e308, None],
    str: ["", "0001-01-01T00:00:00+09:00", None],
    list: [[], None],
    dict: [{}, None],
}


def spoilt(value):
    """Copies, each with one odd value somewhere. The first item of a list stands for all."""
    yield from ODD.get(type(value), [])
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: each} for each in spoilt(value[key]))
    elif isinstance(value, list) and value:
        yield from ([each, *value[1:]] for each in spoilt(value[0]))


@pytest.mark.slow
@pytest.mark.parametrize("index", [5, 11, 14, 16, 18, 19, 20])
def test_an_odd_value_is_shown_or_named(tmp_path, index):
    kinds, price = results.of_every_kind(), prices.parse("1")
    victim, shown = kinds[index], 0
    others = [kinds[0], kinds[6]] if victim.training else [kinds[index + 1]]
    results.store(tmp_path, *others)
    for fields in spoilt(victim.model_dump(mode="json")):
        (tmp_path / "odd.json").write_text(json.dumps(fields))
        stock = Shelf(tmp_path).stock()
        assert len(stock.records) + len(stock.problems) == len(others) + 1
        made = document.make(stock.records, stock, price)
        assert others[0].task in "".join(terminal.lines(made))
        assert others[0].task.encode() in page.render(made)
        assert len(list(spreadsheet.lines(stock.records, stock.whole, price))) > len(others)
        for record in map(stock.whole, stock.records):
            assert views.facts(record)["Workers"]
            assert all(chart.title for chart in views.charts(record))
            assert all(table.rows for table in views.tables(record))
            assert not record.training or "run_stop" in mlperf.log(record)
        shown += not stock.problems
    assert shown > 20

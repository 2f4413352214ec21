"""The dashboard's pages, as a person uses them."""

import re

import pytest
from support import results
from support.browser import browser, overflows, tab  # noqa: F401
from support.results import HOSTILE, run, store

# ruff: noqa: F811


def test_records_appear_and_are_compared_downloaded_and_deleted(served, tab):
    tab.goto(served.base)
    tab.fill("[name=token]", served.address.partition("token=")[2])
    tab.click("text=Enter")
    tab.wait_for_selector("text=There are no records")
    records = [run(40.0, 1, name=HOSTILE), run(25.0, 2), run(16.0, 4)]
    paths = store(served.results, *records)
    tab.wait_for_selector("text=Fastest: ringway, 4 workers, in 16.0 s")
    assert "token" not in tab.url

    tab.click("nav >> text=Records")
    tab.check(f"#choose-{records[0].id}")
    tab.check(f"#choose-{records[1].id}")
    store(served.results, run(1.0, 8))
    tab.wait_for_selector("text=1 to 4 of 4")
    assert tab.locator("td small").all_text_contents() == [HOSTILE]
    tab.click("text=Compare")
    tab.wait_for_selector("text=Fastest: ringway, 2 workers, in 25.0 s")

    tab.click("td a >> nth=1")
    with tab.expect_download() as download:
        tab.click("text=Download")
    assert download.value.path().read_bytes() == paths[0].read_bytes()
    tab.once("dialog", lambda dialog: dialog.accept())
    tab.click("text=Delete")
    tab.wait_for_selector("text=1 to 3 of 3")
    assert [path.exists() for path in paths] == [False, True, True]


@pytest.mark.slow
def test_a_task_is_started_watched_and_stopped(served, tab):
    tab.goto(served.address)
    tab.click("nav >> text=Sweeps")
    tab.fill("[name=workers]", "two")
    tab.click("button:text('Start')")
    assert "--workers must list numbers" in tab.wait_for_selector("#alert").text_content()
    tab.fill("[name=workers]", "2")
    tab.fill("[name=repeats]", "100")
    tab.fill("[name=batch]", "1")
    tab.click("button:text('Start')")
    for title in ("Loss", "CPU", "Memory", "Network"):
        tab.wait_for_selector(f"h3:text('{title}')")
    assert re.search(r"\[1/200\] digits, batch 1, 2 workers", tab.text_content("#log"))
    tab.click("text=Stop")
    tab.wait_for_selector("h1 .stopped")
    assert "interrupted" in tab.text_content("#setbacks")
    assert [process.pid for process in served.launcher.survivors()] == [served.process.pid]


@pytest.mark.slow
def test_filters_pages_and_deleting_several(served, tab):
    store(served.results, *(run(name=f"n{number % 2}") for number in range(210)))
    tab.goto(served.address.replace("/?", "/records?"))
    tab.fill("[name=name]", "n1")
    tab.click("text=Apply")
    tab.wait_for_selector("text=1 to 100 of 105")
    tab.click("text=Older")
    tab.wait_for_selector("text=101 to 105 of 105")
    tab.check("#all")
    tab.once("dialog", lambda dialog: dialog.accept())
    tab.click("text=Delete")
    tab.wait_for_selector("text=1 to 100 of 100")
    assert len(list(served.results.glob("*.json"))) == 205


@pytest.mark.slow
def test_every_page_fits_a_phone(served, tab):
    records = results.of_every_kind()
    store(served.results, *records)
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(served.address)
    for page in ("/", "/records", "/sweeps", f"/records/{records[8].id}", "/records/none"):
        tab.goto(served.base + page)
        assert not overflows(tab), page

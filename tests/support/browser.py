"""Headless Chromium. One browser serves all the tests of a file."""

import contextlib

import pytest

from support import tools


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = tools.require("chromium")
    with (
        sync_playwright() as playwright,
        # Or it would look its maker's servers up.
        contextlib.closing(
            playwright.chromium.launch(
                executable_path=program,
                args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
            )
        ) as launched,
    ):
        yield launched


@pytest.fixture
def tab(browser):
    """A page. The test fails if a script of it does, or if it loads anything from elsewhere."""
    with contextlib.closing(browser.new_context()) as context:
        page, errors, loaded = context.new_page(), [], []
        page.set_default_timeout(120_000)  # Only bounds a hang.
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: loaded.append(request.url))
        yield page
    assert not errors
    assert all(url.startswith(("file:", "data:", "http://127.0.0.1:")) for url in loaded)


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")

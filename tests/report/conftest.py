import os
import re
import shutil

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM and os.environ.get("CI") != "true":
        pytest.skip("no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    assert CHROMIUM, "CI needs Chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS, timeout=300_000)


@pytest.fixture(scope="module")
def tabs(browser):
    """A function that opens an address in a new tab, and the complaints of all tabs so far."""
    complaints = []

    def open_tab(url, width=1280, expected_error=None, **options):
        page = browser.new_page(viewport={"width": width, "height": 850}, **options)
        page.set_default_timeout(120_000)

        def on_console(message):
            if message.type == "error" and not (expected_error and expected_error in message.text):
                complaints.append(message.text)

        home = (re.split("[?#]", url)[0], "blob:")
        page.on("console", on_console)
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda request: request.url.startswith(home) or complaints.append(request.url))
        page.goto(url)
        return page

    return open_tab, complaints


@pytest.fixture
def open_page(tabs):
    """Opens a tab for one test. The test fails on a script's error in any tab, or on a request to anywhere else."""
    (open_tab, complaints), pages = tabs, []

    def open_page(url, **options):
        pages.append(open_tab(url, **options))
        return pages[-1]

    yield open_page
    for page in pages:
        page.close()
    found, complaints[:] = list(complaints), []
    assert found == []

import os

import pytest


@pytest.fixture(scope="session")
def tab(tmp_path_factory):
    """The one tab of the one browser. TEST_BROWSER=firefox picks Firefox."""
    from report import browsers, pages

    if not (browsers.programs() or os.environ.get("CI") == "true" or "TEST_BROWSER" in os.environ):
        pytest.skip("no chromium and chromedriver on PATH")
    downloads = tmp_path_factory.mktemp("downloads")
    with browsers.launch(downloads) as driver:
        yield pages.Page(driver, downloads)


@pytest.fixture
def page(tab):
    """The test fails on a script's error, or if the page tries to load anything from elsewhere."""
    tab.resize(1280, 850)
    yield tab
    assert tab.take_complaints() == []

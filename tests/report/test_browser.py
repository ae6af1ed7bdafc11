"""The page in headless Chromium. Every test fails on a console error or a network request."""

import os
import shutil

import pytest
from PIL import Image
from report.made_up_runs import evaluation, write_run, write_sweep

from meta_exp.report import write_report

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
WINNERS = ["maml inner_lr=0.4", "fomaml inner_lr=0.4", "lstm inner_lr=0.4"]
MARKUP = "</script><img src=x onerror=console.error(1)><b>%{y}&amp;"

pytestmark = pytest.mark.skipif(not CHROMIUM and os.environ.get("CI") != "true", reason="no Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    assert CHROMIUM, "CI needs Chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS, timeout=300_000)


@pytest.fixture
def open_report(browser, tmp_path):
    page = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True)
    page.set_default_timeout(300_000)
    report = tmp_path / "report.html"
    complaints = []
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.stack))
    page.on("request", lambda request: request.url == report.as_uri() or complaints.append(request.url))

    def open_report():
        write_report([tmp_path], report)
        page.goto(report.as_uri())
        return page

    yield open_report
    page.close()
    assert complaints == []


def lines(page, chart="val"):
    return page.evaluate(f"document.querySelector('#{chart}-chart').data.filter(trace => trace.meta)")


def names(page):
    return [line["meta"] for line in lines(page)]


def methods(page):
    return page.locator("#leaderboard td.name:visible").all_inner_texts()


def test_filter_sort_toggle_and_export(open_report, tmp_path):
    write_sweep(tmp_path / "sweep")
    page = open_report()
    assert methods(page) == ["maml", "fomaml", "lstm"] * 2
    assert names(page) == WINNERS
    assert page.locator("#val-chart .scatterlayer .trace").count() == 9  # a line and a band's two edges each

    for order in (["maml", "fomaml", "lstm"], ["lstm", "fomaml", "maml"]):
        page.click("#leaderboard th:has-text('Validation')")
        assert methods(page) == order * 2
    page.click("#leaderboard th:has-text('Method')")
    assert methods(page) == ["fomaml", "lstm", "maml"] * 2
    for _ in ("descending", "ascending"):
        page.click("#settings th:text-is('Validation'):visible >> nth=0")
        assert "failed" in page.locator("#settings tr:visible").last.inner_text()

    page.get_by_label("lstm inner_lr=0.4").uncheck()
    page.get_by_label("maml inner_lr=0.1", exact=True).check()
    assert names(page) == ["maml inner_lr=0.1", *WINNERS[:2]]
    assert page.locator("#config-table td code").all_inner_texts() == ["algorithm", "algorithm.inner_lr"]
    page.click("[data-show=none]")
    assert names(page) == []
    page.click("[data-show=chosen]")
    assert lines(page)[0]["x"] == [200, 400]
    page.click("text=by time")
    assert lines(page)[0]["x"] == [20, 40]
    assert lines(page, "adaptation")[0]["y"][-1] == pytest.approx(91.1)

    assert page.locator("#paired-rows .tag").all_inner_texts() == ["within noise (tasks)", "worse"]
    page.select_option("[name=baseline]", label="lstm")
    assert page.locator("#paired-rows .tag").all_inner_texts() == ["better", "better"]

    page.fill("#filter", "maml 5-shot")
    assert (methods(page), names(page)) == (["maml"], WINNERS[:1])
    assert lines(page, "adaptation")[0]["y"][-1] == pytest.approx(95.1)
    page.fill("#filter", "k_shot=1 failed")
    assert methods(page) == ["fomaml"]
    assert "Diverged at step 200" in page.inner_text("#failures")
    page.fill("#filter", "(nothing")
    assert page.is_visible("#no-match")

    page.click("[data-export=tex]")
    with page.expect_download() as download:
        page.click("#save")
    assert r"91.10 $\pm$ 0.59" in download.value.path().read_text(encoding="utf-8")


def test_odd_runs_and_odd_text(open_report, tmp_path):
    for name in (MARKUP, "plain"):
        run = write_run(tmp_path / f"<i>{len(name)}", MARKUP, test=[0.5, 0.7], config={"learner._target_": name})
        run.folder.figures.mkdir()
        Image.new("RGB", (30, 20)).save(run.folder.figures / "<i>gates.png")
    write_run(tmp_path / "level", "protonet", test=evaluation([0.4, 0.5], "other", inner_steps=0))
    write_run(tmp_path / "tested", "anil", None, [0.1, 0.2], config={"stage": "test"})
    write_run(tmp_path / "early", "lstm", None, status="failed", error=MARKUP, metric=None, steps_done=0)
    for dataset, metric, test in [("point", "return", [-40.0, -3.0]), ("sinusoid", "mse", [1e30, None])]:
        config = {"choices.dataset": dataset, "n_way": None}
        write_run(tmp_path / dataset, val=test[0], test=test, metric=metric, config=config)
    page = open_report()

    for place in ("#leaderboard", "#legend", "#failures", "[name=baseline]"):
        assert MARKUP in page.inner_text(place)
    assert MARKUP in page.locator("#swept .xtick").all_text_contents()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [30]
    assert "different episodes: not paired" in page.inner_text("#paired-rows")
    assert {line["meta"]: line["y"] for line in lines(page, "adaptation")}["protonet"] == [45, 45]

    page.check("[name=log]")
    page.click("#leaderboard >> text=point 1-shot")
    assert lines(page, "adaptation")[0]["y"][-1] == -21.5
    assert page.evaluate("document.querySelector('#val-chart').layout.yaxis.type") == "linear"
    page.click("aside >> text=sinusoid 1-shot")
    assert page.evaluate("document.querySelector('#val-chart').layout.yaxis.type") == "log"
    assert "1 task diverged" in page.inner_text("#leaderboard")

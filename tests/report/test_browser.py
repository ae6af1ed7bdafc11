"""The page in headless Chromium."""

from itertools import product

import pytest
from report.made_up_runs import add_figure, add_row, evaluation, write_run, write_sweep
from report.pages import lines, methods, names, plot_area, x_range, zoom

from meta_exp.report import write_report

pytestmark = pytest.mark.slow
WINNERS = ["maml inner_lr=0.4", "fomaml inner_lr=0.4", "lstm inner_lr=0.4"]
MARKUP = "</script><img src=x onerror=console.error(1)><b>%{y}&amp;"


def report_of(folder):
    write_report([folder], folder / "report.html")
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """The address of a report on the made-up sweep, in which every run has a figure."""
    folder = tmp_path_factory.mktemp("sweep")
    for cell in write_sweep(folder):
        for run in (run for setting in cell.settings for run in setting.runs):
            add_figure(run, size=(1100, 600))
    return report_of(folder)


@pytest.fixture(scope="module")
def sweep_tab(tabs, sweep):
    return tabs[0](sweep)


@pytest.fixture
def page(sweep_tab, open_page):
    """The sweep's report in its first view. Tests share the tab, as loading Plotly takes longer than most of them."""
    sweep_tab.keyboard.press("Escape")
    sweep_tab.evaluate("history.pushState(null, '', '#'); arrive(); scrollTo(0, 0)")
    return sweep_tab


def test_sort_tick_compare_and_export(page):
    assert methods(page) == ["maml", "fomaml", "lstm"] * 2
    assert names(page) == page.locator("#val-chart .legendtext").all_text_contents() == WINNERS
    assert page.locator("#val-chart .scatterlayer .trace").count() == 9  # a line and a band's two edges each
    assert lines(page, "swept-algorithm.inner_lr")[0]["y"] == pytest.approx([88.1, 91.1])
    (maml, *_) = lines(page, "shots-omniglot-5-way")
    assert (maml["x"], maml["y"]) == ([1, 5], pytest.approx([91.1, 95.1]))

    for order in (["maml", "fomaml", "lstm"], ["lstm", "fomaml", "maml"]):
        page.click("#leaderboard th:has-text('Validation')")
        assert methods(page) == order * 2
    page.click("#leaderboard th:has-text('Method')")
    assert methods(page) == ["fomaml", "lstm", "maml"] * 2
    for _ in ("descending", "ascending"):
        page.click("#settings th:text-is('Validation'):visible")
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
    assert lines(page, "adaptation-chart")[0]["y"][-1] == pytest.approx(91.1)

    assert page.locator("#paired-rows .tag").all_inner_texts() == ["within noise (tasks)", "worse"]
    page.select_option("[name=baseline]", label="lstm")
    assert page.locator("#paired-rows .tag").all_inner_texts() == ["better", "better"]
    rows = sorted(page.locator("#paired-chart .ytick").all(), key=lambda tick: tick.bounding_box()["y"])
    assert [tick.text_content().strip() for tick in rows] == ["maml", "fomaml"]

    page.click("#leaderboard >> text=Command")
    page.click("#copy")
    page.keyboard.press("Escape")
    page.press("#filter", "ControlOrMeta+V")
    assert page.input_value("#filter").split() == ["meta-train", "steps=400"] * 2

    page.click("[data-export=csv]")
    assert "One row for each setting" in page.inner_text("#text-dialog")
    page.keyboard.press("Escape")
    page.click("[data-export=tex]")
    with page.expect_download() as download:
        page.click("#save")
    assert r"91.10 $\pm$ 0.59" in download.value.path().read_text(encoding="utf-8")


def test_the_view_survives_a_reload_a_pasted_link_and_back(page, open_page):
    page.click("aside >> text=omniglot 5-way 5-shot")
    page.locator("#filter").press_sequentially("om")
    page.click("text=by time")
    page.check("[name=log]")
    page.select_option("[name=baseline]", label="lstm")
    zoomed = zoom(page)
    page.get_by_label("lstm inner_lr=0.1").check()
    page.click("nav >> text=Figures")

    def check(page):
        page.wait_for_function("() => Math.abs(document.querySelector('#figures').getBoundingClientRect().top) < 50")
        assert page.inner_text("#figures .subject") == "omniglot 5-way 5-shot"
        assert page.input_value("#filter") == "om"
        assert names(page) == [*WINNERS[:2], "lstm inner_lr=0.1", WINNERS[2]]
        assert (lines(page)[0]["x"], x_range(page)) == ([20, 40], pytest.approx(zoomed))
        assert page.evaluate("document.querySelector('#val-chart').layout.yaxis.type") == "log"
        assert page.inner_text("[name=baseline] :checked") == "lstm"

    check(page)
    page.reload()
    check(page)
    check(open_page(page.url))
    page.click("aside >> text=omniglot 5-way 1-shot")
    assert x_range(page)[0] == 0
    page.go_back()
    check(page)
    page.evaluate("history.go(-7)")  # the filter's two letters are one step
    page.wait_for_url(lambda url: "filter" not in url)
    assert (page.input_value("#filter"), names(page), x_range(page)[0]) == ("", WINNERS, 0)
    assert page.inner_text("#figures .subject") == "omniglot 5-way 5-shot"


def test_the_page_shows_what_matches_the_filter(page):
    def filtered(text):
        page.fill("#filter", text)
        rows = page.locator("#leaderboard tr[data-featured]:visible").all_inner_texts()
        return rows, page.locator("figcaption:visible").all_inner_texts()

    (row,), captions = filtered("maml inner_lr=0.1 1-shot")
    assert all(part in row for part in ("inner_lr=0.1", "not chosen", "88.10"))
    assert "91.10" not in row
    assert captions == [f"maml inner_lr=0.1 gates, seed {seed}" for seed in (0, 1)]
    assert names(page) == names(page, "adaptation-chart") == ["maml inner_lr=0.1"]
    assert [line["y"] for line in lines(page, "swept-algorithm.inner_lr")] == [[pytest.approx(88.1)]]

    (row,), captions = filtered("failed")
    assert "1 of 2 failed" in row
    assert captions == ["fomaml inner_lr=0.1 gates, seed 1"]
    assert [(line["meta"], line["x"]) for line in lines(page)] == [("fomaml inner_lr=0.1 seed=1", [200])]

    for text, n_rows in {"inner_lr=0.40": 6, "meta_lr=3e-3": 6, "lstm inner_lr=.1,4e-1": 4, "lr=0.4": 0}.items():
        assert len(filtered(text)[0]) == n_rows, text
    filtered("seed=0")
    assert names(page) == [f"{name} seed=0" for name in WINNERS]
    assert page.locator("#runs tbody tr:visible").count() == 6

    filtered("maml 5-shot")
    assert (methods(page), names(page)) == (["maml"], WINNERS[:1])
    assert lines(page, "adaptation-chart")[0]["y"][-1] == pytest.approx(95.1)
    page.click("header >> text=1 failed")
    assert "Diverged at step 200" in page.inner_text("#failures")
    filtered("(nothing")
    assert page.is_visible("#no-match")


def test_many_lines_can_be_told_apart_and_a_wide_leaderboard_fits_a_laptop(open_page, tmp_path):
    write_wide_rows(tmp_path)
    for algorithm in ("maml", "fomaml", "anil", "reptile"):
        for rate in (0.1, 0.100001, 0.1000011, 0.4, 1.0):
            write_run(tmp_path / f"{algorithm}{rate}", algorithm, 0.9 - rate / 10, config={"algorithm.inner_lr": rate})
    run = write_run(tmp_path / "lstm", "lstm", 0.5, steps=0)
    add_row(run, "val", 300, metrics={"gate": 0.25})
    page = open_page(report_of(tmp_path))
    assert page.locator("#legend div:has([aria-label=lstm]) b").all_inner_texts() == ["lstm"]
    assert [(line["meta"], line["y"]) for line in lines(page, "metric-val/gate")] == [("lstm", [0.25])]
    assert len(set(page.locator("#swept .xtick").all_text_contents())) == 5

    # The LSTM was validated at another step and time than the rest, so no label may list it with them.
    for axis, place in [("by step", "(meta-step: 300)"), ("by time", "(seconds of training: 30)")]:
        page.click(f"text={axis}")
        plot_area(page)
        page.locator("#val-chart .scatterlayer .point").last.hover(force=True)
        assert page.locator("#val-chart .hovertext").text_content() == f"50 {place}lstm"

    page.click("[data-show=all]")
    assert len({(line["line"]["color"], line["line"]["dash"]) for line in lines(page)}) == len(set(names(page))) == 21
    chart = page.locator("#val-chart").bounding_box()
    last = page.locator("#val-chart .legendtext").last.bounding_box()
    assert last["y"] + last["height"] <= chart["y"] + chart["height"]
    assert plot_area(page)["height"] > 150
    with page.expect_download() as download:
        page.locator("#val-chart .modebar-btn").first.dispatch_event("click")
    assert download.value.suggested_filename == "val-chart.png"
    page.click("[data-show=none]")
    assert page.locator("#val-chart").bounding_box()["height"] < chart["height"] - 150

    assert "-10.0000 ± 0.0000 better (one seed)" in page.inner_text("#leaderboard tbody:has-text('schools.csv')")
    page.click("#leaderboard tbody:has-text('sinusoid') summary:visible")
    assert page.eval_on_selector("#leaderboard-table", "table => table.scrollWidth - table.clientWidth") == 0


def write_wide_rows(tmp_path):
    config = {"choices.dataset": "sinusoid", "n_way": None, "k_shot": 5, "algorithm.test_inner_steps": 5}
    for number, (algorithm, seed) in enumerate(product(["maml", "learned_optimizer"], (0, 1))):
        for scales in ([0.1, 0.01], [0.2, 0.02]):
            own = config | {"algorithm.inner_lr_scales": scales, "train_query_norm": algorithm}
            test = [0.4 + number, 0.5 + 2 * number]
            write_run(tmp_path / f"{number}{scales}", algorithm, test=test, seed=seed, metric="mse", config=own)
    ridge = {"name": "ridge with a shrunken residual", "mean": 110.0, "ci95": 9.0, "per_task": [100.0, 120.0]}
    table = config | {"choices.dataset": "table", "dataset.path": "/data/schools.csv"}
    write_run(tmp_path / "own", test=[90.0, 110.0], metric="mse", config=table, baseline=ridge)


def test_on_a_phone(open_page, sweep):
    page = open_page(sweep, width=390, has_touch=True, is_mobile=True, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    name, score = page.locator("#leaderboard .name b").first, page.locator("#leaderboard td.number").first
    assert (name.inner_text(), score.inner_text().strip()) == ("maml", "91.10 ± 0.59")
    assert score.bounding_box()["y"] == name.bounding_box()["y"]
    assert score.bounding_box()["x"] + score.bounding_box()["width"] <= 390
    assert page.locator("#failures pre").bounding_box()["width"] > 300

    page.tap("nav >> text=Curves")
    assert page.locator("nav").bounding_box()["y"] == 0
    area, before, steps = plot_area(page), page.evaluate("scrollY"), x_range(page)
    screen = page.context.new_cdp_session(page)
    for kind, height in [("touchStart", 0.9), ("touchMove", 0.7), ("touchMove", 0.4), ("touchMove", 0.1)]:
        finger = {"x": area["x"] + 100, "y": area["y"] + height * area["height"]}
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
    screen.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})
    page.wait_for_function("before => scrollY > before + 50", arg=before)
    assert x_range(page) == steps

    figure = page.locator(".enlarge:visible").first
    for enlarge in (figure.tap, lambda: figure.press("Enter")):
        enlarge()
        assert page.locator("#figure-dialog img").bounding_box()["width"] > 2 * figure.bounding_box()["width"]
        page.tap("#figure-dialog >> text=Close")


def test_odd_runs_and_odd_text(open_page, tmp_path):
    confused = evaluation([0.5, 0.7]) | {"confusions": {MARKUP: {MARKUP: 1, "b": 3}}}
    odd = {"command": f'"{MARKUP}', "findings": [{"kind": "left_out", "message": f'"{MARKUP}'}]}
    for name in (MARKUP, "plain"):
        config = {"learner._target_": name}
        run = write_run(tmp_path / f"<i>{len(name)}", MARKUP, test=confused, config=config, **odd)
        add_figure(run, "<i>gates")
    write_run(tmp_path / "level", "protonet", test=evaluation([0.4, 0.5], "other", inner_steps=0))
    write_run(tmp_path / "damaged", "protonet", seed=1).folder.results_file.write_text("{")
    write_run(tmp_path / "tested", "anil", None, [0.1, 0.2], config={"stage": "test"})
    write_run(tmp_path / "alone", "anil", None, [0.1, 0.2], config={"stage": "test", "choices.dataset": "untrained"})
    origin = {"dataset": "glyphs", "n_way": 5, "k_shot": 1, "options": {}}
    write_run(tmp_path / "transfer", "anil", None, [0.3, 0.4], config={"stage": "test"}, trained_on=origin)
    write_run(tmp_path / "early", "lstm", None, status="failed", error=MARKUP, metric="", steps_done=0)
    for dataset, metric, test in [("point", "return", [-40.0, -3.0]), ("sinusoid", "mse", [1e30, None])]:
        config = {"choices.dataset": dataset, "n_way": None}
        write_run(tmp_path / dataset, val=test[0], test=test, metric=metric, config=config)
    page = open_page(report_of(tmp_path) + "#problem=gone&baseline=gone&x=?&zoom.val-chart=a,b&sort.runs=99")

    for place in ("#leaderboard", "#legend", "#failures", "[name=baseline]", "#classes"):
        assert MARKUP in page.inner_text(place)
    assert f"{MARKUP} taken for b\t75% 3 of 4" in page.inner_text("#classes")
    assert MARKUP.replace(" ", "") in page.text_content("#swept .xaxislayer-above").replace(" ", "")
    assert page.locator("img:visible").evaluate_all("images => images.map(image => image.naturalWidth)") == [30]
    assert page.locator("#transfer td div b:visible").all_inner_texts()[0] == "35.00"
    assert "different episodes: not paired" in page.inner_text("#paired-rows")
    assert "damaged run" in page.inner_text("#leaderboard tr[data-featured]:has-text('protonet') .score")
    assert f"left out ({MARKUP}" in page.inner_text("#leaderboard .group >> nth=0")
    assert {line["meta"]: line["y"] for line in lines(page, "adaptation-chart")}["protonet (damaged run)"] == [45] * 4

    page.click("aside >> text=untrained")
    assert page.text_content("#val-chart .annotation") == "Nothing to show"
    page.check("[name=log]")
    page.click("#leaderboard >> text=point 1-shot")
    assert lines(page, "adaptation-chart")[0]["y"][-1] == -21.5
    assert page.evaluate("document.querySelector('#val-chart').layout.yaxis.type") == "linear"
    page.click("aside >> text=sinusoid 1-shot")
    assert page.evaluate("document.querySelector('#val-chart').layout.yaxis.type") == "log"
    assert "1 task diverged" in page.inner_text("#leaderboard")

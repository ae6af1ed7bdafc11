"""The written page in a headless browser."""

from itertools import product
from urllib.parse import parse_qs

import pytest
from report import browsers
from report.made_up_runs import add_figure, add_row, evaluation, write_run, write_sweep
from report.made_up_searches import write_search
from report.pages import until
from selenium.webdriver import ActionChains, Keys

from meta_exp.report import write_report

pytestmark = pytest.mark.slow
WINNERS = ["maml inner_lr=0.4", "fomaml inner_lr=0.4", "lstm inner_lr=0.4"]
MARKUP = "</script><!--<script><img src=x onerror=console.error(1)><b>%{y}&amp;"


def report_of(folder):
    write_report([folder], folder / "report.html")
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Of a report on the made-up sweep, in which every run has a figure."""
    folder = tmp_path_factory.mktemp("sweep")
    for cell in write_sweep(folder):
        for run in (run for setting in cell.settings for run in setting.runs):
            add_figure(run, size=(440, 240))
    return report_of(folder)


@pytest.fixture
def sweep(page, address):
    page.show(address)
    return page


def test_sort_tick_compare_and_export(sweep):
    assert sweep.methods() == ["maml", "fomaml", "lstm"] * 2
    assert sweep.names() == sweep.texts("#val-chart .legendtext") == WINNERS
    assert len(sweep.texts("#val-chart .scatterlayer .trace")) == 9  # a line and a band's two edges each
    swept, shots = (sweep.lines(chart)[0] for chart in ("swept-algorithm.inner_lr", "wins-omniglot-5-way-by-shots"))
    assert swept["y"] == pytest.approx([88.1, 91.1])
    assert (shots["meta"], shots["x"], shots["y"]) == ("maml, 2 seeds", [1, 5], pytest.approx([91.1, 95.1]))

    for order in (["maml", "fomaml", "lstm"], ["lstm", "fomaml", "maml"]):
        sweep.click("#leaderboard th", "Validation")
        assert sweep.methods() == order * 2
    sweep.click("#leaderboard th", "Method")
    assert sweep.methods() == ["fomaml", "lstm", "maml"] * 2
    for _ in ("descending", "ascending"):
        sweep.click("#settings th", "Validation")
        assert "failed" in sweep.texts("#settings tr")[-1]

    sweep.tick("lstm inner_lr=0.4")
    sweep.tick("maml inner_lr=0.1")
    assert sweep.names() == ["maml inner_lr=0.1", *WINNERS[:2]]
    assert {line["line"]["color"] for line in (swept, shots, *sweep.lines()[:2])} == {"#2f6fe4"}
    assert sweep.texts("#config-table td code") == ["algorithm", "algorithm.inner_lr"]
    sweep.click("aside button", "none")
    assert sweep.names() == []
    sweep.click("aside button", "chosen")
    assert sweep.lines()[0]["x"] == [200, 400]
    sweep.click(".switch span", "by time")
    assert sweep.lines()[0]["x"] == [20, 40]
    assert sweep.lines("adaptation-chart")[0]["y"][-1] == pytest.approx(91.1)

    assert sweep.texts("#paired-rows .tag") == ["within noise (tasks)", "worse"]
    sweep.driver.find_element("css selector", "[name=baseline] :last-child").click()
    assert sweep.texts("#paired-rows .tag") == ["better", "better"]
    ticks = (
        "[...chart.querySelectorAll('.ytick')].map((each) => [each.getBoundingClientRect().y, each.textContent.trim()])"
    )
    assert [name for _, name in sorted(sweep.chart(ticks, "paired-chart"))] == ["maml", "fomaml"]

    sweep.click("#leaderboard button", "Command")
    sweep.click("#copy")
    sweep.escape()
    sweep.click("#filter")
    ActionChains(sweep.driver).key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).perform()
    assert sweep.get("one('#filter').value").split() == ["meta-train", "steps=400"] * 2

    sweep.click("[data-export=csv]")
    assert "One row for each setting" in sweep.text("#text-dialog")
    sweep.escape()
    sweep.click("[data-export=tex]")
    sweep.click("#save")
    assert rb"91.10 $\pm$ 0.59" in sweep.download("results.tex")


def test_the_view_survives_a_pasted_link_and_back(sweep):
    sweep.click("#problems span", "5-shot")
    sweep.find("#filter").send_keys("om")
    sweep.click(".switch span", "by time")
    sweep.click("[name=log]")
    sweep.driver.find_element("css selector", "[name=baseline] :last-child").click()
    zoomed = sweep.zoom()
    sweep.tick("lstm inner_lr=0.1")
    sweep.scroll_to("figure", "lstm")
    sweep.find("figure", "lstm").find_element("tag name", "button").click()
    place = sweep.get("scrollY")

    def check():
        assert sweep.get("scrollY") == pytest.approx(place, abs=2) and place > 1000
        assert sweep.text("#figure-dialog h2") == "lstm inner_lr=0.4 gates, seed 0"
        assert sweep.text("#figures .subject") == "omniglot 5-way 5-shot"
        assert sweep.get("[one('#filter').value, one('[name=baseline] :checked').text]") == ["om", "lstm"]
        assert sweep.names() == [*WINNERS[:2], "lstm inner_lr=0.1", WINNERS[2]]
        assert (sweep.lines()[0]["x"], sweep.x_range()) == ([20, 40], pytest.approx(zoomed))
        assert sweep.chart("chart.layout.yaxis.type") == "log"

    check()
    sweep.escape()
    until(lambda: "figure=" not in sweep.url)
    sweep.click("#problems span", "1-shot")
    assert sweep.x_range()[0] == 0
    sweep.run("history.go(-2)")
    until(lambda: sweep.text("#figure-dialog h2"))
    check()
    link = sweep.url
    sweep.run("history.go(-7)")  # the filter's two letters are one step
    until(lambda: not sweep.get("one('#filter').value"))
    assert (sweep.names(), sweep.x_range()[0], sweep.text("#figures .subject")) == (WINNERS, 0, "omniglot 5-way 5-shot")
    sweep.open(link)
    check()


def test_the_page_shows_what_matches_the_filter(sweep):
    def filtered(text):
        sweep.filter(text)
        return sweep.texts("#leaderboard tr[data-key]"), sweep.texts("figcaption")

    (row,), captions = filtered("maml inner_lr=0.1 1-shot")
    assert all(part in row for part in ("inner_lr=0.1", "not chosen", "88.10"))
    assert "91.10" not in row
    assert captions == [f"maml inner_lr=0.1 gates, seed {seed}" for seed in (0, 1)]
    assert sweep.names() == sweep.names("adaptation-chart") == ["maml inner_lr=0.1"]
    assert [line["y"] for line in sweep.lines("swept-algorithm.inner_lr")] == [[pytest.approx(88.1)]]

    (row,), captions = filtered("failed")
    assert "1 of 2 failed" in row and "the filter matches 1" in row
    assert captions == ["fomaml inner_lr=0.1 gates, seed 1"]
    assert [(line["meta"], line["x"]) for line in sweep.lines()] == [("fomaml inner_lr=0.1 seed=1", [200])]

    for text, n_rows in {"inner_lr=0.40": 6, "meta_lr=3e-3": 6, "lstm inner_lr=.1,4e-1": 4, "lr=0.4": 0}.items():
        assert len(filtered(text)[0]) == n_rows, text
    filtered("seed=0")
    assert sweep.names() == [f"{name} seed=0" for name in WINNERS]
    assert len(sweep.texts("#runs tbody tr")) == 6

    filtered("maml 5-shot")
    assert (sweep.methods(), sweep.names()) == (["maml"], WINNERS[:1])
    assert sweep.lines("adaptation-chart")[0]["y"][-1] == pytest.approx(95.1)
    sweep.click("header a", "1 failed")
    assert "Diverged at step 200" in sweep.text("#failures")
    filtered("(nothing")
    assert sweep.texts("#no-match")


def test_no_earlier_choice_spoils_what_a_filter_shows(sweep):
    sweep.filter("algorithm=fomaml,lstm 1-shot")
    assert sweep.get("all('[name=baseline] option').map((each) => each.text)") == ["fomaml", "lstm"]
    assert sweep.texts("#paired-rows td:first-child") == ["lstm"]
    best, worst = sweep.texts("#leaderboard [data-against]")
    assert best == "best shown"
    assert worst.startswith("-9.95 ±") and sweep.text("#paired-rows").startswith("lstm -9.95")

    for button in ("chosen", "none"):
        sweep.filter("")
        sweep.click("aside button", button)
        sweep.filter("lstm inner_lr=0.1")
        assert sweep.names() == ["lstm inner_lr=0.1"]

    sweep.filter("")
    whole = sweep.x_range()
    sweep.zoom()
    sweep.filter("5-shot")
    assert sweep.x_range() == whole


def test_a_small_window_the_keyboard_and_the_pointer(sweep):
    sweep.resize(1366, 650)
    assert sweep.box("#legend")["height"] > 200
    sweep.tick("lstm inner_lr=0.1")
    assert sweep.box("#legend")["bottom"] <= sweep.box("nav")["top"] < sweep.box("nav a", "Failures")["bottom"] <= 650

    sweep.find("nav a", "Settings").send_keys(Keys.ENTER)
    assert sweep.get("document.activeElement.textContent").startswith("Settings omniglot")
    sweep.press(Keys.TAB)
    assert sweep.get("document.activeElement.closest('section').id") == "settings"

    # The lines have points only at steps 200 and 400, and the pointer is far from any.
    area = sweep.plot_area()
    sweep.point(*((area["x"] + 0.85 * area["width"], area["y"] + area["height"] / 2 + down) for down in (0, 1)))
    assert until(lambda: sweep.text("#val-chart .hoverlayer")).startswith("400")


def test_on_a_phone(sweep, address):
    sweep.resize(390, 800)
    assert sweep.get("document.documentElement.scrollWidth") <= 390
    name, score = "#leaderboard .name b", "#leaderboard td.number"
    assert (sweep.texts(name)[0], sweep.texts(score)[0]) == ("maml", "91.10 ± 0.59")
    assert sweep.box(score)["y"] == sweep.box(name)["y"]
    assert sweep.box(score)["right"] <= 390
    assert sweep.box("#failures pre")["width"] > 300
    sweep.click("nav a", "Curves")
    assert sweep.box("nav")["y"] == 0
    sweep.chart("0", "paired-chart")
    assert sweep.box("#paired-chart .xtitle")["bottom"] <= sweep.box("#paired-chart .legendtext")["top"]

    figure = sweep.scroll_to(".enlarge")
    for enlarge in (figure.click, lambda: figure.send_keys(Keys.ENTER)):
        enlarge()
        assert sweep.box("#figure-dialog img")["width"] > 2 * figure.rect["width"]
        sweep.click("#figure-dialog button", "Close")


@pytest.mark.skipif(browsers.NAME != "chromium", reason="Only Chromium can turn into a touch screen while it runs.")
def test_a_swipe_over_a_chart_scrolls_the_page(sweep, address):
    sweep.driver.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})
    try:
        sweep.open(address)
        area, steps, before = sweep.plot_area(), sweep.x_range(), sweep.get("scrollY")
        heights = [area["y"] + share * area["height"] for share in (0.9, 0.7, 0.4, 0.1)]
        sweep.point(*((area["x"] + 100, y) for y in heights), press=True, kind="touch")
        until(lambda: sweep.get("scrollY") > before + 50)
        assert sweep.x_range() == steps
    finally:
        sweep.driver.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})


def test_a_search_is_explained_and_can_be_brushed(page, tmp_path):
    best_first = write_search(tmp_path, 60)
    page.open(report_of(tmp_path))
    assert page.text(".verdict b").startswith("meta_lr matters most")
    assert "56 finished, 3 pruned, 1 diverged" in page.text(".verdict")
    assert [len(page.texts(f"#parallel .{kind}")) for kind in ("winner", "pruned", "diverged")] == [1, 3, 1]
    assert page.chart("chart.layout.xaxis.type", "swept-meta_lr") == "log"
    page.scroll_to("#swept-meta_lr")
    failure, scored = (
        page.box("#swept-meta_lr .subplot.xy2 .point"),
        page.box("#swept-meta_lr .nsewdrag[data-subplot=xy]"),
    )
    assert failure["top"] > scored["bottom"]

    def brush(key, *labels):
        page.scroll_to("#parallel")
        boxes = [page.box(f"#parallel [data-key='{key}'] text:not(.title)", label) for label in labels]
        page.point(*((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) for box in boxes), press=True)
        return page.text("#brushed span")

    # The pointer is exact only to a pixel, so the brush's true ends are read from the link.
    said = brush("meta_lr", "0.0002", "0.002")
    low, high = map(float, parse_qs(page.url)["brush.meta_lr"][0].split(",")[1:])
    assert (low, high) == pytest.approx((0.0002, 0.002), rel=0.06)
    inside = [each for each in best_first if low < each["meta_lr"] < high]
    assert said.startswith(f"{len(inside)} of 60 settings")
    assert f"meta_lr={inside[0]['meta_lr']:.4g}" in page.text("#brushed")
    assert sum(
        each == 1 for line in page.lines("swept-learner.width")[:1] for each in line["marker"]["opacity"]
    ) == len(inside)
    page.open(page.url)
    page.click("#tick-brushed")
    assert page.get("all('#legend :checked').length") == len(inside)
    assert brush("validation", "failed", "failed") == said  # A click leaves the other brushes.
    page.click("#clear-brushes")
    assert not page.texts("#parallel .faint")

    assert page.text("#runs .more").startswith(("50 of 60", "51 of 60"))  # The winner is listed wherever it stands.
    page.click("#runs th", "Validation")
    assert f"meta_lr={best_first[0]['meta_lr']:.4g}" in page.texts("#runs tbody tr")[0]
    page.click("#runs .more button")
    assert len(page.texts("#runs tbody tr")) == 60
    page.filter(f"meta_lr={best_first[1]['meta_lr']}")
    assert page.text("#leaderboard [data-against]").endswith("which is filtered out")

    page.filter("")
    page.click("aside button", "all")
    rest, winner = page.lines()
    assert (rest["meta"], len(set(rest["text"])), winner["x"]) == ("maml: 59 more", 59, [200, 400])


def test_many_lines_can_be_told_apart_and_a_wide_leaderboard_fits_a_laptop(page, tmp_path):
    write_wide_rows(tmp_path)
    for algorithm in ("maml", "fomaml", "anil", "reptile"):
        for rate in (0.1, 0.100001, 0.1000011, 0.4, 1.0):
            write_run(tmp_path / f"{algorithm}{rate}", algorithm, 0.9 - rate / 10, config={"algorithm.inner_lr": rate})
    run = write_run(tmp_path / "lstm", "lstm", 0.5, steps=0)
    add_row(run, "val", 300, metrics={"gate": 0.25})
    page.open(report_of(tmp_path))
    assert page.texts("#legend div:has([aria-label=lstm]) b") == ["lstm"]
    assert [(line["meta"], line["y"]) for line in page.lines("metric-val/gate")] == [("lstm", [0.25])]
    assert len(set(page.chart("chart.layout.xaxis.ticktext", "swept-algorithm.inner_lr"))) == 5

    # The LSTM was validated at another step and time than the rest, so no label may list it with them.
    for axis, place in [("by step", "(meta-step: 300)"), ("by time", "(seconds of training: 30)")]:
        page.click(".switch span", axis)
        page.plot_area()
        point = page.box("#val-chart .scatterlayer .trace:last-child .point")
        page.point(*((point["x"] - 25, point["y"] - up) for up in (20, 21)))
        assert until(lambda: page.text("#val-chart .hovertext")) == f"50 {place}lstm"

    page.click("aside button", "all")
    assert len({(line["line"]["color"], line["line"]["dash"]) for line in page.lines()}) == len(set(page.names())) == 21
    chart = page.box("#val-chart")
    assert page.box("#val-chart .traces:last-child .legendtext")["bottom"] <= chart["bottom"]
    assert page.plot_area()["height"] > 150
    page.run("one('#val-chart .modebar-btn').click()")
    assert page.download("val-chart.png").startswith(b"\x89PNG")
    page.click("aside button", "none")
    assert page.box("#val-chart")["height"] < chart["height"] - 150

    assert "-10.0000 ± 0.0000 better (one seed)" in page.text("#leaderboard tbody", "schools.csv")
    page.find("#leaderboard tbody", "sinusoid").find_element("tag name", "summary").click()
    assert page.get("one('#leaderboard-table').scrollWidth - one('#leaderboard-table').clientWidth") == 0


def write_wide_rows(tmp_path):
    config = {"choices.dataset": "sinusoid", "n_way": None, "k_shot": 5, "algorithm.test_inner_steps": 5}
    for number, (algorithm, seed) in enumerate(product(["maml", "learned_optimizer"], (0, 1))):
        for scales in ([0.1, 0.01], [0.2, 0.02]):
            own = config | {"algorithm.inner_lr_scales": scales, "learner.last_layer": algorithm}
            test = [0.4 + number, 0.5 + 2 * number]
            write_run(tmp_path / f"{number}{scales}", algorithm, test=test, seed=seed, metric="mse", config=own)
    ridge = {"name": "ridge with a shrunken residual", "mean": 110.0, "ci95": 9.0, "per_task": [100.0, 120.0]}
    table = config | {"choices.dataset": "table", "dataset.path": "/data/schools.csv"}
    write_run(tmp_path / "own", test=[90.0, 110.0], metric="mse", config=table, baseline=ridge)


def test_odd_runs_and_odd_text(page, tmp_path):
    confusions = {MARKUP: {MARKUP: 1, "b": 3}} | {f"class {n}": {f"class {n}": 9, "b": 1} for n in range(300)}
    confused = evaluation([0.5, 0.7]) | {"confusions": confusions}
    odd = {"command": f'"{MARKUP}', "findings": [{"kind": "left_out", "message": f'"{MARKUP}'}]}
    for name in (MARKUP, "plain"):
        config = {"learner._target_": name}
        run = write_run(tmp_path / f"<i>{len(name)}", MARKUP, test=confused, config=config, **odd)
        add_figure(run, "<i>gates")
    write_run(tmp_path / "level", "protonet", test=evaluation([0.4, 0.5], "other", inner_steps=0))
    write_run(tmp_path / "damaged", "protonet", seed=1).folder.results_file.write_text("{")
    write_run(tmp_path / "tested", "anil", None, [0.1, 0.2], config={"stage": "test"})
    write_run(tmp_path / "alone", "anil", None, [0.1, 0.2], config={"stage": "test", "choices.dataset": "untrained"})
    origin = {"dataset": "glyphs", "n_way": 5, "k_shot": 7, "options": {}}
    write_run(tmp_path / "transfer", "anil", None, [0.3, 0.4], config={"stage": "test"}, trained_on=origin)
    write_run(tmp_path / "early", "lstm", None, status="failed", error=MARKUP, metric="", steps_done=0)
    for dataset, metric, test in [("point", "return", [-40.0, -3.0]), ("sinusoid", "mse", [1e30, None])]:
        config = {"choices.dataset": dataset, "n_way": None}
        write_run(tmp_path / dataset, val=test[0], test=test, metric=metric, config=config)
    nonsense = "problem=gone&baseline=gone&x=?&zoom.val-chart=a,b&sort.runs=99&brush.validation=a&rows.runs=x&figure=1"
    page.open(f"{report_of(tmp_path)}#{nonsense}")

    for place in ("#leaderboard", "#legend", "#failures", "[name=baseline]", "#classes", "#key-effects"):
        assert MARKUP in page.find(place).get_property("textContent")
    assert f"{MARKUP} taken for b 75% 3 of 4" in page.text("#classes")
    labels = page.chart("chart.querySelector('.xaxislayer-above').textContent", "swept-learner._target_")
    assert MARKUP.replace(" ", "") in labels.replace(" ", "")
    assert page.get("all('img').map((image) => image.naturalWidth)") == [30]
    assert page.texts("#transfer td div b")[0] == "35.00"
    assert "different episodes: not paired" in page.text("#paired-rows")
    assert "damaged run" in page.text("#leaderboard tr[data-key]", "protonet")
    assert f"left out ({MARKUP}" in page.texts("#leaderboard .group")[0]
    assert {line["meta"]: line["y"] for line in page.lines("adaptation-chart")}["protonet (damaged run)"] == [45] * 4

    assert len(page.texts("#classes tbody tr")) == 10
    page.click("#classes summary", "All 301 classes")
    assert len(page.texts("#classes tbody tr", "class")) > 300 and page.box("#classes")["height"] < 850

    for text, n_rows in {
        "k_shot=7": 0,
        "dataset=glyphs": 0,
        "trained_on.k_shot=7": 1,
        "trained_on.dataset=glyphs": 1,
        "trained_on.dataset=point": 1,
    }.items():
        page.filter(text)
        assert len(page.methods()) == n_rows, text
    page.filter("")

    page.click("#problems span", "untrained")
    assert page.chart("chart.querySelector('.annotation').textContent") == "Nothing to show"
    page.click("[name=log]")
    page.click("#leaderboard a", "point 1-shot")
    assert page.lines("adaptation-chart")[0]["y"][-1] == -21.5
    assert page.chart("chart.layout.yaxis.type") == "linear"
    page.click("#problems span", "sinusoid 1-shot")
    assert page.chart("chart.layout.yaxis.type") == "log"
    assert "1 task diverged" in page.text("#leaderboard")

"""The live page, and what the server sends it."""

import json
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest
from filelock import FileLock
from report.made_up_runs import add_row, write_run
from report.pages import until

from meta_exp.report.live import LiveServer
from meta_exp.report.model import read_model
from meta_exp.report.page import build_report


@contextmanager
def serving(folder, port=0):
    folder.mkdir(exist_ok=True)
    with LiveServer([folder], port) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def looks(server):
    settings = [part for name, part in server.latest()[1].parts.items() if name.startswith("setting")]
    return {each["id"]: (each["colour"], each["marker"], *each["dash"]) for each in settings}


def colours(by_id):
    return {(each, colour) for each, (colour, *_) in by_id.items()}


def test_a_line_keeps_its_look_when_runs_arrive_and_its_colour_after_a_restart(tmp_path):
    now = {}
    with serving(tmp_path) as server:
        for number, (algorithm, rate) in enumerate([("maml", 3), ("maml", 2), ("mine", 2), ("maml", 1), ("anil", 1)]):
            write_run(tmp_path / f"{number + 8}", algorithm, 0.9 - number / 10, steps=0, config={"meta_lr": rate})
            earlier, now = now, looks(server)
            assert earlier.items() < now.items()
    assert (len(set(now.values())), len({colour for colour, *_ in now.values()})) == (5, 3)
    with serving(tmp_path) as restarted, serving(tmp_path / "10") as alone:
        assert colours(looks(restarted)) == colours(now) > colours(looks(alone))


def test_an_update_renders_and_sends_only_what_changed(tmp_path):
    runs = [write_run(tmp_path / str(n), val=0.9 - n / 10, steps=20, config={"meta_lr": n + 1}) for n in range(4)]
    with serving(tmp_path) as server:
        before = server.latest()[1]
        add_row(runs[2], "train", 30)
        after = server.latest()[1]
        (changed,) = [part for name, part in json.loads(after.changes(before)).items() if name.startswith("setting")]
        assert (changed["name"], changed["curves"]["training loss"][0]["x"]) == ("maml meta_lr=3", [10, 20, 30])
        assert sum(after.made[each] is before.made[each] for each in after.made) == 2  # The leader is always rendered.
        runs[3].folder.path.rename(tmp_path / ".gone")
        write_run(tmp_path / "best", val=0.95, test=[0.5, 0.6], config={"meta_lr": 9})
        last = server.latest()[1]
        changes = json.loads(after.changes(None)) | json.loads(last.changes(after))
        patched = {name: part for name, part in changes.items() if part is not None}
    # Without the earlier parts, though with the same dashes.
    afresh = json.loads(build_report(read_model([tmp_path]), replace(last, made={})).changes(None))
    assert patched | {"content": ""} == afresh | {"content": ""}  # That has the time of day.


@pytest.mark.slow
def test_the_page_follows_a_sweep_and_keeps_the_view(page, tmp_path):
    def settings():
        return [name.split()[1] for name in page.names()]

    with ExitStack() as training, serving(runs := tmp_path / "runs") as server:
        page.open(server.url)
        assert page.texts("#no-runs")
        training.enter_context(FileLock(runs / "a/.lock"))
        run = write_run(runs / "a", val=0.4, steps=2000, steps_done=600, status="interrupted")
        write_run(runs / "b", val=0.5, test=[0.5, 0.7], config={"meta_lr": 0.1})
        write_run(runs / "c", "lstm", test=[0.5, 0.7])
        until(lambda: page.texts("#totals", "3 runs"))
        assert "1 running" in page.text("#totals")
        page.tick("lstm")
        page.click(".switch span", "by time")
        page.click("#leaderboard summary")
        zoomed = page.zoom()
        heading, path = page.find("#runs th", "Steps"), page.find("#runs .path", str(runs / "a"))
        page.run(
            "arguments[0].focus({preventScroll: true}); getSelection().selectAllChildren(arguments[1])", heading, path
        )
        top, shown = page.box("#curves")["y"], settings()

        # The run gets past the time at which the axis turns from seconds to minutes, and a new problem sorts first.
        write_run(runs / "d", config={"choices.dataset": "glyphs"})
        add_row(run, "val", 1900, 0.75)
        add_row(run, "train", 1900)
        until(lambda: "1,900 of 2,000" in page.text("#runs"))
        assert (settings(), page.lines()[0]["y"][-1]) == (shown, 75) and len(shown) == 2
        assert [60 * end for end in page.x_range()] == pytest.approx(zoomed)
        assert page.box("#curves")["y"] == pytest.approx(top, abs=2)
        assert len(page.texts("details[open]")) == 1

        # The run ends and loses, and a later one takes the lead, which changes the order of the rows.
        training.close()
        write_run(runs / "a", val=0.4, steps=2000)
        write_run(runs / "e", val=0.6, test=[0.9, 0.95], config={"meta_lr": 0.2})
        until(lambda: page.texts("#totals", "5 runs"))
        assert settings() == [*shown, "meta_lr=0.2"]
        assert page.get("[document.activeElement.textContent, String(getSelection())]") == ["Steps", str(runs / "a")]
        assert page.text("#live") == "live"
        page.click("[data-export=csv]")
        assert str(runs / "e") in until(lambda: page.get("one('textarea').value"))

        server.shutdown()  # Its socket stays open, as when the process is suspended.
        until(lambda: page.text("#live") == "not connected")
        assert len(page.names()) == 3

    write_run(tmp_path / "other/a", "anil")
    with serving(tmp_path / "other", server.server_port) as other:
        other.token = server.token
        until(lambda: page.text("h1") == "other")
        assert (page.driver.title, page.methods(), page.text("#live")) == ("other · meta-report", ["anil"], "live")
        page.open("about:blank")

"""meta-report --serve."""

import shutil
import threading
from http.client import HTTPConnection

import pytest
from filelock import FileLock
from report.made_up_runs import add_row, write_run
from report.pages import lines, names, x_range, zoom

from meta_exp.report.cli import main
from meta_exp.report.live import LiveServer


@pytest.fixture
def server(tmp_path):
    (tmp_path / "runs").mkdir()
    with LiveServer([tmp_path / "runs"], 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def get(server, path, token=None, **headers):
    connection = HTTPConnection(*server.server_address)
    connection.request("GET", f"{path}?token={server.token if token is None else token}", headers=headers)
    answer = connection.getresponse()
    return answer.status, answer.getheader("ETag"), answer.read().decode()


def test_it_serves_only_the_report_and_only_to_this_machine(server, tmp_path):
    write_run(tmp_path / "runs/a")
    files = sorted(tmp_path.rglob("*"))
    assert server.socket.getsockname()[0] == "127.0.0.1"
    assert get(server, "/")[0] == get(server, "/", Host="localhost:9000")[0] == 200
    assert get(server, "/", Host="elsewhere.example")[0] == 403
    for path in ("/a/config.yaml", "/runs/a/config.yaml", "/../runs/a/results.json", "/a/"):
        assert get(server, path)[0] == 404
    assert sorted(tmp_path.rglob("*")) == files


def test_nothing_is_served_without_the_token_of_this_server(server, tmp_path):
    write_run(tmp_path / "runs/a")
    with LiveServer([tmp_path], 0) as other:
        wrong = ["", other.token, server.token[:-1], "%C3%A9"]
    answers = [get(server, path, token) for path in ("/", "/content", "/else") for token in wrong]
    assert {(status, server.token in text, "maml" in text) for status, _, text in answers} == {(403, False, False)}
    assert server.token not in get(server, "/", Host="elsewhere.example")[2]


def test_the_content_is_sent_again_only_when_a_run_has_changed(server, tmp_path):
    run = write_run(tmp_path / "runs/a")
    unchanged = {"If-None-Match": get(server, "/content")[1]}
    assert get(server, "/content", **unchanged)[0] == 304
    add_row(run, "val", 600)
    assert get(server, "/content", **unchanged)[0] == 200
    shutil.rmtree(tmp_path / "runs")
    status, _, text = get(server, "/content")
    assert (status, "doesn't exist" in text) == (503, True)


def test_a_line_keeps_its_look_when_runs_arrive(server, tmp_path):
    looks = {}
    for number, (algorithm, rate) in enumerate([("maml", 3), ("maml", 2), ("anil", 2), ("maml", 1), ("anil", 1)]):
        write_run(tmp_path / f"runs/{number}", algorithm, 0.5 + number / 10, steps=0, config={"meta_lr": rate})
        (problem,) = server.latest()[1].data["problems"]
        earlier, looks = looks, {line["id"]: (line["colour"], *line["dash"]) for line in problem["series"]}
        assert earlier.items() < looks.items()
    assert len(set(looks.values())) == 5


def test_a_port_that_is_taken_is_refused(server, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path), "--serve", "--port", str(server.server_port)])
    assert "Name another" in capsys.readouterr().err


@pytest.mark.slow
def test_the_page_follows_a_run_and_keeps_the_view(server, open_page, tmp_path):
    page = open_page(server.url, expected_error="net::ERR_")
    assert page.is_visible("#no-runs")

    with FileLock(tmp_path / "runs/a/.lock"):
        run = write_run(tmp_path / "runs/a", steps=2000, steps_done=600, status="interrupted")
        write_run(tmp_path / "runs/b", "lstm", test=[0.5, 0.7])
        page.wait_for_selector("#totals:has-text('2 runs'):has-text('1 running')")
        page.get_by_label("lstm", exact=True).uncheck()
        page.click("text=by time")
        page.click("#leaderboard summary")
        zoomed = zoom(page)
        top = page.locator("#curves").bounding_box()["y"]

        # The run gets past the time at which the axis turns from seconds to minutes, and a new problem sorts first.
        write_run(tmp_path / "runs/c", config={"choices.dataset": "glyphs"})
        add_row(run, "val", 1900, 0.75)
        add_row(run, "train", 1900)
        page.wait_for_selector("#runs >> text=1,900 of 2,000")
        assert (names(page), lines(page)[0]["y"][-1]) == (["maml"], 75)
        assert [60 * end for end in x_range(page)] == pytest.approx(zoomed)
        assert page.locator("#curves").bounding_box()["y"] == pytest.approx(top, abs=2)
        assert page.locator("details[open]").count() == 1

    page.wait_for_selector("#totals >> text=1 interrupted")
    assert page.inner_text("#live") == "live"
    server.shutdown()
    server.server_close()
    page.wait_for_selector("#live >> text=not connected")
    assert names(page) == ["maml"]

"""meta-report --serve."""

import shutil
import threading
from http.client import HTTPConnection

import pytest
from report.made_up_runs import add_row, write_run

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


def test_a_display_name_is_listed_as_left_out_until_a_run_matches_it(tmp_path):
    write_run(tmp_path / "a", steps=0)
    with LiveServer([tmp_path], 0, {"maml": "MAML", "anil": "ANIL"}) as server:
        assert [each.reason for each in server.latest()[1].omissions] == [
            "Nothing is shown as 'anil' so far, so it isn't renamed."
        ]
        write_run(tmp_path / "b", "anil", steps=0)
        assert server.latest()[1].omissions == []


def test_a_port_that_is_taken_is_refused(server, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path), "--serve", "--port", str(server.server_port)])
    assert "Name another" in capsys.readouterr().err

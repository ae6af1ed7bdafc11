"""Names from a user's file reach the terminal as text."""

import logging
import sys
from pathlib import Path

import numpy as np
import pytest
from toys import TINY

from meta_exp import predict
from meta_exp.base import logs

CLEAR, SHOWN = "\x1b[2J", r"\x1b[2J"


def test_messages_bars_and_tracebacks_show_codes_and_markup_as_text(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setenv("COLUMNS", "200")
    name = f"[/red]{CLEAR}"
    logs.start_command()
    with logs.log_to_file(tmp_path / "run.log"):
        logging.getLogger("meta_exp.anywhere").info("%s", name)
    assert list(logs.track([1], name)) == [1]
    sys.excepthook(KeyError, ValueError(name), None)
    out, err = capsys.readouterr()
    texts = [out, err, (tmp_path / "run.log").read_text(encoding="utf-8")]
    assert [(text.count(f"[/red]{SHOWN}"), CLEAR in text) for text in texts] == [(1, False), (2, False), (1, False)]


@pytest.mark.slow
def test_a_tables_names_stay_text_in_training_prediction_and_their_errors(meta_train, monkeypatch, capsys):
    random = np.random.default_rng(0)
    rows = [f"{CLEAR}{n % 15},{random.random()},{random.random()}\n" for n in range(90)]
    Path("parts.csv").write_text(f"part,{CLEAR}mass,size\n" + "".join(rows))
    Path("query.csv").write_text("size\n0.5\n")
    words = [*TINY, "dataset=table", "dataset.path=parts.csv", "algorithm=protonet", "n_query=2", "engine=loop"]

    def assert_shown():
        printed = "".join(capsys.readouterr())
        assert (SHOWN in printed, "\x1b" in printed) == (True, False), printed

    assert meta_train(*words, "dataset.target=absent", "logger=none") == 2
    assert_shown()
    assert meta_train(*words, "dataset.target=part", "logger=none", "hydra.run.dir=run") == 0
    assert_shown()
    monkeypatch.setattr(sys, "argv", ["meta-predict", "checkpoint=run", "support=parts.csv", "query=query.csv"])
    with pytest.raises(SystemExit, match="2"):
        predict.main()
    assert_shown()

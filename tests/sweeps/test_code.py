"""What identifies the code that ran."""

import subprocess
import sys
from pathlib import Path

import pytest
from toys import SINUSOID, read_results

from meta_exp.runs.code import changed_modules, identify_code

CONFIG = {"algorithm": {"_target_": "mine.method.Method"}, "learner": {"_target_": "meta_exp.learners.MLP"}}
OTHERS = {"dataset": {}, "optimizer": "adam", "callbacks": {}}
NETWORK = "from torch import nn\ndef build():\n    return nn.Sequential(nn.Linear(1, 4), nn.{}(), nn.Linear(4, 1))\n"


def test_an_edit_shows_in_any_module_that_the_method_imports_but_a_comment_does_not(tmp_path, monkeypatch):
    sources = {
        "mine/__init__.py": "",
        "mine/method.py": "import numpy, torch\nfrom .rates import RATE",
        "mine/rates.py": "from my_constants import RATE",
        "my_constants.py": "RATE = 1",
        "unrelated.py": "",
    }
    (tmp_path / "mine").mkdir()
    for name, source in sources.items():
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mine", raising=False)  # Other tests import a module of that name.
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=0"]
    for words in (["init"], ["commit", "--allow-empty", "-m", "first"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    first = identify_code(CONFIG | OTHERS)
    assert first["own"].keys() == {"mine", "mine.method", "mine.rates", "my_constants"}
    assert first["own_commit"] in (tmp_path / ".git/logs/HEAD").read_text().split()

    (tmp_path / "my_constants.py").write_text("RATE  =  1  # as before")
    assert changed_modules([first, identify_code(CONFIG | OTHERS), None]) == []
    (tmp_path / "my_constants.py").write_text("RATE = 2")
    assert changed_modules([first, identify_code(CONFIG | OTHERS)]) == ["my_constants"]


@pytest.mark.slow
def test_a_resume_and_a_sweep_warn_of_an_edit(meta_train, capfd):
    Path("edited_net.py").write_text(NETWORK.format("ReLU"))
    common = [*SINUSOID, "logger=none", "learner=custom", "learner._target_=edited_net.build", "stage=train"]
    assert meta_train("-m", *common, "hydra.sweep.dir=sweep") == 0
    (first,) = Path("sweep").glob("maml-*")
    assert "has changed" not in capfd.readouterr().err

    Path("edited_net.py").write_text(NETWORK.format("Tanh"))
    assert meta_train("-m", *common, "seed=0,1", "hydra.sweep.dir=sweep") == 0
    output = capfd.readouterr()
    assert "The code of edited_net has changed since earlier trials" in output.err
    assert "mixes versions" in output.out
    assert "mixes versions of the code in edited_net" in Path("sweep/report.html").read_text(encoding="utf-8")

    assert meta_train(f"resume={first}", "steps=5") == 0
    assert "edited_net has changed since these weights were trained" in capfd.readouterr().err
    assert changed_modules([read_results(first)["code"]]) == ["edited_net"]

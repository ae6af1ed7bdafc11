"""`repeat=RUN` and `resume=auto`, as far as the config that they run."""

from pathlib import Path

import pytest
from toys import GLYPHS, SINUSOID

from meta_exp.config.nested import differing_keys
from meta_exp.jobs import run as jobs
from meta_exp.runs.results import Results

RUN = [*SINUSOID, "logger=none", "+learner.dropout_key=${seed}"]


@pytest.fixture
def launches(monkeypatch):
    """The config of each run, and whether it was new."""

    def run(config, folder, command, fresh):
        found.append((config, fresh))
        folder.write_config(config)
        folder.write_results(Results(status="finished"))
        return folder.read_results()

    found = []
    monkeypatch.setattr(jobs, "run", run)
    return found


def test_a_repeat_has_the_stored_values_and_its_own_seed_and_name(meta_train, launches):
    assert meta_train(*RUN, "hydra.run.dir=run") == 0
    stored = Path("run/config.yaml")
    stored.write_text(stored.read_text().replace("patience: null", "patience: 7"))  # as if the default had changed
    assert meta_train("repeat=run", "seed=3", "name=My try/2", "tags=[a]") == 0
    (first, _), (second, is_new) = launches
    changed = {"seed", "learner.dropout_key", "patience", "name", "tags", "repeat"}
    assert (set(differing_keys(first, second)), is_new) == (changed, True)
    assert (second["learner"]["dropout_key"], second["patience"], second["name"]) == (3, 7, "My try/2")
    assert len(list(Path("outputs").glob("*/*-My-try-2/config.yaml"))) == 1
    assert meta_train("repeat=run", "pretrain=cifar_fs_best") == 2  # It would train the stored config twice.


def test_a_repeat_on_other_images_keeps_its_learner_and_recipe(meta_train, launches, capsys):
    assert meta_train(*GLYPHS, "logger=none", "hydra.run.dir=run") == 0
    assert meta_train("repeat=run", "dataset=cifar_fs") == 0
    (first, _), (second, _) = launches
    assert second["choices"] == first["choices"] | {"dataset": "cifar_fs"}
    assert (second["learner"], second["optimizer"]) == (first["learner"], first["optimizer"])
    assert second["dataset"]["augment"]["window"] == 1
    assert meta_train("repeat=run", "dataset=sinusoid") == 2
    assert "has a learner of its own" in capsys.readouterr().err


def test_resume_auto_starts_a_run_and_then_continues_only_that_run(meta_train, launches, capsys):
    command = [*RUN, "resume=auto", "hydra.run.dir=run"]
    assert [meta_train(*command, *more) for more in ([], ["steps=9"], ["meta_lr=0.5"])] == [0, 0, 2]
    assert [(config["steps"], is_new) for config, is_new in launches] == [(4, True), (9, False)]
    assert "meta_lr: the stored run has" in capsys.readouterr().err
    assert meta_train(*command[:-1]) == 2
    assert "Add hydra.run.dir" in capsys.readouterr().err

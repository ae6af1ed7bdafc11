"""A runner that trains nothing, so that a whole sweep takes a fraction of a second."""

from contextlib import chdir
from pathlib import Path

import pytest
from toys import SINUSOID

import meta_exp
from meta_exp.base.errors import UsageError
from meta_exp.evaluation.selection import group_into_cells
from meta_exp.jobs import run as jobs
from meta_exp.report.collect import collect_runs
from meta_exp.runs.results import Results, Scores
from meta_exp.sweeps import checks, sweep


class MadeUpSweeps:
    """Runs commands in the folder `sweep`. Each validation's error is `error(config, step)`, or None to diverge."""

    write_sweep_files = staticmethod(sweep.write_sweep_files)

    def __init__(self, meta_train):
        self.meta_train, self.error = meta_train, lambda config, step: config["meta_lr"]
        self.trained, self.tested = [], []  # the configs of the last command's runs

    def __call__(self, words):
        return self.command("-m", *SINUSOID, "logger=none", "hydra.sweep.dir=sweep", *words.split())

    def resume(self, words=""):
        return self.command("resume=sweep", *words.split())

    def command(self, *words):
        self.trained, self.tested = [], []
        return self.meta_train(*words)

    def cells(self):
        return group_into_cells(collect_runs([Path("sweep")])[0])

    def seeds(self):
        """The number of runs of each setting of each cell."""
        return [[len(setting.runs) for setting in cell.settings] for cell in self.cells()]

    def run(self, config, folder, command, manner):
        results = folder.find_results() or Results.at_start(config, command)
        results.metric, results.higher_is_better, results.status = "mse", False, "interrupted"
        folder.write_config(config)
        folder.write_results(results)
        end = 0 if config["stage"] == "test" else manner.pause_at or config["steps"]
        self.trained += [config] * (results.steps_done < end)
        while results.steps_done < end:
            step = results.steps_done + config["val_every"]
            if (error := self.error(config, step)) is None:
                return folder.write_results(results.changed(status="failed", diverged=True, error="Diverged"))
            results.steps_done, results.val = step, Scores(mean=error)
            folder.append_metrics({"split": "val", "step": step, "score": error})
        if config["stage"] != "train":
            self.tested.append(config)
            results.test = Scores(mean=1.0)
        if manner.is_thorough and config["figures"] != "none":
            folder.figures.mkdir(exist_ok=True)
        folder.last_checkpoint.parent.mkdir(exist_ok=True)
        folder.last_checkpoint.touch()
        return folder.write_results(results.changed(status="paused" if manner.pause_at else "finished"))


class InThisProcess:
    """A place with room for `slots` trials. The one that started first runs when the sweep waits."""

    def __init__(self, slots=1):
        self.slots, self.queue = slots, []

    def has_room(self, trial):
        return len(self.queue) < self.slots

    def start(self, work):
        assert work.trial.folder not in [each.trial.folder for each in self.queue]
        self.queue.append(work)

    def wait(self, seconds):
        try:
            (work := self.queue.pop(0))()
        except UsageError as error:
            return [(work.trial, str(error))]
        return [(work.trial, None)]

    def close(self):
        self.queue.clear()


@pytest.fixture
def made_up(meta_train, monkeypatch):
    sweeps = MadeUpSweeps(meta_train)
    monkeypatch.setattr(jobs, "run", sweeps.run)
    monkeypatch.setattr(sweep, "ThisMachine", lambda n_trials, parallel: InThisProcess(parallel or 1))
    for module in (checks, sweep):
        monkeypatch.setattr(module, "in_child", lambda work: None)
    monkeypatch.setattr(sweep, "write_sweep_files", lambda folder, cells: folder / "report.html")
    return sweeps


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """Real runs to copy: pre/0, pre/1 and pre/2 are seeds of one setting, and other/0 and other/1 of another."""
    with chdir(root := tmp_path_factory.mktemp("pretrained")):
        for name, rate, seeds in (("pre", 0.01, 3), ("other", 0.02, 2)):
            for seed in range(seeds):
                words = [f"meta_lr={rate}", f"seed={seed}", f"hydra.run.dir={name}/{seed}", "stage=train", "steps=1"]
                meta_exp.run([*SINUSOID, "engine=loop", "logger=none", "algorithm.test_inner_steps=1", *words])
    return root

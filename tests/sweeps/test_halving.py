"""Successive halving: its decisions on made-up curves, and one real sweep that is then extended."""

import re
from pathlib import Path

import pytest
import torch
from processes import forked
from toys import SINUSOID, read_results

from meta_exp.runs.folder import RunFolder
from meta_exp.runs.results import Results
from meta_exp.sweeps.halving import grid_courses
from meta_exp.sweeps.trials import Trial


class MadeUpTraining:
    """Writes the curve `score(config, step)` in place of training, and counts the meta-steps."""

    def __init__(self, root, configs, score, steps=80, val_every=10):
        shared = {"steps": steps, "val_every": val_every, "choices": {"algorithm": "maml"}, "prune": "halving"}
        shared |= {"figures": "none", "compare": [], "provenance": {}}
        self.trials = [
            Trial("", RunFolder(root / str(number)), shared | config) for number, config in enumerate(configs)
        ]
        self.score, self.steps = score, 0

    def launch(self, trials):
        for trial in trials:
            config, step = trial.config, (trial.folder.find_results() or Results()).steps_done
            status = "paused" if trial.pause_at else "finished"
            trial.folder.write_config(config)
            while step < (trial.pause_at or config["steps"]):
                if (score := self.score(config, step + config["val_every"])) is None:
                    status = "failed"
                    break
                step, self.steps = step + config["val_every"], self.steps + config["val_every"]
                trial.folder.append_metrics({"split": "val", "step": step, "score": score})
            results = {"status": status, "steps_done": step, "higher_is_better": False, "diverged": status == "failed"}
            trial.folder.write_results(Results(**results))

    def run(self):
        """Returns the configs that weren't pruned."""
        for course in grid_courses(self.trials):
            for trials in course:
                self.launch(trials)
        return [trial.config for trial in self.trials if trial.folder.read_results().status == "finished"]


@pytest.mark.parametrize("validations", [4, 6, 8, 10, 25])
def test_27_settings_take_at_most_two_fifths_of_the_steps_and_a_resume_takes_none(tmp_path, validations):
    settings = [{"meta_lr": 7 * number % 27} for number in range(27)]
    sweep = MadeUpTraining(tmp_path, settings, lambda config, step: config["meta_lr"] + 1 / step, 10 * validations)
    survivors, spent = sweep.run(), sweep.steps
    assert sorted(config["meta_lr"] for config in survivors) == [0, 1, 2, 3]
    assert spent <= 0.4 * 27 * 10 * validations
    assert [trial.folder.read_results().status for trial in sweep.trials].count("pruned") == 23
    assert (sweep.run(), sweep.steps) == (survivors, spent)


def test_seeds_stay_together_and_cells_stay_apart(tmp_path):
    errors = {"lucky": [0.0, 9.0], "steady": [2.0, 2.0], "diverging": [0.0, None], "fair": [3.0, 3.0]}
    configs = [{"k_shot": k, "optimizer": name, "seed": seed} for k in (1, 5) for name in errors for seed in (0, 1)]

    def score(config, step):
        error = errors[config["optimizer"]][config["seed"]]
        return None if error is None else error + 100 / config["k_shot"]

    survivors = MadeUpTraining(tmp_path, configs, score).run()
    assert survivors == [each for each in survivors if each["optimizer"] in ("steady", "fair")]
    assert len(survivors) == 8


def test_a_resume_decides_by_the_scores_at_the_rung_and_not_by_later_ones(tmp_path):
    def score(config, step):
        return config["meta_lr"] if step <= 40 else None  # Whichever goes on diverges.

    sweep = MadeUpTraining(tmp_path, [{"meta_lr": 1}, {"meta_lr": 2}], score)
    assert sweep.run() == sweep.run() == []
    assert [trial.folder.read_results().status for trial in sweep.trials] == ["failed", "pruned"]


@pytest.mark.slow
def test_added_seeds_are_judged_together_with_those_in_the_folder(made_up):
    errors = {0.1: [1.0, 2.0], 0.2: [9.0, 1.0]}
    made_up.error = lambda config, step: errors[config["meta_lr"]][config["seed"]]
    assert made_up("meta_lr=0.1,0.2 prune=halving") == made_up("meta_lr=0.1,0.2 prune=halving seed=1") == 0
    assert [(config["meta_lr"], config["seed"]) for config in made_up.tested] == [(0.1, 1)]
    assert made_up.resume("prune=none") == 0
    assert [(config["meta_lr"], config["seed"]) for config in made_up.trained] == [(0.2, 0), (0.2, 1)]


@pytest.mark.slow
def test_an_extension_trains_the_survivors_on_and_later_commands_find_them(made_up, capsys):
    assert made_up(grid := "meta_lr=0.1,0.2 prune=halving") == made_up.resume("steps=8") == 0
    assert [(config["meta_lr"], config["steps"]) for config in made_up.trained + made_up.tested] == [(0.1, 8)] * 2
    rerun = capsys.readouterr().out.rpartition("To rerun a winner:")[2]
    assert re.findall(r"\bsteps=\d+|prune=", rerun) == ["steps=8"]
    assert (made_up.resume(), made_up.trained) == (0, [])
    assert made_up(f"{grid} steps=8 prune=none") == 0
    assert ([(config["meta_lr"], config["steps"]) for config in made_up.trained], made_up.seeds()) == (
        [(0.2, 8)],
        [[1, 1]],
    )


def weights(run):
    return torch.load(Path(run, "checkpoints/last.ckpt"), weights_only=True)["state_dict"]


@pytest.mark.slow
def test_a_survivor_is_its_unpruned_run_and_so_is_its_extension(meta_train, tmp_path):
    common = [
        *SINUSOID,
        "logger=none",
        "engine=loop",
        "schedule=cosine",
        "learner._target_=toys.DropoutNet",
        "log_every=3",
    ]
    common.append("algorithm.test_inner_steps=1")
    grid = ["-m", *common, "meta_lr=1e-6,0.02", "prune=halving", "hydra.sweep.dir=sweep"]
    code, output = forked(*grid, cwd=tmp_path)
    assert code == 0, output
    assert f"meta-report {tmp_path / 'sweep'} --serve" in output
    survivor, pruned = sorted(Path("sweep").glob("maml-*"), key=lambda run: read_results(run)["status"])
    assert (read_results(pruned)["status"], read_results(pruned)["steps_done"]) == ("pruned", 2)
    rate = f"meta_lr={RunFolder(survivor).read_config()['meta_lr']}"
    assert meta_train(*common, rate, "hydra.run.dir=alone") == 0
    torch.testing.assert_close(weights(survivor), weights("alone"), rtol=0, atol=0)
    assert read_results(survivor)["test"] == read_results("alone")["test"]

    code, output = forked("resume=sweep", "steps=8", cwd=tmp_path)
    assert meta_train("resume=alone", "steps=8") == code == 0, output
    torch.testing.assert_close(weights(survivor), weights("alone"), rtol=0, atol=0)
    assert read_results(survivor)["test"] == read_results("alone")["test"]

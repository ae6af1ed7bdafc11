"""How many meta-steps a search needs to match a full grid, found by replaying the grid's stored curves.

A trial that pauses and goes on is its unpruned run to the last bit, so a replay decides as a real search would.
The search has the grid's own lists as its space. Name the trials of one cell:

python benchmarks/search.py SWEEP/maml-*
"""

import argparse
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import optuna
from omegaconf import OmegaConf

from meta_exp.evaluation.selection import Cell, Run, describe, group_into_cells, merit
from meta_exp.runs.folder import RunFolder
from meta_exp.sweeps.search import Study
from meta_exp.sweeps.trials import Trial


class StudyInMemory(Study):
    def _storage(self) -> optuna.storages.BaseStorage:
        return optuna.storages.InMemoryStorage()


def replay(cell: Cell, prune: str, seed: int, folder: Path) -> list[tuple[int, float]]:
    """The meta-steps spent by the time that each setting finished, with its merit. One trial runs at a time."""
    settings = {frozenset(describe(each.values).split()): each for each in cell.settings}
    keys = cell.settings[0].values
    space = [f"{key}={','.join(sorted({str(each.values[key]) for each in cell.settings}))}" for key in keys]
    stored: dict[RunFolder, tuple[Run, frozenset[str]]] = {}

    def maker(number: int):
        def make(point: list[str]) -> Trial:
            run = settings[frozenset(point)].runs[number]
            config = {key: run.config[key] for key in ("steps", "val_every", "figures", "stage")}
            config |= {"prune": prune, "choices": {}, "provenance": {}}
            stored[own := RunFolder(folder / run.folder.path.name)] = run, frozenset(point)
            return Trial("", own, config)

        return make

    makers = [maker(number) for number in range(len(cell.settings[0].runs))]
    sweeper = {"n_trials": len(settings), "sampler": {"_target_": "optuna.samplers.TPESampler", "seed": seed}}
    master = OmegaConf.create({"hydra": {"sweeper": sweeper}})
    study = StudyInMemory("replay", [space] * len(makers), [makers[0](list(next(iter(settings))))], makers, master)
    steps, finished = {}, []
    for course in study.courses():
        for trials in course:
            for trial in trials:
                run, point = stored[trial.folder]
                steps[trial.folder] = min(trial.pause_at or trial.config["steps"], run.results.steps_done)
                copy_until(run, trial, steps[trial.folder])
            if trials and not trials[0].pause_at:
                finished.append((sum(steps.values()), merit(settings[point].val_score, cell.higher_is_better)))
    return finished


def copy_until(run: Run, trial: Trial, step: int) -> None:
    is_paused = step < run.results.steps_done
    trial.folder.write_config(trial.config)
    trial.folder.write_metrics([row for row in run.folder.read_metrics() if row["step"] <= step])
    trial.folder.write_results(run.results.changed(status="paused", steps_done=step) if is_paused else run.results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trials", type=Path, nargs="+")
    parser.add_argument("--searches", type=int, default=20, help="each with another seed of the sampler")
    arguments = parser.parse_args()
    (cell,) = group_into_cells([Run.read(RunFolder(path)) for path in arguments.trials])
    whole = sum(run.config["steps"] for setting in cell.settings for run in setting.runs)
    best = merit(cell.winner.val_score, cell.higher_is_better)
    ci95 = fmean(run.results.val.ci95 for run in cell.winner.runs)
    scores = [merit(each.val_score, cell.higher_is_better) for each in cell.settings]
    print(f"{len(scores)} settings, {whole:,} meta-steps. The winner has {abs(best):.4f} ± {ci95:.4f}.")
    print(f"{sum(score >= best - ci95 for score in scores)} lie within that interval. Each figure is a median.\n")
    print("| search | to the winner | to its interval | best score after a quarter |\n|---|---|---|---|")
    for prune in ("halving", "none"):
        searches = []
        for seed in range(arguments.searches):
            with TemporaryDirectory() as folder:
                searches.append(replay(cell, prune, seed, Path(folder)))
        fields = []
        for goal in (best, best - ci95):
            shares = [min((n / whole for n, score in each if score >= goal), default=float("inf")) for each in searches]
            fields.append(f"{median(shares):.0%} (reached in {sum(share <= 1 for share in shares)} of {len(shares)})")
        early = median(max((score for n, score in each if n <= whole / 4), default=min(scores)) for each in searches)
        print(f"| `prune={prune}` | {' | '.join(fields)} | {abs(early):.4f} |")


if __name__ == "__main__":
    main()

"""`python -m meta_exp.workspace ENTITY PROJECT`: save a W&B workspace of accuracy curves, averaged over seeds."""

import argparse
import os
import sys
from typing import Any


def build_workspace(entity: str, project: str, metric: str) -> Any:
    import wandb_workspaces.reports.v2 as reports
    import wandb_workspaces.workspaces as workspaces

    def curve(title: str, *keys: str, x: str = "step") -> Any:
        return reports.LinePlot(title=title, x=x, y=list(keys), groupby_aggfunc="mean", groupby_rangefunc="minmax")

    sections = {
        "Meta-validation": [
            curve(f"Validation {metric}", f"val/{metric}"),
            curve("By training time", f"val/{metric}", x="seconds"),
            curve("Under both query norms", f"val/{metric}", f"val/{metric}_other_norm"),
            curve("Before and after one inner step", "val/inner_step_0", "val/inner_step_1"),
        ],
        "Meta-training": [curve(f"Training {metric}", f"train/{metric}"), curve("Meta-loss", "train/loss")],
        "Meta-test": [reports.BarPlot(title=f"Test {metric} of the winners", metrics=[f"test/{metric}"])],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=f"meta_exp: {metric}",
        sections=[workspaces.Section(name=name, panels=panels, is_open=True) for name, panels in sections.items()],
        runset_settings=workspaces.RunsetSettings(groupby=[workspaces.Metric("Group")]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m meta_exp.workspace", description=__doc__)
    parser.add_argument("entity")
    parser.add_argument("project")
    parser.add_argument("--metric", choices=["accuracy", "mse", "return"], default="accuracy")
    arguments = parser.parse_args()
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    if not wandb.login(prompt=False, verify=False):
        sys.exit("error: saving a workspace needs a W&B account. Run `wandb login`, or set WANDB_API_KEY.")
    try:
        print(build_workspace(arguments.entity, arguments.project, arguments.metric).save().url)
    except ModuleNotFoundError:
        sys.exit("error: this needs an extra. In a clone of meta_exp, run: pip install '.[workspace]'")
    except wandb.Error as error:
        sys.exit(f"error: W&B refused the workspace: {error}")


if __name__ == "__main__":
    main()

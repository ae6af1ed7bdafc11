"""What it costs to start every class from the mean of the learned head, on a run's meta-validation tasks.

python benchmarks/new_ways.py RUN
"""

import argparse
import copy
from pathlib import Path

import meta_exp
from meta_exp.config.build import build_source
from meta_exp.engines.eager import Engine
from meta_exp.evaluation.intervals import mean_and_interval
from meta_exp.runs.folder import RunFolder

TASKS = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    config, learned = RunFolder(run).read_config(), meta_exp.load(run).algorithm
    source, n_way = build_source(config), config["n_way"]
    averaged = copy.deepcopy(learned)
    averaged.set_ways(n_way + 1)  # any change of ways leaves only the mean
    for name, method, ways in (("learned", learned, n_way), ("mean", averaged, n_way), ("mean", averaged, 2 * n_way)):
        method.set_ways(ways)
        shape = meta_exp.Shape(ways, config["k_shot"], config["n_query"])
        scores = Engine(method).scores(meta_exp.evaluation_tasks(source, "val", shape, range(TASKS)), ("support",))
        score = mean_and_interval(100 * scores[:, 0, -1].numpy())
        print(f"{ways}-way, {name} head: {score.mean:.1f} ± {score.ci95:.1f}")


if __name__ == "__main__":
    main()

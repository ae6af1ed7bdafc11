"""Searches whose validation score is a known function of four keys."""

import numpy as np
from report.made_up_runs import write_run

KEYS = ["meta_lr", "algorithm.inner_lr", "learner.width", "algorithm.inner_steps"]


def true_score(config):
    """meta_lr is best at 0.003 and causes nine tenths of the variance. A larger inner_lr helps. The rest do nothing."""
    return 0.8 - 0.16 * np.log10(config["meta_lr"] / 0.003) ** 2 + 0.1 * config["algorithm.inner_lr"]


def draw_configs(n_trials, seed=0):
    draw = np.random.default_rng(seed)
    values = [
        (10 ** draw.uniform(-4, -1.5), draw.uniform(0, 1), int(draw.integers(16, 64)), int(draw.integers(1, 4)))
        for _ in range(n_trials)
    ]
    return [dict(zip(KEYS, each, strict=True)) for each in values]


def write_search(root, n_trials=30):
    """The worst trial diverges, and the next three are pruned. The test scores run against the validation scores."""
    configs = draw_configs(n_trials)
    worst_first = sorted(configs, key=true_score)
    for number, config in enumerate(configs):
        score, place = true_score(config), worst_first.index(config)
        ending = {"test": [0.9 - score, 1.1 - score]}
        if place == 0:
            ending = {"status": "failed", "diverged": True, "error": "Diverged", "steps_done": 200}
        elif place < 4:
            ending = {"status": "pruned", "steps_done": 200}
        write_run(root / f"maml-{number}", val=score, config=config, **ending)
    return worst_first[::-1]

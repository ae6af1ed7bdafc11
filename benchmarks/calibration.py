"""How well confidence matches accuracy, and how well familiarity tells unrelated examples from the support classes'.

python benchmarks/calibration.py RUN DATA [UNRELATED ...]
python benchmarks/calibration.py ENCODER DATA [UNRELATED ...]

DATA is anything that `support=` takes, and each UNRELATED anything that `query=` takes. With a run, only the classes
of its test split are used. The calibration error is over the queries of all tasks, in 10 bins of equal width.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from scipy.stats import mannwhitneyu

import meta_exp
from meta_exp.data.splits import shuffled
from meta_exp.inference.frozen import frozen_model
from meta_exp.inference.options import Options
from meta_exp.inference.task import Task
from meta_exp.runs.checkpoint import Checkpoint

SIZES = ((5, 1), (5, 2), (5, 5), (2, 3), (3, 10), (10, 3))  # ways and shots
CLASSES, EXAMPLES, QUERIES, UNRELATED = 20, 20, 10, 40  # the most of each that are read


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    bins = np.minimum((confidence * 10).astype(int), 9)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def inputs_of(model: meta_exp.Model, examples: list) -> torch.Tensor:
    if model.encoder:
        return model.encoder.cached(model.read(examples))
    return model.file_reader.inputs(examples if isinstance(examples[0], str) else torch.stack(examples))


def examples_by_class(model: meta_exp.Model, data: Path) -> dict[str, list]:
    examples, classes = model.file_reader.read(data, labelled=True), defaultdict(list)
    for x, label in zip(examples.x, examples.labels, strict=True):
        classes[label].append(x)
    return classes


def measure(model: meta_exp.Model, classes: list, unrelated: list, ways: int, shots: int, n_tasks: int) -> list[float]:
    """Accuracy, mean confidence, calibration error with and without the temperature, and the mean AUROCs."""
    random, outcomes, aurocs = np.random.default_rng(0), [], []
    for _ in range(n_tasks):
        *drawn, other = (classes[each] for each in random.permutation(len(classes))[: ways + 1])
        drawn = [x[random.permutation(len(x))] for x in drawn]
        support, query = [x[:shots] for x in drawn], [x[shots : shots + QUERIES] for x in drawn]
        y, truth = (np.repeat(np.arange(ways), [len(x) for x in part]) for part in (support, query))
        examples = meta_exp.Examples(torch.cat(support), torch.tensor(y))
        task = Task(model.algorithm, examples, model.calibration, bool(model.encoder))
        labels, confidence, familiarity = np.array(task.classify(torch.cat(query))).T
        plain = task.outputs(torch.cat(query)).softmax(dim=1).amax(dim=1).numpy()
        outcomes.append([labels == truth, confidence, plain])
        others = [np.array(task.classify(x))[:, 2] for x in (other, *unrelated)]
        aurocs.append([mannwhitneyu(familiarity, x).statistic / len(familiarity) / len(x) for x in others])
    is_right, confidence, plain = np.concatenate(outcomes, axis=1)
    errors = [calibration_error(each, is_right) for each in (confidence, plain)]
    return [is_right.mean(), confidence.mean(), *errors, *np.mean(aurocs, axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("unrelated", type=Path, nargs="*")
    parser.add_argument("--tasks", type=int, default=50)
    parser.add_argument("--split", choices=("val", "test"), default="test")
    options = parser.parse_args()
    if is_run := Path(options.model, "checkpoints").exists():
        model = meta_exp.load(options.model)
    else:
        model = frozen_model(Options(encoder=options.model, support=options.data), torch.device("cpu"))
    listed = examples_by_class(model, options.data)
    if is_run:
        names = Checkpoint.load(Path(options.model)).description.splits[options.split]
    else:
        names = shuffled(listed)[options.split == "test" :: 2]
    classes = [inputs_of(model, listed[name][:EXAMPLES]) for name in names[:CLASSES]]
    unrelated = [list(model.file_reader.read(path, labelled=False).x) for path in options.unrelated]
    unrelated = [inputs_of(model, examples[:UNRELATED]) for examples in unrelated]

    titles = ["task", "accuracy", "confidence", "error", "uncalibrated", "other class"]
    print("".join(f"{title:>14}" for title in titles + [path.name for path in options.unrelated]))
    for ways, shots in SIZES:
        if ways < len(classes) and shots < min(map(len, classes)):
            figures = measure(model, classes, unrelated, ways, shots, options.tasks)
            print(f"{ways}-way {shots}-shot".rjust(14) + "".join(f"{figure:14.3f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()

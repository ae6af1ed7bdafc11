"""Choosing the figures that suit a supervised run, and the tasks that they show."""

from matplotlib.figure import Figure

from meta_exp.algorithms import MAML
from meta_exp.core.algorithm import GradientBased
from meta_exp.core.episode import Episode, evaluation_tasks
from meta_exp.data import Sinusoid
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.figures.baselines import sinusoid_baselines
from meta_exp.figures.episode import episode_figure
from meta_exp.figures.meta_gradients import cosine_figure
from meta_exp.figures.rules import rule_figures
from meta_exp.figures.sinusoid import sinusoid_figures
from meta_exp.ranges import Split
from meta_exp.training.experiment import Experiment

GATE_TASKS, SINUSOID_TASKS, COSINE_BATCHES = 10, 500, 10


def method_figures(experiment: Experiment, can_batch: bool) -> dict[str, Figure]:
    settings, algorithm = experiment.settings, experiment.algorithm
    # A run that mustn't meta-test doesn't look at test tasks here either.
    split: Split = "val" if settings.stage == "train" else "test"
    available = {"val": settings.val_tasks, "test": settings.test_tasks}
    engine = VmapEngine(algorithm, settings.chunk_size or 50) if can_batch else Engine(algorithm)

    def tasks(split: Split, stop: int, start: int = 0) -> Episode:
        episodes = evaluation_tasks(experiment.source, split, experiment.eval_shape, range(start, stop))
        return episodes.map(lambda tensor: tensor.to(experiment.device))

    figures: dict[str, Figure] = {}
    if isinstance(experiment.source, Sinusoid):
        baselines = sinusoid_baselines(tasks("val", min(available["val"], SINUSOID_TASKS)), settings.steps, algorithm)
        methods = {str(settings.choices["algorithm"]): engine} | {n: VmapEngine(b) for n, b in baselines.items()}
        episodes = tasks(split, min(available[split], SINUSOID_TASKS))
        name = f"{episodes.n_tasks} meta-{'test' if split == 'test' else 'validation'} tasks"
        figures |= sinusoid_figures(methods, episodes, settings.query_norm, name)
    if experiment.source.metric == "accuracy" and len(experiment.source.input_shape) == 3:
        figures["episode"] = episode_figure(algorithm, tasks(split, 1).select(0), settings.query_norm)
    if isinstance(algorithm, GradientBased):
        figures |= rule_figures(algorithm, tasks(split, min(available[split], GATE_TASKS)))
    if isinstance(algorithm, MAML) and settings.figures == "all":
        size = settings.meta_batch_size
        batches = (tasks("val", start + size, start) for start in range(0, COSINE_BATCHES * size, size))
        figures["meta_gradient_cosine"] = cosine_figure(engine, batches, settings.train_query_norm)
    return figures

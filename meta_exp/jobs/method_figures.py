"""Choosing the figures that suit a run, and the tasks that they show."""

from matplotlib.figure import Figure
from torch import Tensor

from meta_exp.base.ranges import Split
from meta_exp.core.algorithm import GradientBased
from meta_exp.core.episode import Episode
from meta_exp.core.objective import Regression
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.figures.baselines import sinusoid_baselines
from meta_exp.figures.episode import episode_figure
from meta_exp.figures.meta_gradients import cosine_figure
from meta_exp.figures.rules import rule_figures
from meta_exp.figures.sinusoid import sinusoid_figures
from meta_exp.jobs.build import Job
from meta_exp.rl.paths import paths_figure
from meta_exp.training import MetaLearner, PolicyMetaLearner

GATE_TASKS, TUNING_TASKS, COSINE_BATCHES, PATH_TASKS = 10, 500, 10, 4


def method_figures(job: Job) -> dict[str, Figure]:
    """The figures by file name. The module must hold the best weights, in eval mode."""
    module = job.module
    if isinstance(module, MetaLearner):
        return _supervised_figures(job, can_batch=bool(module.engine and module.engine.is_batched))
    if isinstance(module, PolicyMetaLearner) and job.source.own_figure == "paths":
        goals = job.data.evaluation_batch("val", range(PATH_TASKS))
        return {"paths": paths_figure(goals.tasks, module.explore(goals))}
    return {}


def _supervised_figures(job: Job, can_batch: bool) -> dict[str, Figure]:
    settings, algorithm = job.settings, job.algorithm
    # A run that mustn't meta-test doesn't look at test tasks here either.
    split: Split = "val" if settings.stage == "train" or job.only_validates else "test"
    available = {"val": settings.val_tasks, "test": settings.test_tasks}
    engine = VmapEngine(algorithm, settings.chunk_size or 50) if can_batch else Engine(algorithm)

    def tasks(split: Split, stop: int, start: int = 0) -> Episode:
        episodes = job.data.evaluation_batch(split, range(start, stop))
        return episodes.map(lambda tensor: tensor.to(job.device))

    figures: dict[str, Figure] = {}
    if job.source.own_figure == "sinusoids" and type(job.source.objective) is Regression:
        baselines = sinusoid_baselines(tasks("val", min(available["val"], TUNING_TASKS)), settings.steps, algorithm)
        methods = {str(settings.choices["algorithm"]): engine}
        methods |= {name: VmapEngine(baseline, TUNING_TASKS) for name, baseline in baselines.items()}
        split_name = "meta-test" if split == "test" else "meta-validation"
        # It scores all the split's tasks, so that its interval is the one in the run's results.
        figures |= sinusoid_figures(methods, tasks(split, available[split]), settings.query_norm, split_name)
    if _shows_images(tasks(split, 1), job):
        figures["episode"] = episode_figure(algorithm, tasks(split, 1).select(0), settings.query_norm)
    if isinstance(algorithm, GradientBased):
        figures |= rule_figures(algorithm, tasks(split, min(available[split], GATE_TASKS)))
    if algorithm.has_both_orders and settings.figures == "all":
        size = settings.meta_batch_size
        batches = (tasks("val", start + size, start) for start in range(0, COSINE_BATCHES * size, size))
        figures["meta_gradient_cosine"] = cosine_figure(engine, batches, settings.train_query_norm)
    return figures


def _shows_images(episodes: Episode, job: Job) -> bool:
    """Whether each example is one image with one label."""
    x, y = episodes.support
    return job.source.objective.has_classes and isinstance(x, Tensor) and (x.dim(), y.dim()) == (5, 2)

"""Finding the temperatures that make `meta-predict`'s confidence honest, and storing them in the best checkpoint."""

import logging
from dataclasses import replace

import torch

from meta_exp.base.errors import UsageError
from meta_exp.base.tracebacks import describe_error
from meta_exp.core.devices import keeping_random_streams, seed_torch
from meta_exp.core.episode import Shape, TaskSource, seed_for
from meta_exp.core.stand_ins import copy_module
from meta_exp.core.tasks import evaluation_tasks
from meta_exp.evaluation.calibration import Validated, fit_temperature
from meta_exp.evaluation.intervals import mean_and_interval
from meta_exp.jobs import stopping
from meta_exp.jobs.build import Job
from meta_exp.runs.checkpoint import Checkpoint
from meta_exp.runs.folder import RunFolder

log = logging.getLogger(__name__)
LEAST_VAL_TASKS = 20  # A run with fewer only tries out the set-up, and isn't calibrated.
TASKS = 60  # for each size of support set
# Images are slow to adapt to. They get about this many support examples for each size, in 10 to 25 tasks.
SLOW_EXAMPLES = 150
QUERIES = 10  # of each class, where the classes are large enough
TOKEN_SHARE = 0.5  # A transformer is slower still, and gets this share of the images' tasks and queries.
USUAL = Shape(5, 5, QUERIES)
WAYS, SHOTS = (2, 10), (1, 5)  # These are tried besides the run's own.


def calibrate(job: Job, folder: RunFolder) -> None:
    """Calibrate the best checkpoint, whose weights the job's method must hold. The method stays as it is."""
    val_tasks = job.settings.val_tasks
    reads_files = job.description.reader
    if not (reads_files and job.source.objective.has_classes) or val_tasks < LEAST_VAL_TASKS:
        return
    checkpoint = Checkpoint.load(folder.best_checkpoint)
    if checkpoint.calibration != []:  # It is calibrated already, or is from a release whose confidence must stay.
        return
    log.info("Calibrating meta-predict's confidence on validation tasks.")
    try:
        with keeping_random_streams(job.device):
            seed_torch(job.device, seed_for("calibration"))
            # A user's own task has none of a protocol's noise or imbalance, and its own size may be only a limit.
            own, protocol = job.data.shape, job.data.protocol
            is_limit = protocol and protocol.smallest(own) != own and not job.source.fixed_classes
            shapes = _shapes(job.source, USUAL if is_limit else own)
            validated = [_validate(job, shape, val_tasks // len(shapes)) for shape in shapes]
    except Exception as error:  # A run that has trained and been tested mustn't fail over this.
        log.warning("The checkpoint isn't calibrated: %s", describe_error(error))
        return
    if stopping.requested.is_set():
        raise stopping.Stopped
    replace(checkpoint, calibration=[each._asdict() for each in validated if each]).save(folder.best_checkpoint)


def _shapes(source: TaskSource, own: Shape) -> list[Shape]:
    """The run's own size of episode and a few others, as far as the validation split can supply them."""
    sizes = [(own.n_way, shots) for shots in (own.k_shot, *SHOTS)] + [(ways, 1) for ways in WAYS]
    shapes = []
    for ways, shots in dict.fromkeys(sizes):
        candidates = (Shape(ways, shots, n_query) for n_query in range(round(QUERIES * _share(source)), 0, -1))
        shapes += [shape for shape in candidates if _can_supply(source, shape)][:1]
    return shapes


def _can_supply(source: TaskSource, shape: Shape) -> bool:
    try:
        source.check("val", shape)
    except UsageError:
        return False
    return True


def _affordable_tasks(source: TaskSource, shape: Shape) -> int:
    if len(source.input_shape) in (1, 2):  # vectors and series
        return TASKS
    return int(_share(source) * min(max(SLOW_EXAMPLES // ((shape.n_way or 1) * shape.k_shot), 10), 25))


def _share(source: TaskSource) -> float:
    return 1 if source.input_shape else TOKEN_SHARE


@torch.no_grad()
def _validate(job: Job, shape: Shape, most_tasks: int) -> Validated | None:
    """None if the method can't take this many ways, or diverges on all the tasks."""
    algorithm = copy_module(job.algorithm).to(job.device).eval()
    algorithm.learner.autocast = None  # as in `meta-predict`
    if shape.n_way and shape.n_way != job.data.shape.n_way:
        try:
            algorithm.set_ways(shape.n_way)
        except UsageError:
            return None
    outcomes = []
    for index in range(min(most_tasks, _affordable_tasks(job.source, shape))):
        if stopping.requested.is_set():
            return None
        episode = evaluation_tasks(job.source, "val", shape, range(index, index + 1)).select(0)
        support, query, _ = episode.map(lambda tensor: tensor.to(job.device))
        scores = algorithm.predict(algorithm.adapt(support), query.x, "support").cpu()
        if scores.isfinite().all():
            outcomes.append((scores, query.y.cpu()))
    if not outcomes:
        return None
    accuracy = mean_and_interval([float((scores.argmax(dim=1) == y).double().mean()) for scores, y in outcomes])
    temperature = fit_temperature(*map(torch.cat, zip(*outcomes, strict=True)))
    return Validated(shape.n_way, shape.k_shot, accuracy.mean or 0.0, accuracy.ci95, temperature)

"""Everything that a config describes, built and checked before any training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

import torch

from meta_exp.algorithms.ensemble import Ensemble
from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.base.tracebacks import first_line
from meta_exp.config.build import algorithm_class, build_algorithm, build_object, build_protocol, check_arguments
from meta_exp.config.keys import KEYS, Config, Settings, flatten
from meta_exp.config.settings import check_settings
from meta_exp.config.stages import first_stage_of
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.description import Description
from meta_exp.core.devices import find_device
from meta_exp.core.episode import Shape, TaskSource, seed_for
from meta_exp.core.objective import BUILT_IN, Return
from meta_exp.core.stand_ins import copy_module
from meta_exp.core.tasks import training_tasks
from meta_exp.engines.audit.receipts import Receipts
from meta_exp.evaluation.selection import describe
from meta_exp.jobs import limits, warm_start
from meta_exp.jobs.processes import count_processes
from meta_exp.jobs.sources import find_weights, open_source
from meta_exp.jobs.stages import in_first_stage, seconds_behind
from meta_exp.jobs.trainer_options import check_trainer_options
from meta_exp.rl import methods
from meta_exp.runs.checkpoint import Ancestor, Checkpoint
from meta_exp.runs.code import identify_package
from meta_exp.runs.folder import RunFolder
from meta_exp.training import EpisodeDataModule, MetaLearner, Muon, PolicyMetaLearner
from meta_exp.training.data import check_shapes
from meta_exp.training.module import MetaModule
from meta_exp.training.optimizers import OptimizerFactory, build_optimizer

OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD, "muon": Muon}
AUDITED = ("algorithm", "learner", "dataset", "encoder", "protocol", "adapt_layers", "precision")
HEAD_SIZES = ("n_outputs", "n_train_classes")


@dataclass(frozen=True)
class Job:
    """All that a run computes with. `jobs.run` takes it through its stages."""

    settings: Settings
    module: MetaModule
    data: EpisodeDataModule
    description: Description
    ancestors: list[Ancestor]
    device: torch.device
    processes: int
    pretrain_seconds: float  # the training behind the weights that the run is about to start from
    tested: Checkpoint | None  # what stage=test scores
    new_algorithm: Callable[[], Algorithm]  # builds the method again, untrained

    @property
    def algorithm(self) -> Algorithm:
        return self.module.algorithm

    @property
    def only_validates(self) -> bool:
        """Whether it is a test that must first win against its rivals."""
        return self.settings.provenance.get("rival") == "validate"

    @property
    def source(self) -> TaskSource:
        return self.data.source


def check_config(config: Config) -> Settings:
    """The checks that open no data."""
    settings = check_settings(config)
    check_arguments(config)
    check_trainer_options(settings)
    limits.refuse_long_inner_loop(settings)
    keys = flatten(config)
    for key in settings.compare:
        if key not in keys and f"choices.{key}" not in keys and not key.startswith("algorithm."):
            raise UsageError(f"compare: the config has no key {key}. Name one in full, such as learner.width.")
    if settings.pretrain and settings.stage != "test":
        with in_first_stage(config):
            check_config(first_stage_of(config))
    return settings


def build_job(config: Config, folder: RunFolder | None = None) -> Job:
    """If `folder` has a checkpoint, the data is read as it was then, and no other weights are needed."""
    settings = check_config(config)
    device = find_device(settings.device.kind)
    processes = count_processes(settings, device)
    if settings.precision == "tf32" and device.type != "cuda":
        raise UsageError(f"precision=tf32 needs a CUDA GPU, and this run is on {device.type}. Use precision=float32.")

    train_shape = Shape(settings.train_n_way, settings.train_k_shot, settings.train_n_query)
    shape = Shape(settings.n_way, settings.k_shot, settings.n_query)
    shapes: dict[Split, Shape] = {"test": shape}
    if settings.stage != "test":
        shapes = {"val": shape, "test": shape, "train": train_shape}
    elif "rival" in config["provenance"]:
        shapes["val"] = shape
    protocol = build_protocol(config)
    smallest = [protocol.smallest(each) if protocol and each.n_way else each for each in shapes.values()]
    limits.refuse_large_episodes(settings, smallest, device)
    weights = find_weights(config, folder)
    start, tested = (weights.checkpoint if weights and weights.use == use else None for use in ("start", "test"))
    source = open_source(config, device, weights)
    _refuse_unsuited(settings, algorithm_class(config), source)
    check_shapes(source, shapes, protocol)

    description = source.describe_data(shape)
    sizes = description.sizes
    if tested and source.objective.has_classes:  # The heads are built as they were trained, so that their weights load.
        sizes |= {name: size for name, size in tested.description.sizes.items() if name in HEAD_SIZES}
    if tested:
        _refuse_overwritten_keys(config, tested, sizes)
    if start:
        warm_start.refuse_other_inputs(start.description, description)
    torch.manual_seed(seed_for("weights", settings.seed))
    new_algorithm = partial(build_algorithm, config, description.sizes)
    download = {"download": not weights}  # whether to fetch a pretrained network's weights
    initialise = partial(warm_start.copy_weights, start) if start else None

    def build(checkpoint: Checkpoint | None) -> Algorithm:
        algorithm = build_algorithm(config, sizes | download, initialise)
        algorithm.objective = source.objective
        algorithm.learner.autocast = torch.bfloat16 if settings.precision == "bf16" else None
        if checkpoint:
            checkpoint.load_into(algorithm)
            if shape.n_way and shape.n_way != checkpoint.config["n_way"]:
                algorithm.set_ways(shape.n_way)
        return algorithm

    algorithm = build(tested)
    if weights and weights.other_members:
        algorithm = Ensemble([algorithm, *map(build, weights.other_members)])
        message = f"This is an ensemble: each answer is the mean of those of {settings.ensemble} checkpoints."
        findings.report(findings.Kind.ENSEMBLE, message)
    if settings.stage != "test":
        _refuse_windows_for_one_size(settings, algorithm, source, train_shape)
    limits.refuse_large_graph(settings, algorithm, source, train_shape, protocol, device)

    counts = settings.meta_batch_size, settings.seed, settings.val_tasks, settings.test_tasks
    data = EpisodeDataModule(source.to(device), shape, *counts, train_shape, protocol)
    module = (_policy_module if source.objective.name == Return.name else _module)(settings, algorithm)
    if isinstance(module, MetaLearner) and device.type == "cpu" and _is_built_in(config, algorithm):
        versions = torch.__version__, identify_package()["meta_exp"]
        module.receipts = Receipts((*versions, *(config[key] for key in AUDITED)))
    ancestors = weights.ancestors if weights else []
    behind = seconds_behind(Path(config["init_from"]), start.progress["train_seconds"]) if start else 0.0
    return Job(settings, module, data, description, ancestors, device, processes, behind, tested, new_algorithm)


def _is_built_in(config: Config, algorithm: Algorithm) -> bool:
    """Whether an earlier audit may stand for this run's. No version covers other people's code, or what it reads.

    A user's function or callback counts too, as it can change a network that consists only of torch's own layers.
    """
    values = flatten({key: config[key] for key in ("algorithm", "learner")})
    targets = [str(value) for key, value in values.items() if key.endswith("._target_")]
    modules = [type(part).__module__ for part in (*algorithm.modules(), algorithm.objective)]
    is_ours = all(target.startswith("meta_exp.") for target in targets)
    return is_ours and not config["callbacks"] and all(name.startswith(("meta_exp.", "torch.nn.")) for name in modules)


def _refuse_unsuited(settings: Settings, method: type[Algorithm], source: TaskSource) -> None:
    if settings.ensemble > 1 and source.objective.name == Return.name:
        raise UsageError("ensemble averages predictions, and a policy makes none. Leave the key out.")
    if not method.suits(source.objective):
        kinds = " and ".join(BUILT_IN[metric].kind for metric in method.metrics)
        raise UsageError(
            f"algorithm={settings.choices['algorithm']} is for {kinds}, but dataset={settings.choices['dataset']} is "
            f"{source.objective.kind}. Change one of them."
        )


def _refuse_windows_for_one_size(settings: Settings, algorithm: Algorithm, source: TaskSource, shape: Shape) -> None:
    if (window := (settings.dataset.get("augment") or {}).get("window", 1)) == 1:
        return
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            copy_module(algorithm.learner)({}, training_tasks(source, shape, 1, settings.seed, 0).support.x[0])
    except (RuntimeError, AssertionError) as error:
        raise UsageError(
            f"dataset.augment.window={window} makes the training images smaller, and the learner fails on those "
            f"({first_line(error)}). Use one that reads any size, such as learner=photo_conv, or set the key to 1."
        ) from error


def _refuse_overwritten_keys(config: Config, tested: Checkpoint, sizes: Config) -> None:
    """A key that only gives a weight its first value would have no effect, once the checkpoint is loaded."""

    def digests(keys: Config) -> tuple[str, str]:
        torch.manual_seed(0)
        algorithm = build_algorithm(config | {"algorithm": keys}, sizes | {"download": False})
        untrained = replace(tested, state_dict=algorithm.state_dict()).digest
        tested.load_into(algorithm)
        return untrained, replace(tested, state_dict=algorithm.state_dict()).digest

    stored = tested.config["algorithm"]
    for name, value in config["algorithm"].items():
        if value != stored.get(name, ...):
            (first, loaded), (new_first, new_loaded) = digests(stored), digests(stored | {name: value})
            if new_first != first and new_loaded == loaded:
                raise UsageError(f"algorithm.{name}: this checkpoint has learned that value. Leave the key out.")


def _module(settings: Settings, algorithm: Algorithm) -> MetaLearner:
    options = ("engine", "schedule", "warmup_steps", "query_norm", "train_query_norm", "chunk_size", "recompute")
    module = MetaLearner(algorithm, **{name: getattr(settings, name) for name in options})
    if settings.stage != "test":  # A checkpoint's optimiser may be code that the user hasn't trusted.
        module.optimizer_factory = _optimizer(settings)
        try:
            build_optimizer(module.optimizer_factory, algorithm)
        except (TypeError, ValueError) as error:
            raise error if isinstance(error, UsageError) else UsageError(f"optimizer: {error}") from error
    return module


def _optimizer(settings: Settings) -> OptimizerFactory:
    options = {"lr": settings.meta_lr}
    if settings.weight_decay is not None:
        options["weight_decay"] = settings.weight_decay
    if settings.optimizer == "trpo":
        raise UsageError(f"optimizer=trpo is for reinforcement learning. Use one of {', '.join(OPTIMIZERS)}.")
    if isinstance(settings.optimizer, str):
        return partial(OPTIMIZERS[settings.optimizer], **options)
    if twice := sorted(options.keys() & settings.optimizer.keys()):
        raise UsageError(f"optimizer.{twice[0]}: set it once, as {twice[0].replace('lr', 'meta_lr')}.")
    return partial(build_object("optimizer", settings.optimizer, call=False), **options)


def _policy_module(settings: Settings, algorithm: Algorithm) -> PolicyMetaLearner:
    method = cast(methods.MAML, algorithm)
    for name, key in KEYS.items():
        if key.in_rl and getattr(settings, name) not in key.in_rl:
            raise UsageError(
                f"{name}={getattr(settings, name)} doesn't apply to reinforcement learning, "
                f"which takes {describe({name: key.in_rl[0]})}."
            )
    if not method.inner_steps and settings.train_k_shot != settings.k_shot and settings.stage != "test":
        raise UsageError("train_k_shot: this method takes no inner step in training. Set train_n_query instead.")
    if not method.test_inner_steps and settings.adapt_layers != ["*"]:
        raise UsageError("adapt_layers: the oracle doesn't adapt. Leave adapt_layers out.")
    return PolicyMetaLearner(method, settings.meta_lr, settings.schedule, settings.warmup_steps)

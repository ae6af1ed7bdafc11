"""Every config key's type, meaning and role, and the value that runs from before the key imply.

To add a top-level key, add a field to `Settings` and its default to conf/config.yaml. To add an argument to a
built-in constructor, add an entry to `NESTED_KEYS` and its default to the group's file. Give either one `implied=`,
the value that does what meta_exp did before the key existed. Never change an implied value or a key's role
afterwards: the folder names of stored sweeps depend on both.
"""

from dataclasses import KW_ONLY, dataclass
from enum import Enum, Flag, auto
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag
from typing_extensions import TypedDict

from meta_exp.base.ranges import Count, Natural, Positive, QueryNorm

Config = dict[str, Any]
EpisodeSize = Annotated[int, Field(ge=1, le=100_000)]
Tasks = Annotated[int, Field(ge=1, le=1_000_000)]


class Role(Enum):
    """What it means to a sweep or a report when two runs differ in a key."""

    PROBLEM = auto()  # They solve different problems, or use different methods, so neither is selected over the other.
    TRAINING = auto()  # They are rival settings, and the better one on meta-validation wins.
    INCIDENTAL = auto()  # They are the same setting, run in another place or way.


class Change(Flag):
    """The commands that may give a key another value than the stored run has."""

    NEVER = 0
    ON_RESUME = auto()
    IN_TEST = auto()
    ALWAYS = ON_RESUME | IN_TEST


PROBLEM, TRAINING, INCIDENTAL = Role
NEVER, ON_RESUME, IN_TEST, ALWAYS = Change.NEVER, Change.ON_RESUME, Change.IN_TEST, Change.ALWAYS


@dataclass(frozen=True, eq=False)
class Key:
    """What meta_exp knows of a key besides its type.

    Attributes:
        implied: The value of a stored config that lacks the key. It is `...` if every stored config has the key.
        targets: For a constructor's argument, the `_target_`s that `implied` applies to.
        in_rl: The only values that reinforcement learning accepts, if it doesn't accept all.
    """

    meaning: str
    role: Role
    may_change: Change = NEVER
    _: KW_ONLY
    implied: Any = ...
    targets: tuple[str, ...] = ()
    in_rl: tuple[Any, ...] = ()


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class DeviceSettings(Section):
    kind: Literal["auto", "cpu", "gpu", "mps"]
    processes: Annotated[int, Field(ge=1, le=256)] | None


class WandbSettings(Section):
    project: str
    entity: str | None
    mode: Literal["auto", "offline"]
    name: str | None
    group: str | None
    tags: list[str]
    save_checkpoint: bool


class Start(TypedDict):
    """The run that `init_from` names, wherever it lies."""

    weights: str | None  # a hash of their contents, if it was recorded
    setting: str  # a hash of its config, without the seeds
    seeds: list[Any]


class Provenance(TypedDict, total=False):
    config_dir: str  # the folder of the user's own configs and code
    patterns: dict[str, Any]  # for each key that is computed from a seed, its text before that
    start: Start
    learner_weights: str  # a hash of the file that learner.weights names
    tested: str  # a hash of the weights that stage=test scored
    other_members: list[list[str]]  # of an ensemble: the path and the hash of each checkpoint after the first
    rival: Literal["validate", "test"]  # what a test does that competes with others. Only the winner gets to test


def _form(value: Any) -> str:
    """Which form of a key the value means, so that an error speaks of that form alone."""
    return TARGET if isinstance(value, dict) and "_target_" in value else PLAIN


FORMS = PLAIN, TARGET, NUMBER = "(plain)", "(target)", "(number)"
Target = Annotated[Config, Tag(TARGET)]
LoggerSettings = Annotated[Annotated[WandbSettings | None, Tag(PLAIN)] | Target, Discriminator(_form)]
OptimizerName = Literal["adam", "adamw", "sgd", "muon", "trpo"]
OptimizerSettings = Annotated[Annotated[OptimizerName, Tag(PLAIN)] | Target, Discriminator(_form)]


class Settings(Section):
    """The top-level keys of a run."""

    choices: Annotated[
        dict[str, str | None], Key("The option that was picked in each group. The run fills it in.", TRAINING)
    ]
    provenance: Annotated[Provenance, Key("Where the values came from. The run fills it in.", INCIDENTAL, implied={})]
    algorithm: Annotated[Config, Key("The method's class and its arguments.", TRAINING)]
    dataset: Annotated[Config, Key("The task source's class and its arguments.", PROBLEM, IN_TEST)]
    learner: Annotated[Config, Key("The network's class and its arguments.", TRAINING)]
    protocol: Annotated[
        Config | None,
        Key(
            "How episodes depart from balanced and clean ones, as a class and its arguments.",
            PROBLEM,
            IN_TEST,
            implied=None,
            in_rl=(None,),
        ),
    ]
    encoder: Annotated[
        str | None,
        Key(
            "A frozen pretrained model, by hub name or folder. The learner works on its features.",
            PROBLEM,
            implied=None,
            in_rl=(None,),
        ),
    ]
    device: Annotated[DeviceSettings, Key("The kind of device, and the number of processes.", INCIDENTAL, ALWAYS)]
    logger: Annotated[
        LoggerSettings, Key("Where the curves go: W&B, a Lightning logger, or nowhere.", INCIDENTAL, ALWAYS)
    ]

    # Episodes.
    n_way: Annotated[
        EpisodeSize | None,
        Key("The number of classes in a validation or test episode. It is null in regression.", PROBLEM, IN_TEST),
    ]
    k_shot: Annotated[
        EpisodeSize,
        Key("The support examples of each class, or of a regression task, in validation and test.", PROBLEM, IN_TEST),
    ]
    n_query: Annotated[
        EpisodeSize,
        Key("The query examples of each class, or of a regression task, in validation and test.", PROBLEM, IN_TEST),
    ]
    train_n_way: Annotated[EpisodeSize | None, Key("The number of classes in a training episode.", TRAINING)]
    train_k_shot: Annotated[EpisodeSize, Key("The support examples of each class in training.", TRAINING)]
    train_n_query: Annotated[EpisodeSize, Key("The query examples of each class in training.", TRAINING)]
    query_norm: Annotated[
        QueryNorm,
        Key(
            "Whether batch norm uses the queries' own statistics or the support set's, in evaluation.",
            PROBLEM,
            IN_TEST,
            in_rl=("batch",),
        ),
    ]
    train_query_norm: Annotated[
        QueryNorm,
        Key(
            "Whether batch norm uses the queries' own statistics or the support set's, in training.",
            TRAINING,
            in_rl=("batch",),
        ),
    ]
    adapt_layers: Annotated[
        list[str], Key("Names or globs of the layers that the inner loop adapts.", TRAINING, IN_TEST)
    ]

    # The outer loop.
    seed: Annotated[
        int, Field(ge=0, lt=2**32), Key("The seed of the initial weights and of the training tasks.", INCIDENTAL)
    ]
    steps: Annotated[Natural, Field(le=10**9), Key("The number of meta-steps.", TRAINING, ON_RESUME)]
    meta_batch_size: Annotated[EpisodeSize, Key("The tasks in each meta-step.", TRAINING)]
    optimizer: Annotated[
        OptimizerSettings, Key("The outer loop's optimiser, by its name or its class.", TRAINING, in_rl=("trpo",))
    ]
    meta_lr: Annotated[Positive, Key("The outer loop's learning rate.", TRAINING)]
    weight_decay: Annotated[
        Annotated[float, Field(ge=0)] | None,
        Key(
            "The optimiser's weight decay. With null, the optimiser keeps its default.",
            TRAINING,
            implied=None,
            in_rl=(None,),
        ),
    ]
    warmup_steps: Annotated[
        Natural, Key("The number of meta-steps over which the learning rate rises to meta_lr.", TRAINING, implied=0)
    ]
    schedule: Annotated[
        Literal["constant", "cosine", "linear"],
        Key("Whether the learning rate stays at meta_lr, or falls to zero after the warm-up.", TRAINING),
    ]
    grad_clip: Annotated[
        Positive | None, Key("The value at which the meta-gradient is clipped.", TRAINING, in_rl=(None,))
    ]
    grad_clip_by: Annotated[Literal["norm", "value"], Key("Whether grad_clip limits the norm or each value.", TRAINING)]
    patience: Annotated[
        Count | None,
        Key("Training stops after this many validations without a better score.", TRAINING, ON_RESUME, implied=None),
    ]
    init_from: Annotated[
        str | None,
        Key("A run whose best learner gives the initial weights, or a sweep for its winner.", TRAINING, implied=None),
    ]
    pretrain: Annotated[
        str | None,
        Key("An experiment that is trained first, and gives the initial weights.", TRAINING, implied=None),
    ]
    first_stage: Annotated[
        Config, Key("The keys of the pretrain experiment. Change one as first_stage.KEY=VALUE.", TRAINING, implied={})
    ]
    seen: Annotated[
        Literal["leave_out", "keep"],
        Key(
            "Whether classes or groups that the weights were trained or selected on may be tested.",
            PROBLEM,
            IN_TEST,
            implied="leave_out",
            in_rl=("leave_out",),
        ),
    ]
    callbacks: Annotated[
        dict[str, Config],
        Key("Lightning callbacks. Add one as +callbacks.NAME._target_=CLASS.", TRAINING, IN_TEST, implied={}),
    ]
    trainer: Annotated[
        Config, Key("Options of Lightning's Trainer. Add one as +trainer.KEY=VALUE.", TRAINING, ALWAYS, implied={})
    ]

    # Evaluation and output.
    val_every: Annotated[Count, Key("The meta-steps between validations. The last step is always validated.", TRAINING)]
    validate_start: Annotated[
        bool, Key("Whether to validate the untrained learner too, so that it can be selected.", TRAINING, implied=False)
    ]
    val_tasks: Annotated[Tasks, Key("The tasks in each validation.", PROBLEM)]
    test_tasks: Annotated[Tasks, Key("The tasks in the meta-test.", PROBLEM, IN_TEST)]
    log_every: Annotated[Count, Key("The meta-steps that each point of the training curve averages.", INCIDENTAL)]
    figures: Annotated[
        Literal["none", "default", "all"],
        Key("Which figures the run draws. The costly ones need all.", INCIDENTAL, ALWAYS),
    ]

    # How the meta-gradient is computed.
    engine: Annotated[
        Literal["auto", "loop", "vmap", "replay", "compile"],
        Key(
            "How a meta-step is computed. It changes time and memory, and not the mathematics.",
            TRAINING,
            ALWAYS,
            in_rl=("auto", "loop"),
        ),
    ]
    chunk_size: Annotated[
        Count | None, Key("The most tasks to hold in memory at once.", INCIDENTAL, ALWAYS, in_rl=(None,))
    ]
    recompute: Annotated[
        bool,
        Key(
            "Whether to save memory by repeating the inner steps in the backward pass.",
            INCIDENTAL,
            ON_RESUME,
            in_rl=(False,),
        ),
    ]
    precision: Annotated[
        Literal["float32", "tf32", "bf16"],
        Key("The precision of the network's arithmetic.", TRAINING, IN_TEST, implied="float32", in_rl=("float32",)),
    ]
    deterministic: Annotated[
        bool,
        Key("Whether a CUDA GPU uses only kernels whose results repeat exactly.", INCIDENTAL, ALWAYS, implied=False),
    ]

    # Names, stages and places.
    name: Annotated[
        Annotated[str, Field(min_length=1, max_length=100)] | None,
        Key("What the run or sweep is called in its folder's name and in reports.", INCIDENTAL, ALWAYS, implied=None),
    ]
    tags: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=64)]],
        Key("Words to find the run by, in reports and in W&B.", INCIDENTAL, ALWAYS, implied=[]),
    ]
    stage: Annotated[
        Literal["all", "train", "test"],
        Key("Whether to train, to test, or both. Training alone never reads the test split.", INCIDENTAL, ALWAYS),
    ]
    checkpoint: Annotated[
        str | None,
        Key(
            "The checkpoint that stage=test scores. A run's folder stands for its best checkpoint.", INCIDENTAL, IN_TEST
        ),
    ]
    ensemble: Annotated[
        Count,
        Key("How many checkpoints of one setting a sweep of tests averages into one.", TRAINING, IN_TEST, implied=1),
    ]
    resume: Annotated[
        str | None,
        Key("A run or sweep folder to continue in place, or auto for the command's own folder.", INCIDENTAL, ON_RESUME),
    ]
    repeat: Annotated[str | None, Key("A run whose stored config a new run takes.", INCIDENTAL, implied=None)]
    trust: Annotated[bool, Key("Whether a checkpoint may import code from outside meta_exp.", INCIDENTAL, IN_TEST)]
    data_dir: Annotated[str, Key("The folder that holds the benchmarks.", INCIDENTAL, ALWAYS)]
    compare: Annotated[
        list[str],
        Key("Keys whose values a sweep reports side by side, instead of selecting the best.", INCIDENTAL, IN_TEST),
    ]
    prune: Annotated[
        Literal["none", "halving"],
        Key("Whether a sweep stops its worse settings early.", INCIDENTAL, ON_RESUME, implied="none"),
    ]
    parallel: Annotated[
        Annotated[Literal["auto"], Tag(PLAIN)] | Annotated[int, Field(ge=1, le=10_000), Tag(NUMBER)],
        Discriminator(lambda value: PLAIN if isinstance(value, str) else NUMBER),
        Key("How many trials of a sweep run at once.", INCIDENTAL, ALWAYS, implied="auto"),
    ]


HUB_DATA, MIXTURE = "meta_exp.data.from_hub", "meta_exp.data.Mixture"
MINI_IMAGENET = "meta_exp.data.MiniImageNet"
FOLDER = ("meta_exp.data.Folder",)
# A key within a section has the section's role, unless it is listed here. A constructor's annotations give the types.
NESTED_KEYS = {
    "choices.algorithm": Key("The method.", PROBLEM),
    "choices.dataset": Key("The data set.", PROBLEM, IN_TEST),
    "choices.protocol": Key("How episodes are drawn.", PROBLEM, IN_TEST, implied="balanced"),
    "choices.learner": Key("The network.", TRAINING),
    "choices.device": Key("A preset of the device's keys.", INCIDENTAL, ALWAYS),
    "choices.logger": Key("A preset of the logger's keys.", INCIDENTAL, ALWAYS),
    "choices.ways": Key("A preset of n_way.", INCIDENTAL, IN_TEST),
    "choices.shots": Key("A preset of k_shot.", INCIDENTAL, IN_TEST),
    "choices.experiment": Key("A named set of overrides, such as a paper's settings.", INCIDENTAL),
    "choices.debug": Key("A preset for debugging or profiling.", INCIDENTAL, implied=None),
    "dataset.path": Key("The file or folder of the data.", PROBLEM, ALWAYS, implied=None, targets=(MINI_IMAGENET,)),
    "dataset.image": Key("The column of the images' paths.", PROBLEM, IN_TEST, implied=None, targets=FOLDER),
    "dataset.label": Key("The column of the labels.", PROBLEM, IN_TEST, implied=None, targets=FOLDER),
    "dataset.split": Key("The column that gives each row's split.", PROBLEM, IN_TEST, implied=None, targets=FOLDER),
    "dataset.image_folder": Key(
        "The folder in which a label file's paths start.", PROBLEM, ALWAYS, implied=None, targets=FOLDER
    ),
    "dataset.encoding": Key("The encoding of a text file.", PROBLEM, ALWAYS, implied="utf-8", targets=FOLDER),
    "dataset.sheet": Key(
        "The sheet of a workbook that has several.",
        PROBLEM,
        ALWAYS,
        implied=None,
        targets=(*FOLDER, "meta_exp.data.Tabular", "meta_exp.data.Text"),
    ),
    "dataset.levels": Key(
        "The values of black and white in images of more than 8 bits.",
        PROBLEM,
        IN_TEST,
        implied=None,
        targets=FOLDER,
    ),
    "dataset.background": Key("The colour behind transparent images.", PROBLEM, IN_TEST, implied=None, targets=FOLDER),
    "dataset.subset": Key("The configuration of a Hugging Face data set.", PROBLEM, IN_TEST),
    "dataset.time": Key(
        "The column that orders each group's rows, so that the support rows come before the queries, or none.",
        PROBLEM,
        IN_TEST,
        implied=None,
        targets=("meta_exp.data.Tabular",),
    ),
    "dataset.exact_labels": Key(
        "Whether labels are taken as written, even if they look like lists or like spellings of one another.",
        PROBLEM,
        IN_TEST,
        implied=False,
        targets=("meta_exp.data.Tabular", "meta_exp.data.Text"),
    ),
    "dataset.of": Key("The data sets of a mixture.", PROBLEM, IN_TEST),
    "dataset.held_out": Key("The data sets of a mixture that are only tested.", PROBLEM, IN_TEST),
    "dataset.augment": Key("Random changes to the training images.", TRAINING),
    "dataset.augment.turn_classes": Key("Whether turned training images are further classes.", TRAINING, implied=False),
    "dataset.augment.window": Key("The share of a training image's side that is cut out.", TRAINING, implied=1),
    "dataset.tokenizer": Key("The model that tokenises the texts. learner=transformer sets it.", TRAINING),
    "algorithm.cosine_scale": Key(
        "The initial value of a learned factor on the cosines, or null for no factor.",
        TRAINING,
        implied=None,
        targets=("meta_exp.algorithms.MatchingNetwork",),
    ),
    "algorithm.zero_head": Key(
        "Whether every task starts from a head of zeros.",
        TRAINING,
        implied=False,
        targets=("meta_exp.algorithms.FOMAML",),
    ),
}

KEYS: dict[str, Key] = {
    name: next(note for note in field.metadata if isinstance(note, Key))
    for name, field in Settings.model_fields.items()
} | NESTED_KEYS
GROUPS = tuple(name.removeprefix("choices.") for name in KEYS if name.startswith("choices."))
FILLED_IN = ("choices", "provenance")


@cache
def is_seed(name: str) -> bool:
    """Whether a dotted key is the run's seed, or a constructor's by the usual names."""
    leaf = name.rpartition(".")[2]
    return (f"_{leaf}".endswith("_seed") or leaf == "random_state") and not name.startswith(FILLED_IN)


def uses_wandb(config: Config) -> bool:
    return bool(config["logger"]) and _form(config["logger"]) == PLAIN


def find_key(name: str) -> Key | None:
    """The entry of a dotted key, or else of the nearest section that holds it."""
    while name and name not in KEYS:
        name = name.rpartition(".")[0]
    return KEYS.get(name)


@cache
def role_of(name: str) -> Role:
    """A key from a newer meta_exp counts as one of training, so that runs which differ in it aren't averaged."""
    key = find_key(name)
    return key.role if key else TRAINING


def changeable(when: Change, role: Role | None = None) -> list[str]:
    """The keys and groups, as a user types them, that may differ from a stored run's. `role` narrows the list."""
    names = (name for name, key in KEYS.items() if when in key.may_change and role in (None, key.role))
    return list(dict.fromkeys(name.removeprefix("choices.") for name in names))


def flatten(config: Config, prefix: str = "") -> dict[str, Any]:
    """Nested keys as dotted ones."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat

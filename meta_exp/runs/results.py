"""What a run found: the record that results.json stores. docs/runs.md describes each field."""

from typing import Any, Literal, NotRequired, Self

from pydantic import BaseModel, ConfigDict, FiniteFloat, NonNegativeInt, model_validator
from typing_extensions import TypedDict

from meta_exp.base.findings import Finding
from meta_exp.base.ranges import QueryNorm
from meta_exp.config.keys import Config

FORMAT = 2  # of the whole run folder
# The last three are never stored. A report gives them to a run whose process is alive, or that its sweep has queued.
Status = Literal["finished", "failed", "interrupted", "paused", "pruned", "running", "testing", "waiting"]


class Record(BaseModel):
    """A key that this version doesn't know is kept, so that writing the record again loses nothing."""

    model_config = ConfigDict(strict=True, extra="allow")

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)

    def changed(self, **values: Any) -> Self:
        return self.model_copy(update=values)


class Interval(Record):
    """A mean, and the half-width of its 95% interval. Each is None where it isn't finite."""

    mean: FiniteFloat | None
    ci95: FiniteFloat | None = None


class Part(Interval):
    """The tasks of one size, or of one data set."""

    tasks: int = 0


class Scores(Interval):
    """One meta-validation or meta-test."""

    tasks: int = 0
    diverged: int = 0
    query_norm: QueryNorm = "batch"
    episodes: str | None = None  # a hash of their contents
    per_step: list[FiniteFloat | None] = []
    per_step_ci95: list[FiniteFloat | None] = []
    other_norm: Interval | None = None
    per_task: list[FiniteFloat | None] = []
    groups: int | None = None
    task_groups: list[NonNegativeInt] | None = None
    confusions: dict[str, dict[str, NonNegativeInt]] | None = None  # queries by true class and predicted class
    normalised: Interval | None = None  # where tasks vary in size: balanced accuracy, from 0 at chance to 1
    by_ways: dict[str, Part] | None = None
    by_shots: dict[str, Part] | None = None  # Unequal shots count as their mean, rounded.
    by_dataset: dict[str, Part] | None = None
    step: int | None = None  # the meta-step of a validation

    @model_validator(mode="after")
    def _has_a_group_for_each_task(self) -> Self:
        if self.task_groups and self.per_task and len(self.task_groups) != len(self.per_task):
            raise ValueError("task_groups and per_task differ in length")
        return self


class BaselineScores(Interval):
    """What the test episodes give without meta-learning."""

    name: str
    inputs: str | None = None  # how a class mean's inputs were scaled
    per_task: list[FiniteFloat | None] = []
    difference: Interval = Interval(mean=None)  # the method's score minus this one, paired by episode
    verdict: str = ""
    pooled: Interval | None = None


class Origin(TypedDict):
    """The problem that the weights were trained on."""

    dataset: str
    n_way: int | None
    k_shot: int
    options: dict[str, Any]
    protocol: NotRequired[dict[str, Any]]  # its `choice` and its keys, unless it was `balanced`


class Code(TypedDict):
    """What identifies the source code that ran."""

    meta_exp: str
    own: dict[str, str]
    commit: NotRequired[str | None]
    own_commit: NotRequired[str | None]
    earlier: "NotRequired[list[Code]]"


class Results(Record):
    format: int = FORMAT
    status: Status = "interrupted"  # from the start, so that it is right if the process is killed
    error: str | None = None
    diverged: bool = False
    dataset: str | None = None
    algorithm: str | None = None
    protocol: str = "balanced"
    n_way: int | None = None
    k_shot: int | None = None
    seed: int | None = None
    metric: str = ""  # It is empty if the run failed before it opened its data.
    higher_is_better: bool = True
    steps_done: int = 0
    train_seconds: FiniteFloat = 0.0
    pretrain_seconds: FiniteFloat = 0.0  # the part of `train_seconds` that made the starting weights
    trained_for: int | None = None  # the config's `steps`, once only the meta-test or the figures are left
    extended_from: int | None = None
    engine: str | None = None
    hardware: str | None = None
    command: str = ""
    versions: dict[str, str] = {}
    code: Code | None = None
    audit: dict[str, Any] = {}
    data_digest: str | None = None
    trained_on: Origin | None = None
    trained_with: dict[str, Any] | None = None
    transductive: bool | None = None  # None if it wasn't measured
    findings: list[Finding] = []
    val: Scores | None = None
    test: Scores | None = None
    baseline: BaselineScores | None = None

    @classmethod
    def at_start(cls, config: Config, command: str) -> Self:
        choices = {group: config["choices"][group] for group in ("dataset", "algorithm", "protocol")}
        return cls(**choices, **{key: config[key] for key in ("n_way", "k_shot", "seed")}, command=command)

    def as_json(self) -> dict[str, Any]:
        """Every top-level key is always there."""
        return self.model_dump(mode="json") | super().as_json()

    def scores(self, split: str) -> Scores | None:
        return self.test if split == "test" else self.val

    @property
    def episode_title(self) -> str:
        """Such as `5-way 1-shot`. Where tasks vary in size, `n_way` and `k_shot` are only limits."""
        if (
            self.protocol in ("any_way_any_shot", "meta_dataset")
            or (self.val or self.test or Scores(mean=None)).by_ways
        ):
            return self.protocol
        size = f"{self.n_way}-way {self.k_shot}-shot" if self.n_way else f"{self.k_shot}-shot"
        return size if self.protocol == "balanced" else f"{size}, {self.protocol}"

    @property
    def has_ended(self) -> bool:
        """A divergence would only repeat itself. Other failures, such as a kill, get another try."""
        return self.status == "finished" or self.diverged

"""Which of a method's swept keys matters, and where its good range lies. Only validation scores are read."""

import math
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from meta_exp.evaluation import score_text
from meta_exp.evaluation.selection import merit
from meta_exp.report import wording
from meta_exp.report.rows import Row
from meta_exp.report.scales import Scale

SETTINGS_FOR_EACH_KEY = 4  # With fewer, the ranking of the keys is too often wrong.
EDGE = 0.1  # of a search's range, at either end
MATTERS = 0.1  # A key with less importance than this isn't named among those that matter.
NEGLIGIBLE = 0.01  # With less, it is chance where the winner lies.


class Outcome(NamedTuple):
    """How a setting ended. A pruned one has the best score that it had reached, and without any it diverged."""

    row: Row
    kind: Literal["finished", "pruned", "diverged", "failed"]
    score: float | None

    @property
    def note(self) -> str:
        score = "" if self.score is None else score_text.number(self.score, self.row.metric)
        return ", ".join(
            filter(None, [score, {"finished": "", "pruned": self.row.shortfall}.get(self.kind, self.kind)])
        )


class KeyEffect(NamedTuple):
    name: str
    importance: float | None  # The keys' importances add up to 1.
    follows: str  # another key that always changed together with it, and has the importance of both
    good: str  # the range of the best settings
    chosen: str
    edge: str  # `low` or `high`, if the winner lies at that end of the range
    tried: str


def swept_keys(row: Row) -> list[str]:
    return [key for key in wording.telling(row.chosen.values) if key in row.runs[0].config] if row.chosen else []


def value_of(row: Row, key: str) -> Any:
    return row.runs[0].config[key]


def outcome_of(row: Row) -> Outcome | None:
    """None while the setting is unfinished."""
    if row.val:
        return Outcome(row, "finished", row.val.mean)
    if row.status == "pruned":
        score = row.val_so_far.mean if row.val_so_far else None
        return Outcome(row, "diverged" if score is None else "pruned", score)
    if any(run.results.diverged or (run.is_trained and run.val_score is None) for run in row.runs):
        return Outcome(row, "diverged", None)
    return Outcome(row, "failed", None) if row.status == "failed" else None


@dataclass(frozen=True)
class KeyEffects:
    leader: Row
    scales: dict[str, Scale]  # of the keys that this method's settings differ in

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """The best first."""
        return sorted(filter(None, map(outcome_of, self.leader.by_setting)), key=self._merit, reverse=True)

    @cached_property
    def evidence(self) -> list[Outcome]:
        """The survivors alone would hide the key that decides survival. But a crash says nothing of a setting."""
        return [each for each in self.outcomes if each.score is not None or each.kind == "diverged"]

    @cached_property
    def best(self) -> list[Row]:
        """The best quarter of the settings."""
        finished = [each.row for each in self.outcomes if each.kind == "finished"]
        return finished[: math.ceil(len(self.evidence) / 4)]

    @cached_property
    def keys(self) -> list[KeyEffect]:
        """The most important first."""
        return sorted(map(self._effect, self.scales), key=lambda effect: -(effect.importance or 0))

    @property
    def summary(self) -> str:
        needed, have = SETTINGS_FOR_EACH_KEY * len(self._columns), len(self.evidence)
        if len(self.scales) > 1 and have < (needed := max(needed, 2 * SETTINGS_FOR_EACH_KEY)):
            return f"There are too few settings to tell which key matters: {have} with a result, and it takes {needed}."
        if have < 2:
            return "Too few settings have a result to compare them."
        if len(self.scales) == 1:
            return "Only one key was swept."
        if len(self._columns) < 2:
            return "The keys never changed independently, so their effects can't be told apart."
        if not self._importances:
            return "No key by itself moves the score more than chance would."
        first, *others = [key for key in self.keys if key.importance and key.importance >= MATTERS] or self.keys[:1]
        then = f" Then come{'s' * (len(others) == 1)} {', '.join(key.name for key in others)}." if others else ""
        return f"{first.name} matters most{f', and its good range is {first.good}' * bool(first.good)}.{then}"

    @property
    def edge_warning(self) -> str:
        keys = [key for key in self.keys if key.edge and (key.importance is None or key.importance >= NEGLIGIBLE)]
        edges = ", ".join(f"{key.name} ({key.edge} end)" for key in keys)
        return edges and f"The winner lies at the edge of what was tried in {edges}. A better value may lie beyond."

    @property
    def counts(self) -> str:
        kinds: Counter[str] = Counter(each.kind for each in self.outcomes)
        kinds["unfinished"] = len(self.leader.by_setting) - len(self.outcomes)
        return ", ".join(f"{n:,} {kind}" for kind, n in kinds.items() if n)

    def _merit(self, outcome: Outcome) -> float:
        return merit(outcome.score, self.leader.cell.higher_is_better)

    def _effect(self, key: str) -> KeyEffect:
        def values(rows: list[Row]) -> list[Any]:
            return [value_of(row, key) for row in rows if key in row.runs[0].config]

        scale, tried = self.scales[key], values([each.row for each in self.outcomes])
        chosen, edge = values([self.leader] if self.leader.is_winner else []), ""
        if chosen and scale.is_numeric and len(set(tried)) > 1 and chosen[0] != 0:  # Zero is mostly a key's limit.
            low, here, high = map(scale.share, (min(tried), chosen[0], max(tried)))
            margin = 0 if scale.is_even else EDGE * (high - low)
            edge = "low" if here <= low + margin else "high" if here >= high - margin else ""
        first = next((group[0] for group in self._columns if key in group), key)
        return KeyEffect(
            name=wording.short_key(key),
            importance=self._importances.get(key),
            follows=wording.short_key(first) if first != key and self._importances else "",
            good=scale.span(values(self.best)),
            chosen=scale.span(chosen),
            edge=edge,
            tried=scale.span(tried),
        )

    @cached_property
    def _columns(self) -> dict[tuple[str, ...], tuple[float, ...]]:
        """The settings' shares of each key's scale. Keys that always change together make one column."""
        rows = [each.row for each in self.evidence]
        groups: dict[tuple[int, ...], list[str]] = {}
        shares = {}
        for key, scale in self.scales.items():
            if all(key in row.runs[0].config for row in rows):
                shares[key] = tuple(scale.share(value_of(row, key)) for row in rows)
                distinct = list(dict.fromkeys(shares[key]))
                # Values that repeat must group the settings alike, and those that never do must order them alike.
                names = {
                    share: n for n, share in enumerate(distinct if len(distinct) < len(rows) else sorted(distinct))
                }
                if len(distinct) > 1:
                    groups.setdefault(tuple(names[share] for share in shares[key]), []).append(key)
        return {tuple(keys): shares[keys[0]] for keys in groups.values()}

    @cached_property
    def _importances(self) -> dict[str, float]:
        if len(self._columns) < 2 or len(self.evidence) < SETTINGS_FOR_EACH_KEY * len(self._columns):
            return {}
        columns = tuple((key, self.scales[key].is_numeric, shares) for (key, *_), shares in self._columns.items())
        return importances(columns, tuple(map(self._merit, self.evidence)))


@lru_cache(256)  # The live dashboard asks again every second.
def importances(
    columns: tuple[tuple[str, bool, tuple[float, ...]], ...], merits: tuple[float, ...]
) -> dict[str, float]:
    """Optuna's fANOVA, or nothing if no key stands out from chance.

    A column has a key, whether it is numeric, and each setting's share of its scale.
    """
    # These take a second to import, and most reports have no use for them.
    import optuna
    from optuna.distributions import FloatDistribution
    from scipy import stats

    ranks = stats.rankdata(merits)
    with warnings.catch_warnings(action="ignore"):  # Equal scores give NaN, which is no evidence.
        groupings = [_groups(np.array(shares), is_numeric) for _, is_numeric, shares in columns]
        chances = [stats.f_oneway(*(ranks[each == name] for name in set(each))).pvalue for each in groupings]
    if not any(chance < 0.05 / len(columns) for chance in chances):
        return {}
    space: dict[str, Any] = {}
    # Choices lie on a line too, as fANOVA's time doubles with each one of a categorical key.
    for key, _, shares in columns:
        half_step = (max(shares) - min(shares)) / (len(set(shares)) - 1) / 2  # so that a grid's ends weigh no less
        space[key] = FloatDistribution(min(shares) - half_step, max(shares) + half_step)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study()
    optuna.logging.set_verbosity(verbosity)
    for number, value in enumerate(_tamed(np.array(merits))):
        values = {key: shares[number] for key, _, shares in columns}
        study.add_trial(optuna.trial.create_trial(params=values, distributions=space, value=float(value)))
    # Optuna's default, PED-ANOVA, looks only at the best tenth, which in a search of 30 trials is three.
    evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=16, max_depth=5, seed=0)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _tamed(merits: np.ndarray) -> np.ndarray:
    """Without outliers, as one huge error would be all that there is to explain. To diverge is worst of all."""
    finite = np.isfinite(merits)
    if (merits < 0).all():  # Errors count by their ratios.
        merits = -np.log(-merits)
    low, best = np.quantile(merits[finite], [0.1, 1])
    floor = low - (best - low or 1) / 2
    return np.maximum(merits, floor)


def _groups(shares: np.ndarray, is_numeric: bool) -> np.ndarray:
    """A group for each of a few values, and else the low, the middle and the high third."""
    if not is_numeric or len(set(shares)) <= 4:
        return shares
    low, high = np.quantile(shares, [1 / 3, 2 / 3])
    return (shares >= high).astype(int) - (shares <= low)

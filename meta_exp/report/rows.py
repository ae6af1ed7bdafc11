"""A row of a table: one setting of a cell, with its scores and its caveats."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from meta_exp.base.errors import UsageError
from meta_exp.evaluation.score_text import MISSING, interval
from meta_exp.evaluation.selection import Cell, Run, Setting, merit, remembered
from meta_exp.report import origins, wording
from meta_exp.report.caveats import PROVISIONAL, Caveat, findings_of, is_transductive, transduction
from meta_exp.report.published import Published, find_published
from meta_exp.report.scores import Baseline, Score, baseline_over_seeds, score_over_seeds
from meta_exp.report.wording import Labels, Names


@dataclass(frozen=True, eq=False)
class Row:
    """A cell, with the scores of its `chosen` setting. The row that `leads` has its winner, or its only setting."""

    method: str  # This, `variant` and `setting` are as the user wants them shown.
    variant: str  # what else sets the cell apart within its problem
    metric: str
    cell: Cell
    chosen: Setting | None
    setting: str
    id: str
    cell_id: str
    of_cell: list[Caveat]
    leads: bool = False
    is_provisional: bool = False  # It leads, but trials that are yet to finish may change that.
    siblings: Sequence["Row"] = ()  # A leader has a row for each of the cell's settings, in the order of their values.
    made_from: tuple[Any, ...] = ()  # While a leader's arguments stay equal, a live dashboard keeps its rows.

    @property
    def algorithm(self) -> str:
        return str(self.cell.values["choices.algorithm"])

    @property
    def name(self) -> str:
        return f"{self.method} {self.variant}".strip()

    @cached_property
    def full_name(self) -> str:
        return f"{self.name} {self.setting}".strip()

    @cached_property
    def runs(self) -> list[Run]:
        return self.chosen.runs if self.chosen else []

    @cached_property
    def values(self) -> dict[str, Any]:
        """All that the setting's seeds share."""
        return self.runs[0].cell_values | self.runs[0].setting_values if self.runs else self.cell.values

    @cached_property
    def arrival(self) -> str:
        """A sort key for the order in which settings were run, as sweeps are named by their dates."""
        return wording.natural_order(str(self.runs[0].folder.path))

    @property
    def is_winner(self) -> bool:
        return self.leads and (self.val is not None or (self.is_provisional and self.val_so_far is not None))

    @property
    def standing(self) -> str:
        return ("provisional" if self.is_provisional else "chosen") if self.is_winner else ""

    @cached_property
    def status(self) -> str:
        return wording.worst_status(self.runs or [run for setting in self.cell.settings for run in setting.runs])

    @cached_property
    def shortfall(self) -> str:
        if self.chosen:
            return wording.shortfall(self.chosen)
        return "no score yet" if self.is_provisional else "no setting has a score on every seed"

    @cached_property
    def by_setting(self) -> list["Row"]:
        return [self if each.chosen is self.chosen else each for each in self.siblings] or [self]

    @cached_property
    def val(self) -> Score | None:
        """The score that the setting competes with. It is None unless every seed has trained to its end."""
        return self.val_so_far if self.chosen and self.chosen.val_score is not None else None

    @cached_property
    def val_so_far(self) -> Score | None:
        """Over the seeds that have been validated, also if they are pruned or still training, but not if one failed."""
        validated = [run for run in self.runs if run.results.val]
        return score_over_seeds(validated, "val") if validated and self.status != "failed" else None

    @cached_property
    def test(self) -> Score | None:
        return score_over_seeds(self.runs, "test") if self.runs else None

    def test_text(self) -> str:
        return interval(self.test.mean, self.test.ci95, self.metric) if self.test else MISSING

    @cached_property
    def baseline(self) -> Baseline | None:
        return baseline_over_seeds(self.runs) if self.runs else None

    @property
    def baseline_verdict(self) -> str:
        """A baseline answers each query alone."""
        assert self.baseline
        return self.baseline.verdict + "; only the method is transductive" * bool(is_transductive(self.runs))

    @cached_property
    def published(self) -> Published | None:
        """A paper's figure is for one model that was trained from scratch on the problem, so others have none."""
        if self.chosen is None or origins.is_transfer(self.cell) or wording.origin_mark([self.chosen]):
            return None
        return find_published(self.runs[0].config)

    @cached_property
    def findings(self) -> list[Caveat]:
        return findings_of(self.runs or self.cell.settings[0].runs) + self.of_cell

    @property
    def marks(self) -> list[Caveat]:
        """The caveats that follow the score into a chart's legend."""
        return transduction(self.runs) + self.findings

    @cached_property
    def caveats(self) -> list[Caveat]:
        """What a reader must know before trusting the row. Every table shows each of these."""
        model = self.chosen and wording.pretrained_model(self.chosen)
        is_untested = self.leads and not (self.test or self.is_provisional)
        states = [self.shortfall or "not meta-tested" * is_untested, model and f"pretrained: {model}"]
        return self.marks + [PROVISIONAL] * (self.standing == "provisional") + [Caveat(s) for s in states if s]


def leading_row(cell: Cell, variant: str, metric: str, names: Names, is_growing: bool) -> Row:
    """The row that stands for the cell. The others are in its `by_setting`."""
    label = f"{cell.values['choices.algorithm']} {variant}".strip()
    name, method, cell_id = names(label), names(str(cell.values["choices.algorithm"])), page_id(cell.values)
    method = method if f"{name} ".startswith(f"{method} ") else name
    of_cell = [Caveat(finding.label, finding.message) for finding in cell.findings]
    blank = Row(method, name.removeprefix(method).strip(), metric, cell, None, "", cell_id, cell_id, of_cell)

    settings = sorted(cell.settings, key=lambda setting: list(map(_sort_key, setting.values.values())))
    values = [{key: v for key, v in s.values.items() if key in s.runs[0].config} for s in settings]
    labels, cell_mark, rows, twins = Labels(values), wording.origin_mark(settings), {}, Counter[str]()
    for setting, own in zip(settings, values, strict=True):
        # Where only some settings are pretrained, their labels say so.
        text = f"{labels.of(own)} {'' if cell_mark else wording.origin_mark([setting])}".strip()
        twins[shared := _id_without_steps(setting.runs, cell_id)] += 1
        identifier = shared if twins[shared] == 1 else f"{shared}{twins[shared]}"
        rows[replace(blank, chosen=setting, setting=names.of_setting(label, text), id=identifier)] = text
    refuse_namesakes({row: row.setting for row in rows}, rows)

    runs = [run for setting in settings for run in setting.runs]
    may_train = any(run.results.status in wording.UNFINISHED and not run.is_trained for run in runs)
    is_provisional = is_growing or (may_train and len(runs) > 1 and runs[0].is_validated)
    chosen = cell.winner or (settings[0] if len(settings) == 1 else None)
    # Until some setting has finished, the best of those that still may is shown.
    so_far = {row: row.val_so_far.mean for row in rows if not chosen and row.status != "pruned" and row.val_so_far}
    best = max(so_far, key=lambda row: merit(so_far[row], cell.higher_is_better), default=blank)
    made_from = cell, variant, metric, names, is_growing
    leader = next((row for row in rows if row.chosen is chosen), best if is_provisional else blank)
    return replace(leader, leads=True, is_provisional=is_provisional, siblings=list(rows), made_from=made_from)


def refuse_namesakes(shown: dict[Row, str], labels: dict[Row, Any]) -> None:
    """Display names mustn't make two rows look the same that didn't."""
    firsts: dict[str, Row] = {}
    for row, name in shown.items():
        if labels[firsts.setdefault(name, row)] != labels[row]:
            raise UsageError(f"Two rows of one table would be shown as {name!r}. Give them different names.")


def page_id(values: object) -> str:
    """A name for the page's address. Unlike a rank or a label, it stays the same when more runs arrive."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:10]


@remembered
def _id_without_steps(runs: Sequence[Run], cell_id: str) -> str:
    """So a setting keeps its place in the page's view when it is given more meta-steps."""
    return page_id([cell_id, runs[0].setting_values | {"steps": None}])


def _sort_key(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, wording.natural_order(wording.as_typed(value)))

"""What `compare` returns."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from bayeskern import checks
from bayeskern.comparison import display
from bayeskern.comparison.baselines import NAIVE, UNIFORM, Entry
from bayeskern.comparison.inputs import Trial
from bayeskern.comparison.intervals import (
    RESOLUTION,
    Interval,
    autocorrelation_time,
    corrected_interval,
    counting_variance,
)
from bayeskern.comparison.scoring import Outcome

SCORES = ["error", "log_density", "coverage", "seconds"]
DIFFERENCES = [f"{score}_{part}" for score in SCORES[:2] for part in Interval._fields]


class Comparison:
    """The scores and verdicts that `compare` returns. Print it, or show it in a notebook.

    Attributes
    ----------
    verdicts : dict
        For each of the user's models, `"better"`, `"worse"` or `"no evidence"` against its uniform sum;
        `"failed"` if it failed on any fold, and `"no baseline"` if its uniform sum did.
    naive_verdicts : dict
        The same against the seasonal naive forecast, by error. It is empty unless the folds are forecasts.
    scores : pandas.DataFrame
        A row for each model and fold.
    notes : dict
        By name, the failures and warnings of each row that has any, and what a baseline left out.

    Examples
    --------
    >>> import bayeskern as bk
    >>> X, y = [[x] for x in range(20)], [x % 7 for x in range(20)]
    >>> bk.compare({"mine": bk.MKLRegressor(["RBF", "Linear"])}, X, y, cv=2).verdicts
    {'mine': 'no evidence'}
    """

    def __init__(
        self, entries: list[Entry], outcomes: dict[str, list[Outcome]], trial: Trial, level: float
    ) -> None:
        self._level, self._classifies = level, trial.classifies
        self._sizes = np.array([(len(train), len(test)) for train, test in trial.folds])
        self._remark, self._time = trial.remark, trial.timeline.name if trial.timeline else None
        tested = np.concatenate([test for _, test in trial.folds])
        self._overlap = len(tested) / len(np.unique(tested))
        has_naive = any(entry.name == NAIVE and entry.role == "peer" for entry in entries)
        self._claims = (1 + has_naive) * sum(entry.role == "model" for entry in entries)
        self.scores = pd.concat(
            {
                name: pd.DataFrame([outcome.scores for outcome in folds], columns=SCORES, dtype=float)
                for name, folds in outcomes.items()
            },
            names=["model", "fold"],
        )
        self.notes = {e.name: notes for e in entries if (notes := _notes(e, outcomes.get(e.name, [])))}
        working = {name for name, folds in outcomes.items() if not any(fold.failure for fold in folds)}
        uniform = next((e.name for e in entries if e.role == UNIFORM and e.name in working), None)
        rows = {entry.name: self._row(entry, entry.versus or uniform, working) for entry in entries}
        self._frames = {UNIFORM: _frame(rows)}
        if has_naive:
            self._frames[NAIVE] = _frame({entry.name: self._row(entry, NAIVE, working) for entry in entries})
        verdicts = {versus: frame["verdict"].dropna().to_dict() for versus, frame in self._frames.items()}
        self.verdicts: dict[str, str] = verdicts[UNIFORM]
        self.naive_verdicts: dict[str, str] = verdicts.get(NAIVE, {})

    def to_frame(self, versus: str = UNIFORM) -> pd.DataFrame:
        """A row for each model and baseline: mean scores, and differences from the row named in `versus`.

        Parameters
        ----------
        versus : {'uniform sum', 'seasonal naive'}
            The baseline. The second is there only if the folds are forecasts.
        """
        return self._frames[checks.choice("versus", versus, list(self._frames))].copy()

    def _row(self, entry: Entry, versus: str | None, working: set[str]) -> dict[str, Any]:
        row: dict[str, Any] = {"role": entry.role}
        if entry.name not in working:
            return row | ({"verdict": "failed"} if entry.role == "model" else {})
        row |= self.scores.loc[entry.name].mean(skipna=False).to_dict()
        if versus not in working or versus == entry.name or (entry.role == UNIFORM and versus != NAIVE):
            return row | ({"verdict": "no baseline"} if entry.role == "model" else {})
        intervals = {score: self._interval(score, entry.name, versus) for score in SCORES[:2]}
        row |= {"versus": versus} | dict(zip(DIFFERENCES, np.ravel(list(intervals.values())), strict=True))
        if entry.role != "model":
            return row
        # One score decides, whatever its value: a second would be a second chance of a false claim.
        score = "error" if np.isnan(intervals["log_density"].difference) else "log_density"
        _, low, high = intervals[score]
        above, below = ("worse", "better") if score == "error" else ("better", "worse")
        return row | {
            "judged_on": score,
            "verdict": above if low > 0 else below if high < 0 else "no evidence",
        }

    def _interval(self, score: str, name: str, versus: str) -> Interval:
        own, reference = (self.scores.loc[each, score].to_numpy() for each in (name, versus))
        train, test = self._sizes.T
        if score == "error" and self._classifies:
            floor = counting_variance(own - reference, test.mean())
        else:
            floor = (RESOLUTION * (reference.mean() if score == "error" else 1.0)) ** 2
        level = 1 - (1 - self._level) / self._claims  # Bonferroni's, so that intervals and verdicts agree
        per_independent = max(autocorrelation_time(own - reference), self._overlap) if self._time else 1.0
        return corrected_interval(own - reference, (test / train).mean(), level, floor, per_independent)

    def _sections(self) -> list[display.Section]:
        count = len(self._sizes)
        folds = f"{count} rolling origins in {self._time!r}" if self._time else f"{count} folds"
        notes = ({"The folds": [self._remark]} if self._remark else {}) | self.notes
        return display.sections(self._frames, notes, folds, self._level, self._classifies)

    def __repr__(self) -> str:
        return display.text(self._sections())

    def _repr_html_(self) -> str:
        return display.html(self._sections())


def _frame(rows: dict[str, dict[str, Any]]) -> pd.DataFrame:
    columns = ["role", *SCORES, "versus", *DIFFERENCES, "judged_on", "verdict"]
    return pd.DataFrame(rows.values(), pd.Index(rows, name="model"), columns)


def _notes(entry: Entry, folds: list[Outcome]) -> list[str]:
    failures = _tally("Failed", [[fold.failure] if fold.failure else [] for fold in folds])
    return ([entry.note] if entry.note else []) + failures + _tally("Warned", [f.warnings for f in folds])


def _tally(verb: str, folds: list[list[str]]) -> list[str]:
    """Messages that differ only in their numbers are one message, shown as it first came."""
    first: dict[str, str] = {}
    counts = Counter(
        message
        for messages in folds
        for message in dict.fromkeys(first.setdefault(re.sub(r"\d[-+\d.e]*", "0", m), m) for m in messages)
    )
    return [f"{verb} in {count} of {len(folds)} folds: {message}" for message, count in counts.items()]

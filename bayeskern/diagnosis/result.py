"""`Diagnosis`: an examination as tables and sentences."""

import textwrap
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from bayeskern.diagnosis import signs, structure
from bayeskern.diagnosis.examination import Examination
from bayeskern.diagnosis.signs.errors import of_pattern

LEVELS = (0.5, 0.8, 0.95, 0.99)
CONFIDENCES = (0.0, 0.6, 0.8, 0.95, 1.0)
WIDTH = 100
WEIGHTED = "Each row counts by its weight."
CENSORED = "Errors and baselines mean nothing for censored targets. Compare models by their log density."


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis:
    """What `diagnose` returns. Print it, or read its parameters as attributes.

    Parameters
    ----------
    method : {"leave-one-out", "cross-validation", "held-out", "training"}
        How the model's predictions were made. Training scores say little about new rows.
    rows : int
        How many rows were scored.
    scores : DataFrame
        A row for the model and for each baseline. Several target columns are averaged.
    calibration : DataFrame
        The `stated` probability of intervals or of predicted labels, and the `observed` share of hits.
    structure : DataFrame
        The `share` of the residuals' variance that each kind of pattern explains, and its p-value `p`.
    signs : dict
        Each sign of a poor fit by its name, with what was found and its cure.
    notes : list of str
        What limits these scores.

    Examples
    --------
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> diagnosis = bk.GPRegressor().fit(X, np.sin(X[:, 0])).diagnose()
    >>> diagnosis.method, diagnosis.scores.rmse.idxmin()
    ('leave-one-out', 'model')
    """

    method: str
    rows: int
    scores: pd.DataFrame
    calibration: pd.DataFrame
    structure: pd.DataFrame
    signs: dict[str, str]
    notes: list[str]

    def __repr__(self) -> str:
        found = [f"{name}: {text}" for name, text in self.signs.items()] or ["None."]
        sections = {
            f"{self.method.capitalize()} scores on {self.rows:,} rows": _table(self.scores),
            "Calibration": _table(self.calibration),
            "Structure in the residuals": _table(self.structure),
            "Notes": _sentences(self.notes),
            "Signs of a poor fit": _sentences(found),
        }
        return "\n\n".join(f"{heading}\n{body}" for heading, body in sections.items() if body)


def diagnosis_of(examination: Examination, notes: list[str]) -> Diagnosis:
    patterns = structure.patterns(examination)
    found = signs.found_by(signs.ON_REQUEST, examination)
    found += [of_pattern(examination, pattern) for pattern in patterns]
    labels = [f"{pattern.kind} {pattern.name}".strip() for pattern in patterns]
    is_weighted = not np.isin(examination.weights, (0, 1)).all()
    return Diagnosis(
        examination.method,
        len(examination.x),
        _scores(examination),
        _reliability(examination) if examination.classifies else _coverage(examination),
        pd.DataFrame([(pattern.share, pattern.p) for pattern in patterns], labels, ["share", "p"]),
        {sign.name: str(sign) for sign in signs.collected(examination, found)},
        notes + [WEIGHTED] * is_weighted + [CENSORED] * (not examination.baselines),
    )


def _scores(examination: Examination) -> pd.DataFrame:
    losses = {"model": examination.losses} | examination.baselines
    has_values = examination.weights.any(0)
    squared, absolute = np.stack([examination.average(each)[:, has_values] for each in losses.values()], 1)
    if examination.y.censored is not None:
        squared, absolute = np.nan * squared, np.nan * absolute
    if examination.classifies:
        scores = {"error_rate": absolute[:, 0], "brier": squared[:, 0]}
    else:
        r2 = 1 - squared / np.where(examination.variances > 0, examination.variances, np.nan)[has_values]
        scores = {"rmse": np.sqrt(squared).mean(1), "mae": absolute.mean(1), "r2": r2.mean(1)}
    density = np.average(examination.outcomes.log_density[:, 0], weights=examination.weights.max(1))
    return pd.DataFrame(scores, list(losses)).assign(log_density=pd.Series({"model": density}))


def _coverage(examination: Examination) -> pd.DataFrame:
    outcomes, weights = examination.outcomes, examination.weights
    levels = LEVELS if outcomes.has_spread else ()
    rows = [(level, np.average(outcomes.is_covered(level), weights=weights)) for level in levels]
    return pd.DataFrame(rows, [f"{level:.0%} interval" for level in levels], ["stated", "observed"])


def _reliability(examination: Examination) -> pd.DataFrame:
    stated = examination.outcomes.mean.max(1).clip(max=1)
    labels = [f"{low:.0%} to {high:.0%} sure" for low, high in pairwise(CONFIDENCES)]
    rows = pd.DataFrame({"stated": stated, "observed": 1 - examination.losses[1, :, 0], "rows": 1.0})
    groups = (rows * examination.weights).groupby(pd.cut(stated, CONFIDENCES, labels=labels), observed=True)
    return groups.sum().div(groups.sum().rows, axis=0).assign(rows=groups.size()).rename(index=str)


def _table(frame: pd.DataFrame) -> str:
    return frame.to_string(float_format="{:.3g}".format, na_rep="-", col_space=8) if len(frame) else ""


def _sentences(lines: list[str]) -> str:
    return "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="    ") for line in lines)

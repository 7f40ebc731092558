"""`compare`: every model on every fold."""

import warnings
from typing import Any

from sklearn.utils.parallel import Parallel, delayed

from bayeskern import progress
from bayeskern.comparison.baselines import Entry, naive, peers, with_uniform_sums
from bayeskern.comparison.inputs import Trial
from bayeskern.comparison.models import named
from bayeskern.comparison.result import Comparison
from bayeskern.comparison.scoring import Outcome, attempt
from bayeskern.estimators import settings
from bayeskern.glossary import documented


@documented
def compare(
    models: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = None,
    groups: Any = None,
    time: Any = None,
    horizon: Any = None,
    season: Any = None,
    level: float = 0.95,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool | str = "auto",
) -> Comparison:
    """Cross-validate models beside the uniform sum of their kernels, an RBF machine and gradient boosting.

    Each model is found better than its uniform sum, worse, or neither. One that fails is reported, and the
    rest go on. A table with a column of dates is scored on forecasts, and beside the seasonal naive one too.

    Parameters
    ----------
    models : dict, list or estimator
        Scikit-learn estimators by name, a list of them, or one. They are not changed.
    X : table
        The rows, in any form that the models take.
    cv : int, splitter or list
        A number of folds, a scikit-learn splitter, or pairs of training and test positions. Left out, it
        is 8 rolling origins if X has one column of dates, and otherwise 5 shuffled folds.
    groups : array
        A label for each row. A number of folds then keeps each group's rows together. With `time`, it
        names each row's series.
    time : str, int, array or False
        The column of X that orders the rows, or a date or number for each row. A number of folds is then
        that many rolling origins: each trains on the past, and is scored on what follows. `False` ignores
        any dates.
    horizon : int, str or timedelta
        How far each origin forecasts: a number of time steps, or a duration such as `"7D"` or `"6 months"`.
        By default the origins share the later half of the times.
    season : int, str or timedelta
        The period that the seasonal naive baseline repeats, in the same form. By default it is the day, the
        week or the year, whichever repeats best before the first origin.
    level : float
        The level of the predictive intervals, and of all the verdicts together.
    n_jobs : int
        How many fits joblib runs at once; -1 uses every core.
    random_state : int
        It seeds the folds, and each model that has no seed of its own.
    """
    level, n_jobs = settings.level(level), settings.jobs(n_jobs)
    models = named(models)
    trial = Trial.of(models, X, y, cv, groups, random_state, time, horizon, season)
    entries = with_uniform_sums(models, trial) + naive(models, trial, season) + peers(models, trial)
    outcomes = cross_validate(entries, trial, level, n_jobs, verbose)
    comparison = Comparison(entries, outcomes, trial, level)
    if troubled := [name for name, folds in outcomes.items() if any(f.failure or f.warnings for f in folds)]:
        first = next(note for note in comparison.notes[troubled[0]] if note.startswith(("Failed", "Warned")))
        warnings.warn(f"See the comparison's notes on {troubled}. {troubled[0]}: {first}", stacklevel=2)
    return comparison


def cross_validate(
    entries: list[Entry], trial: Trial, level: float, n_jobs: int | None = None, verbose: bool | str = False
) -> dict[str, list[Outcome]]:
    """Each applicable entry's outcome on each fold."""
    jobs = [(entry, fold) for fold in trial.folds for entry in entries if entry.model is not None]
    results = Parallel(n_jobs, return_as="generator")(
        delayed(attempt)(
            entry.model, entry.X, trial.y, trial.groups, fold, trial.classifies, level, trial.order
        )
        for entry, fold in jobs
    )
    results = progress.bar(verbose, results, "compare", len(jobs), unit=" fits") or results
    outcomes: dict[str, list[Outcome]] = {}
    for outcome, (entry, _) in zip(results, jobs, strict=True):
        outcomes.setdefault(entry.name, []).append(outcome)
    return outcomes

"""The cheap part of a diagnosis, which ends every fit."""

import warnings
from contextlib import suppress

import torch
from torch import Tensor

from bayeskern.data.targets import Targets
from bayeskern.diagnosis import baselines
from bayeskern.diagnosis.examination import Examination, without_refits
from bayeskern.diagnosis.fit import Fit
from bayeskern.diagnosis.rows import KeptRows
from bayeskern.diagnosis.signs import AFTER_EVERY_FIT, Sign, collected, found_by
from bayeskern.diagnosis.signs.calibration import too_few_rows
from bayeskern.training.run import Run
from bayeskern.workers import team

DRAWS, MOST_FACTORISED_ROWS = 4, 2048  # the posterior draws that it uses, and the largest new matrix
# The check costs a few steps. It is skipped if the user's own limit stops the fit sooner than this.
FEWEST_STEPS = 100
LATEST, GRACE = 1.15, 1.0  # it is also skipped after LATEST × `max_time` + GRACE seconds
# A plugin may fail here in any way, and the model still be sound. `diagnose` then shows the error.
TOLERATED: tuple[type[Exception], ...] = (Exception,)


class PoorFitWarning(UserWarning):
    """A fit has shown a sign of predicting poorly. The message names its cure, and `diagnose()` tells more.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=bk.PoorFitWarning):
    ...     model = bk.GPRegressor("Linear").fit(X := np.linspace(-3, 3, 40)[:, None], X[:, 0] ** 2)
    >>> model.fit_report_.signs
    ('loses_to_baseline',)
    """


@torch.no_grad()
def self_check(fit: Fit, x: Tensor, y: Targets, run: Run) -> tuple[KeptRows | None, list[Sign]]:
    """Fills in the report. Returns the rows to keep, if the model has none, and the signs to warn of."""
    rows = run.complete(KeptRows.of, x, y, fit.likelihood._outputs)
    signs, method = [], None
    if _is_wanted(fit, rows, run):
        with run.interruptible(), suppress(*TOLERATED):
            rows = rows._replace(losses=baselines.left_out(fit, x, y, rows.positions))
            how, outcomes = without_refits(fit, rows, DRAWS, MOST_FACTORISED_ROWS, with_density=False)
            examination = Examination(fit, how, rows.x, rows.y, outcomes, rows.losses, rows.total)
            signs, method = collected(examination, found_by(AFTER_EVERY_FIT, examination)), how
    elif run.stopped_by != "max_steps" and (sign := too_few_rows(fit, rows.total)):  # this test is free
        signs = [sign]
    signs, method = team().agreed((signs, method))  # where warnings are errors, all the processes must fail
    fit.report.update(signs=tuple(sign.name for sign in signs), checked_by=method)
    unexpected = [sign for sign in signs if not (sign.is_unfinished and fit.is_cut_short)]
    return None if fit.keeps_rows else rows, unexpected


def warn_of(signs: list[Sign]) -> None:
    """Warn at the user's call of `fit`. If warnings are errors, the estimator is then left unchanged."""
    if signs:
        message = " ".join(map(str, signs))
        warnings.warn(f"{message} See diagnose() for more.", PoorFitWarning, stacklevel=4)


def _is_wanted(fit: Fit, rows: KeptRows, run: Run) -> bool:
    is_trial = not run.max_steps or (fit.is_cut_short and run.steps < FEWEST_STEPS)
    is_late = run.seconds > LATEST * run.max_time + GRACE
    return rows.total > 1 and not (is_trial or is_late or run.is_interrupted)

"""How often `compare` claims a difference when the target is independent of the table.

With labels from a fair coin, every classifier's true error rate is one half, so any verdict is false. With a
normal target there is nothing to learn, so "better" counts as false; "worse" may be true, since a model can
overfit.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.stats import binomtest
from sklearn.linear_model import BayesianRidge, RidgeClassifier
from sklearn.svm import SVC

import bayeskern as bk
from bayeskern.comparison.baselines import with_uniform_sums
from bayeskern.comparison.inputs import Trial
from bayeskern.comparison.intervals import autocorrelation_time, corrected_interval
from bayeskern.comparison.run import cross_validate
from bayeskern.comparison.timeline import ORIGINS
from bayeskern.kernels import RBF, Linear

ROWS, COLUMNS = 60, 3
RUNS, BURN_IN = 2000, 50


class LabelsOnly(bk.MKLClassifier):
    """Without probabilities it is judged on error, where the null holds exactly."""

    predict_proba = property()


def cases():
    """Name → the models, whether they classify, and the number of tables."""
    kernels = [RBF(), Linear()]
    machine = LabelsOnly(kernels, "Alignment", C=1.0)
    return {
        "coin, error rate, 1 model": ({"MKL": machine}, True, 150),
        "coin, error rate, 3 models": ({"MKL": machine, "SVC": SVC(), "ridge": RidgeClassifier()}, True, 50),
        "normal, RMSE, 1 model": ({"MKL": bk.MKLRegressor(kernels, "Alignment")}, False, 150),
        "normal, log density, 2 models": (
            {"GP": bk.GPRegressor(RBF() + Linear()), "ridge": BayesianRidge()},
            False,
            30,
        ),
    }


def verdicts(models, X, y, level, seed):
    """Those of `compare`, without fitting the RBF machine and gradient boosting, which affect none."""
    trial = Trial.of(models, X, y, cv=5, groups=None, random_state=seed)
    entries = with_uniform_sums(models, trial)
    return set(bk.Comparison(entries, cross_validate(entries, trial, level), trial, level).verdicts.values())


def false_claims(level=0.95, effort=1.0):
    """For each case, the share of tables with a false claim, which should be at most 1 − level."""
    results = {}
    for case, (name, (models, classifies, tables)) in enumerate(cases().items()):
        found = []
        for seed in range(max(1, round(effort * tables))):
            rng = np.random.default_rng([case, seed])
            X, y = rng.normal(size=(ROWS, COLUMNS)), rng.normal(size=ROWS)
            with warnings.catch_warnings(action="ignore"):
                found.append(verdicts(models, X, y > 0 if classifies else y, level, seed))
        false = sum(bool(each & ({"better", "worse"} if classifies else {"better"})) for each in found)
        results[name] = {
            "tables": len(found),
            "better": sum("better" in each for each in found),
            "worse": sum("worse" in each for each in found),
            "failed": sum(bool(each & {"failed", "no baseline"}) for each in found),
            "false claims": false / len(found),
            "upper 95 % bound": binomtest(false, len(found), alternative="less").proportion_ci().high,
        }
    return pd.DataFrame.from_dict(results, orient="index")


def false_claims_in_time(level=0.95):
    """The same share where two forecasters are equally good, but one's lead lasts from origin to origin."""
    ratio, results = np.mean(1 / np.arange(ORIGINS, 2 * ORIGINS)), {}
    for correlation in (0.0, 0.3, 0.6):
        noise = np.random.default_rng(0).normal(size=(RUNS, BURN_IN + ORIGINS))
        runs = lfilter([1], [1, -correlation], noise)[:, BURN_IN:]
        intervals = {
            "compare": [corrected_interval(d, ratio, level, 0.0, autocorrelation_time(d)) for d in runs],
            "paired t-test": [corrected_interval(d, 0.0, level, 0.0) for d in runs],
        }
        results[correlation] = {
            name: np.mean([low > 0 or high < 0 for _, low, high in each]) for name, each in intervals.items()
        }
    return pd.DataFrame.from_dict(results, orient="index").rename_axis("correlation")


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--level", type=float, default=0.95)
    arguments.add_argument("--effort", type=float, default=1.0, help="a factor on the number of tables")
    options = arguments.parse_args()
    print(false_claims(**vars(options)).round(3).to_string())
    print(false_claims_in_time(options.level).round(3).to_string())

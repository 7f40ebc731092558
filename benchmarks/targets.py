"""Counts, survival times and varying noise, each beside the model that a statistician would fit first.

All see the same seeded splits. Ours have their default settings, except that the counts, whose table is large
enough for `"auto"` to try several engines in each fold, name the sparse one.
"""

import time
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
import torch
from scipy import optimize, stats
from sklearn.model_selection import RepeatedKFold

import bayeskern as bk
from common import load, parser, start

LEVEL = 0.9
TAILS = np.array([1 - LEVEL, 1 + LEVEL]) / 2
FOLDS = 5
HORIZONS = np.linspace(30, 1825, 60)  # days, up to the five years for which most patients were followed
IMPACT = 14.0  # milliseconds; the crash test's record is quiet before, and noisy after


def design(X, train, logged=()):
    """A regression's matrix: a constant, indicators, and numbers standardised on the training rows."""
    columns = pd.get_dummies(X.assign(**{name: np.log1p(X[name]) for name in logged}), drop_first=True)
    values = columns.to_numpy(float)
    return np.c_[np.ones(len(X)), (values - values[train].mean(0)) / values[train].std(0)]


# Counts.


def count_scores(y, log_density, mean, low, high, below_low, up_to_high):
    """An interval of whole numbers holds more than its level, so it also says how much it claims."""
    return {
        "log density": log_density.mean(),
        "RMSE": np.sqrt(np.mean((mean - y) ** 2)),
        "covered": np.mean((low <= y) & (y <= high)),
        "claimed": np.mean(up_to_high - below_low),
    }


def our_counts(estimator, likelihood):
    def scores(X, y, train, test):
        model = estimator(likelihood=likelihood, inference="sparse", random_state=0)
        model.fit(X.iloc[train], y[train])
        new, y = X.iloc[test], y[test]
        (low, high), cdf = model.predict_interval(new, LEVEL), model.predict_dist(new).cdf
        ends = cdf(low - 1).numpy(), cdf(high).numpy()
        return count_scores(y, model.log_density(new, y), model.predict(new), low, high, *ends)

    return scores


def negative_binomial_glm(X, y, train, test):
    A = design(X, train)
    fit = sm.NegativeBinomial(y[train], A[train]).fit(disp=0, maxiter=500)
    mean, alpha = fit.predict(A[test]), fit.params[-1]
    counts = stats.nbinom(1 / alpha, 1 / (1 + alpha * mean))
    low, high = counts.ppf(TAILS[:, None])
    return count_scores(
        y[test], counts.logpmf(y[test]), mean, low, high, counts.cdf(low - 1), counts.cdf(high)
    )


def doctor_visits(folder, repeats):
    X, y = load(folder, "doctor_visits")
    models = {
        "default model": our_counts(bk.BayesianMKLRegressor, "negative_binomial"),
        "GP": our_counts(bk.GPRegressor, "negative_binomial"),
        "GP, Poisson": our_counts(bk.GPRegressor, "poisson"),
        "GLM": negative_binomial_glm,
    }
    return models, X, y.to_numpy(float), RepeatedKFold(n_splits=FOLDS, n_repeats=repeats or 1, random_state=0)


# Survival. Here y has two columns: the time, and whether it is censored.


def concordance(y, medians):
    """Harrell's: of the pairs whose order is known, the share that the predictions put in that order."""
    times, censored = y.T
    is_known = (times[:, None] < times) & (censored[:, None] == 0)
    return ((1 + np.sign(medians - medians[:, None])) / 2)[is_known].mean()


def integrated_brier_score(y, survival, training_y):
    """Graf et al. (1999), with the training rows' Kaplan-Meier chance of staying uncensored."""
    follow_up = stats.CensoredData.right_censored(training_y[:, 0], training_y[:, 1] == 0)
    uncensored, (times, censored) = stats.ecdf(follow_up).sf.evaluate, y.T
    has_failed, is_alive = (times <= HORIZONS[:, None]) & (censored == 0), times > HORIZONS[:, None]
    just_before = np.minimum(np.nextafter(times, 0), HORIZONS[-1])
    errors = has_failed * survival**2 / uncensored(just_before)
    errors += is_alive * (1 - survival) ** 2 / uncensored(HORIZONS)[:, None]
    return np.trapezoid(errors.mean(1), HORIZONS) / np.ptp(HORIZONS)


def survival_scores(y, train, test, medians, survival, log_density):
    return {
        "concordance": concordance(y[test], medians),
        "Brier score": integrated_brier_score(y[test], survival, y[train]),
        "log density": log_density.mean(),
    }


def our_survival(estimator):
    def scores(X, y, train, test):
        (times, censored), new = y.T, X.iloc[test]
        model = estimator(likelihood="weibull", random_state=0)
        model.fit(X.iloc[train], times[train], censored=censored[train])
        survival = 1 - model.predict_dist(new).cdf(torch.from_numpy(HORIZONS)[:, None]).numpy()
        log_density = model.log_density(new, times[test], censored=censored[test])
        return survival_scores(
            y, train, test, model.predict_quantiles(new, [0.5])[:, 0], survival, log_density
        )

    return scores


def weibull_regression(logged=()):
    """The accelerated failure time model, by maximum likelihood."""

    def scores(X, y, train, test):
        A, (times, censored) = design(X, train, logged), y.T

        def lifetimes(values, rows):
            return stats.weibull_min(np.exp(values[-1]), scale=np.exp(A[rows] @ values[:-1]))

        def log_density(values, rows):
            T = lifetimes(values, rows)
            return np.where(censored[rows], T.logsf(times[rows]), T.logpdf(times[rows]))

        first = np.r_[np.log(times[train].mean()), np.zeros(A.shape[1])]
        best = optimize.minimize(lambda values: -log_density(values, train).mean(), first).x
        T = lifetimes(best, test)
        return survival_scores(y, train, test, T.median(), T.sf(HORIZONS[:, None]), log_density(best, test))

    return scores


def gbsg(folder, repeats):
    X, times = load(folder, "gbsg")
    y = np.c_[times, 1 - X.pop("status")].astype(float)
    models = {
        "default model": our_survival(bk.BayesianMKLRegressor),
        "GP": our_survival(bk.GPRegressor),
        "regression, logs": weibull_regression(logged=["nodes", "pgr", "er"]),
        "regression": weibull_regression(),
    }
    return models, X, y, RepeatedKFold(n_splits=FOLDS, n_repeats=repeats or 3, random_state=0)


# Varying noise.


def our_noise(estimator, likelihood):
    def scores(X, y, train, test):
        model = estimator(likelihood=likelihood, random_state=0).fit(X.iloc[train], y[train])
        new, y = X.iloc[test], y[test]
        (low, high), is_quiet = model.predict_interval(new, LEVEL), new.times.to_numpy() < IMPACT
        is_covered = (low <= y) & (y <= high)
        return {
            "log density": model.log_density(new, y).mean(),
            "covered, quiet": is_covered[is_quiet],
            "covered, noisy": is_covered[~is_quiet],
            "width, quiet": (high - low)[is_quiet],
            "width, noisy": (high - low)[~is_quiet],
        }

    return scores


def mcycle(folder, repeats):
    X, y = load(folder, "mcycle")
    models = {
        "GP": our_noise(bk.GPRegressor, "heteroscedastic"),
        "default model": our_noise(bk.BayesianMKLRegressor, "heteroscedastic"),
        "GP, Gaussian": our_noise(bk.GPRegressor, "gaussian"),
    }
    return models, X, y.to_numpy(), RepeatedKFold(n_splits=FOLDS, n_repeats=repeats or 4, random_state=0)


def compare(models, X, y, splitter, only):
    """Means over the splits, or over the rows for a score of each row. The last model is the peer."""
    *_, peer = models
    results = {}
    for name in reversed([name for name in models if not only or name in (*only, peer)]):
        splits = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", bk.PoorFitWarning)
            for train, test in splitter.split(X):
                begun = time.process_time()
                splits.append(models[name](X, y, train, test) | {"CPU seconds": time.process_time() - begun})
        results[name] = scores = {key: np.hstack([split[key] for split in splits]) for key in splits[0]}
        print(f"  {name}, with {len(caught)} warning(s) in {len(splits)} splits")
        for key, values in scores.items():
            is_paired = name != peer and len(values) == len(splits) and key != "CPU seconds"
            above = f"; above the peer in {(values > results[peer][key]).sum()}" if is_paired else ""
            print(f"    {key} {values.mean():.4f}{above}", flush=True)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (doctor_visits, gbsg, mcycle)}
    arguments = parser(__doc__, threads=1)
    arguments.add_argument("--data", required=True)
    arguments.add_argument("--sets", nargs="+", choices=cases, default=list(cases))
    arguments.add_argument("--models", nargs="+", help="by default all; the peer always runs")
    arguments.add_argument("--repeats", type=int, help=f"of {FOLDS}-fold cross-validation")
    options = arguments.parse_args()
    start(options, "statsmodels", "scipy")
    for name in options.sets:
        print(name)
        compare(*cases[name](options.data, options.repeats), options.models)

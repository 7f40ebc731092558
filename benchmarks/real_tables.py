"""The default model beside CatBoost's defaults, on tables as `read_csv` gives them.

Each table has one 80/20 split. It is fitted on its first 1,000 training rows, and on all of them; the rows
that are cut join the test rows, of which the first 5,000 count. Every fit has one thread.
"""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from catboost import CatBoostClassifier, CatBoostRegressor
from joblib import Parallel, delayed
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import bayeskern as bk
import common
from rivals import CATBOOST

REGRESSION = ["ames", "loan_rates", "hotel_rates", "california_housing", "bike_sharing", "doctor_visits"]
CLASSIFICATION = ["adult", "lending_club", "credit_default", "hmda"]
SET_ASIDE = ["hotel_rates", "doctor_visits", "credit_default", "hmda"]  # they played no part in the tuning
FLIGHTS, CUT, TEST_ROWS = "nyc_flights", 1000, 5000
LEVELS = (np.arange(20) + 0.5) / 20  # twice the mean quantile loss at these stands for the CRPS


def split(folder, name, rows, seed=0):
    X, y = common.load(Path(folder) / "real", name)
    train, test = train_test_split(np.arange(len(X)), test_size=0.2, random_state=seed)
    train, test = train[:rows], np.append(test, train[rows or len(train) :])[:TEST_ROWS]
    return X.iloc[train], y.iloc[train].to_numpy(), X.iloc[test], y.iloc[test].to_numpy()


def timed_fit(model, X, y):
    begun = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - begun


def of_intervals(quantiles, truth, unit):
    """The quantiles are at the `LEVELS`, of which the first and the last bound a 95 % interval."""
    errors = truth[:, None] - quantiles
    crps = 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean() / unit
    return {"CRPS": crps, "coverage": 100 * np.mean((errors[:, 0] >= 0) & (errors[:, -1] <= 0))}


def rmse(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))


def ours(X, y, new, truth, classifies):
    model = (bk.BayesianMKLClassifier if classifies else bk.BayesianMKLRegressor)(
        random_state=0, device="cpu"
    )
    scores = {"seconds": timed_fit(model, X, y)}
    if classifies:
        return scores | {"error": log_loss(truth, model.predict_proba(new))}
    predicted = model.predict_dist(new)
    quantiles = torch.stack([predicted.icdf(torch.tensor(level)) for level in LEVELS], 1).numpy()
    error = rmse(predicted.mean.numpy(), truth) / y.std()
    return scores | {"error": error} | of_intervals(quantiles, truth, y.std())


def with_categories(*frames):
    text = [name for name, column in frames[0].items() if not pd.api.types.is_numeric_dtype(column)]
    filled = (frame.assign(**{name: frame[name].fillna("(missing)") for name in text}) for frame in frames)
    return *filled, CATBOOST | {"cat_features": text}


def catboost(X, y, new, truth, classifies):
    X, new, settings = with_categories(X, new)
    model = (CatBoostClassifier if classifies else CatBoostRegressor)(**settings)
    seconds = timed_fit(model, X, y)
    error = (
        log_loss(truth, model.predict_proba(new)) if classifies else rmse(model.predict(new), truth) / y.std()
    )
    return {"seconds": seconds, "error": error}


def catboost_intervals(X, y, new, truth, classifies):
    """A second model, with its loss for a mean and a variance. Its time does not count."""
    X, new, settings = with_categories(X, new)
    mean, variance = (
        CatBoostRegressor(loss_function="RMSEWithUncertainty", **settings).fit(X, y).predict(new).T
    )
    return of_intervals(stats.norm.ppf(LEVELS, mean[:, None], variance[:, None] ** 0.5), truth, y.std())


def boosting(X, y, new, truth, classifies):
    model = HistGradientBoostingRegressor(max_iter=1000, early_stopping=True, random_state=0)
    return {"seconds": timed_fit(model, X, y), "error": rmse(model.predict(new), truth) / y.std()}


def warm_up():
    """So that no fit is charged with imports."""
    torch.set_num_threads(1)
    bk.BayesianMKLRegressor(max_steps=2).fit(X := np.arange(20.0)[:, None], X[:, 0])


def measure(contestant, folder, name, rows):
    warm_up()
    if name == FLIGHTS:  # as in streaming.py, with errors in minutes
        X, new, y, truth = train_test_split(*common.load(folder, name), test_size=0.1, random_state=0)
        parts, unit = (X, y.to_numpy(), new, truth.to_numpy()), y.std(ddof=0)
    else:
        parts, unit = split(folder, name, rows), 1.0
    with warnings.catch_warnings(action="ignore"):
        scores = contestant(*parts, name in CLASSIFICATION)
    scores = {key: value * unit if key in ("error", "CRPS") else value for key, value in scores.items()}
    print(name, rows or "whole", contestant.__name__, pd.Series(scores).round(4).to_dict(), flush=True)
    return scores


def report(title, own, peer):
    """Each frame has a row for each table."""
    ratios = (own / peer).drop(columns="coverage", errors="ignore")
    table = pd.concat({"ours": own, "CatBoost": peer, "ratio": ratios}, axis=1)
    print(f"\n{title}\n{table.round(3).to_string()}")
    is_aside, summary = ratios.index.isin(SET_ASIDE), {}
    for label, some in {"tuned on": ratios[~is_aside], "set aside": ratios[is_aside], "all": ratios}.items():
        classifies = some.index.isin(CLASSIFICATION)
        means = {
            "RMSE": some.error[~classifies],
            "log loss": some.error[classifies],
            "CRPS": some.get("CRPS"),
        }
        summary[label] = {key: np.exp(np.log(part).mean()) for key, part in means.items() if part is not None}
        summary[label] |= {"worst": some.error.max(), "median time": some.seconds.median()}
    print(pd.DataFrame(summary).T.round(3).to_string(), flush=True)


if __name__ == "__main__":
    arguments = common.parser(__doc__, threads=2)
    arguments.add_argument("--data", required=True)
    arguments.add_argument("--tables", nargs="+", default=[FLIGHTS, *REGRESSION, *CLASSIFICATION])
    arguments.add_argument("--rows", nargs="+", type=int, default=[0, CUT], help="0 is the whole table")
    options = arguments.parse_args()
    common.start(options, "catboost", "scikit-learn")
    names = [name for name in options.tables if name != FLIGHTS]
    jobs = [(each, FLIGHTS, None) for each in (ours, boosting) if FLIGHTS in options.tables]
    for rows in (rows or None for rows in options.rows):
        jobs += [(each, name, rows) for name in names for each in (ours, catboost)]
        jobs += [(catboost_intervals, name, rows) for name in names if name in REGRESSION]
    run = Parallel(options.threads, batch_size=1)
    scores = dict(
        zip(jobs, run(delayed(measure)(each, options.data, *job) for each, *job in jobs), strict=True)
    )
    for rows in (rows or None for rows in options.rows if names):
        own = {name: scores[ours, name, rows] for name in names}
        peer = {n: scores[catboost, n, rows] | scores.get((catboost_intervals, n, rows), {}) for n in names}
        report(f"{rows or 'All'} rows", pd.DataFrame(own).T, pd.DataFrame(peer).T)

"""Forecasts of `BayesianMKLRegressor()` with no settings: the M3 competition, and a week of electricity.

The forecast is the median. M3's series have no dates, so each starts in January 1980. The priors were chosen
on every fifth series, which are reported apart from the rest. Times are CPU seconds on one thread.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from sklearn.ensemble import HistGradientBoostingRegressor

import bayeskern as bk

M3 = {"monthly": (12, "MS"), "quarterly": (4, "QS")}  # the steps in a year, and pandas' name for one
TUNED_EVERY = 5
DECILES = np.arange(1, 10) / 10
LEVELS = [*DECILES, 0.05, 0.95]
WEEK = 7 * 48  # half hours
ORIGINS = pd.date_range("2014-01-20", periods=8, freq="44D", tz="Australia/Melbourne")


def forecast(X, y, future):
    """Quantiles (levels, rows), the seconds of the fit and the forecast, and whether the fit warned."""
    torch.set_num_threads(1)
    begun = time.process_time()
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = bk.BayesianMKLRegressor(random_state=0, verbose=False).fit(X, y)
    quantiles = model.predict_quantiles(future, LEVELS).T
    return quantiles, time.process_time() - begun, bool(caught)


def score_series(past, truth, frequency):
    season, step = M3[frequency]
    dates = pd.DataFrame({"date": pd.date_range("1980", periods=len(past) + len(truth), freq=step)})
    (*deciles, low, high), seconds, warned = forecast(dates[: len(past)], past, dates[len(past) :])
    errors, scale = truth - deciles, np.abs(past[season:] - past[:-season]).mean()
    losses = 2 * np.maximum(DECILES[:, None] * errors, (DECILES[:, None] - 1) * errors).mean(0)
    return {
        "MASE": np.abs(errors[4]).mean() / scale,
        "naive MASE": np.abs(truth - np.resize(past[-season:], len(truth))).mean() / scale,
        "covered": np.mean((low <= truth) & (truth <= high)),
        "warned": warned,
        "loss": losses.sum(),
        "size": np.abs(truth).sum(),
        "seconds": seconds,
    }


def m3(options):
    table, report = pd.read_csv(options.data / "real" / "m3.csv.gz"), {}
    for frequency in options.frequencies:
        series = [rows for _, rows in table[table.frequency == frequency].groupby("series")]
        parts = [
            [rows.target[rows.split == part].to_numpy() for part in ("train", "test")] for rows in series
        ]
        numbers = np.arange(0, len(parts), options.every)
        jobs = (delayed(score_series)(*parts[number], frequency) for number in numbers)
        scores, is_tuned = pd.DataFrame(Parallel(options.jobs)(jobs)), numbers % TUNED_EVERY == 0
        for name, some in {"all": scores, "tuned on": scores[is_tuned], "others": scores[~is_tuned]}.items():
            if len(some):
                report[frequency, name] = some[["MASE", "naive MASE", "covered", "warned"]].mean().to_dict()
                report[frequency, name] |= {"WQL": some.loss.sum() / some["size"].sum(), "series": len(some)}
                report[frequency, name] |= {"median seconds": some.seconds.median()}
    print(pd.DataFrame(report).T.round(4).to_string())


def score_week(table, origin):
    """All the rows before the `origin` are the past. The coming week's temperatures are known to both."""
    end = int(table.Time.searchsorted(origin))
    past, week, y = slice(end), slice(end, end + WEEK), table.target.to_numpy()
    X, local = table[["Time", "Temperature", "Holiday"]], table.Time.dt.tz_convert(origin.tz).dt
    (*deciles, low, high), seconds, _ = forecast(X[past], y[past], X[week])
    calendar = X.drop(columns="Time").assign(
        hour=local.hour + local.minute / 60, weekday=local.day_of_week, day=local.day_of_year, year=local.year
    )
    trees = HistGradientBoostingRegressor(max_iter=500, random_state=0).fit(calendar[past], y[past])
    forecasts = {
        "ours": deciles[4],
        "seasonal naive": y[end - WEEK : end],
        "boosted trees": trees.predict(calendar[week]),
    }
    errors = {name: y[week] - each for name, each in forecasts.items()}
    return {
        **{f"RMSE, {name}": np.sqrt(np.mean(error**2)) for name, error in errors.items()},
        **{f"MAE, {name}": np.abs(error).mean() for name, error in errors.items()},
        "covered": np.mean((low <= y[week]) & (y[week] <= high)),
        "seconds": seconds,
    }


def electricity(options):
    table = pd.read_csv(options.data / "real" / "vic_elec.csv.gz", parse_dates=["Time"])
    origins = ORIGINS - pd.DateOffset(years=options.years_earlier)
    scores = Parallel(options.jobs)(delayed(score_week)(table, origin) for origin in origins)
    scores = pd.DataFrame(scores, origins.date)
    print(pd.concat([scores, scores.mean().to_frame("mean").T]).round(2).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["m3", "electricity"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--frequencies", nargs="+", choices=M3, default=list(M3))
    parser.add_argument("--every", type=int, default=1, help="5 gives just the series that were tuned on")
    parser.add_argument("--years-earlier", type=int, default=0, help="1 gives the origins that were tuned on")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    for part in options.parts:
        {"m3": m3, "electricity": electricity}[part](options)

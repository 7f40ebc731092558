"""Rolling origins and the seasonal naive baseline, against forecasts worked out by hand."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from scipy import signal
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.model_selection import KFold, TimeSeriesSplit

import bayeskern as bk
from bayeskern.comparison.baselines import naive
from bayeskern.comparison.inputs import Trial
from bayeskern.comparison.intervals import autocorrelation_time, corrected_interval
from bayeskern.comparison.naive import SeasonalNaive
from bayeskern.comparison.run import cross_validate
from bayeskern.comparison.uniform import uniform_sum

MONTHS = pd.date_range("2001", periods=96, freq="MS")
X = pd.DataFrame({"month": MONTHS})
Y = np.sin(np.arange(96) * np.pi / 6) + 0.1 * np.random.default_rng(0).normal(size=96)


def trial(X=X, y=Y, cv=None, groups=None, model=None, **time):
    return Trial.of({"mine": model or DummyRegressor()}, X, y, cv, groups, 0, **time)


def naive_errors(trial, season=None):
    (entry,) = naive({}, trial, season)
    outcomes = cross_validate([entry], trial, 0.95)[entry.name]
    assert not any(outcome.failure or outcome.warnings for outcome in outcomes)
    return np.array([outcome.scores["error"] for outcome in outcomes]), entry.note


class Forecaster(bk.MKLRegressor):
    seen: ClassVar[list] = []

    def fit(self, X, y):
        self.last_ = X["month"].max()
        return super().fit(X, y)

    def predict(self, X):
        self.seen.append((X["month"] > self.last_).all())
        return super().predict(X)


def test_dates_bring_rolling_origins_whatever_the_order_of_the_rows():
    order = np.random.default_rng(0).permutation(96)
    result = bk.compare({"mine": Forecaster(["Linear"], "Uniform")}, X.iloc[order], Y[order])
    assert Forecaster.seen and all(Forecaster.seen)
    by_hand = np.sqrt(np.mean((Y[48:] - Y[36:-12]).reshape(8, 6) ** 2, axis=1))
    np.testing.assert_allclose(result.scores.loc["seasonal naive", "error"], by_hand)
    assert result.naive_verdicts == {"mine": "worse"}
    row = result.to_frame("seasonal naive").loc["mine"]
    assert row.error_difference == pytest.approx(row.error - by_hand.mean())
    assert result.to_frame().loc["gradient boosting", "error"] < 0.7  # it was given the month
    assert "8 rolling origins in 'month'" in str(result)
    assert "Repeats the last year" in str(result)
    assert str(result).endswith("mine: worse than the seasonal naive, by RMSE.")
    assert max(map(len, str(result).splitlines())) <= 100


@pytest.mark.parametrize(
    "table",
    [
        MONTHS,
        MONTHS.to_numpy(),
        X["month"].dt.to_period(),
        X.assign(month=MONTHS.strftime("%b %Y")),
        X.assign(month=MONTHS.tz_localize("Asia/Tokyo")),
        pd.DataFrame({"x": Y}, index=MONTHS),
    ],
)
def test_dates_in_any_form(table):
    np.testing.assert_allclose(naive_errors(trial(table))[0], naive_errors(trial())[0])


def test_folds_that_were_asked_for_are_kept():
    shuffled = list(KFold(5, shuffle=True, random_state=0).split(Y))
    for kept in (trial(cv=5), trial(cv=iter(shuffled)), trial(time=False), trial(X.assign(born=MONTHS))):
        assert kept.timeline is None
        assert sorted(len(test) for _, test in kept.folds) == [19, 19, 19, 19, 20]
    assert "time='month'" in trial(cv=5).remark
    assert not trial(time=False).remark
    assert trial(groups=np.arange(96) % 8).timeline is None
    assert trial(X.mask(X.index.to_series() == 3)).timeline is None
    assert trial(y=np.arange(96) > 60, model=DummyClassifier()).timeline is None
    assert trial(cv=TimeSeriesSplit(3)).timeline is not None
    assert trial(X[::-1], cv=TimeSeriesSplit(3)).timeline is None


def test_a_horizon_beyond_the_season_repeats_it_again(rng):
    days = pd.date_range("2020", periods=100)
    y = np.tile(rng.normal(size=7), 15)[:100] + 0.01 * np.arange(100)
    expected = np.sqrt(np.mean(np.repeat([0.07, 0.14], 7) ** 2))
    for horizon in (14, "14D", pd.Timedelta(weeks=2), np.timedelta64(14, "D")):
        errors, note = naive_errors(trial(days, y, cv=3, horizon=horizon))
        np.testing.assert_allclose(errors, [expected] * 3)
        assert note == "Repeats the last week."
    counted = trial(np.arange(100)[:, None], y, cv=3, time=0, horizon=14)
    np.testing.assert_allclose(naive_errors(counted, season=7)[0], [expected] * 3)
    last_value = np.sqrt(np.mean((y[86:] - y[85]) ** 2))
    assert naive_errors(counted)[0][-1] == pytest.approx(last_value)


def test_weekdays_and_labels(rng):
    days = pd.bdate_range("2020", periods=100)
    labels = np.where(days.day_of_week < 2, "busy", "calm")
    for season in (None, 5, "7D"):
        assert not naive_errors(trial(days, labels, model=DummyClassifier()), season)[0].any()


def test_each_series_of_a_panel_repeats_its_own_past(rng):
    panel = pd.MultiIndex.from_product([MONTHS, ["north", "south"], [1, 2, 3]]).to_frame(index=False)
    panel = panel.assign(price=rng.normal(size=len(panel)), holiday=panel[0].dt.month == 12)
    y = np.tile(rng.normal(size=12 * 6), 8)
    split = trial(panel, y)
    assert all(len(test) == 6 * 6 for _, test in split.folds)
    assert not naive_errors(split)[0].any()
    assert not naive_errors(trial(panel[[0]], y, groups=np.arange(len(y)) % 6, time=0))[0].any()


@pytest.mark.parametrize(("correlation", "most"), [(0.0, 0.05), (0.3, 0.05), (0.6, 0.15)])
def test_a_run_of_luck_is_seldom_a_verdict(correlation, most, rng):
    differences = signal.lfilter([1], [1, -correlation], rng.normal(size=(1000, 50)))[:, -8:]
    intervals = [corrected_interval(d, 0.09, 0.95, 0.0, autocorrelation_time(d)) for d in differences]
    assert np.mean([low > 0 or high < 0 for _, low, high in intervals]) < most


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": "day"}, "not among the columns"),
        ({"time": True}, "not among the columns"),
        ({"time": MONTHS[1:]}, "each of its 96 rows"),
        ({"time": ["a", "b"] * 48}, "dates or numbers"),
        ({"time": [np.nan, *range(95)]}, "missing, first at row 0"),
        ({"time": False, "season": 12}, "rules out"),
        ({"horizon": 12}, "nothing to train on"),
        ({"horizon": 0}, "at least 1"),
        ({"horizon": 1.5}, "whole number of time steps"),
        ({"horizon": "12"}, "whole number of time steps"),
        ({"horizon": "a year"}, "such as '7D'"),
        ({"horizon": "1D"}, "shorter than any gap"),
        ({"season": "12m"}, "means minutes"),
        ({"season": 200}, "96 distinct times"),
        ({"time": np.arange(96), "season": "7D"}, "time steps; got"),
        ({"horizon": 3, "cv": TimeSeriesSplit()}, "its own horizon"),
        ({"time": "month", "cv": KFold()}, "not before its test rows"),
        ({"X": Y[:, None], "horizon": 3}, "0 columns of dates"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        bk.compare(**{"models": DummyRegressor(), "X": X, "y": Y} | change)


def test_the_naive_forecast_repeats_the_commonest_class_of_a_time():
    rows = np.column_stack([[1.0, 0, 1, 0, 1, 2, 0, 2], np.zeros(8)])
    model = SeasonalNaive(3.0, 1.0, classifies=True).fit(rows, list("cbabccab"))
    assert list(model.predict(np.array([[3.0, 0], [4, 0], [5, 0], [4, 1]]))) == list("bcbc")


def test_the_uniform_sum_of_a_search_has_the_default_terms_for_time():
    twin = uniform_sum(bk.KernelSearchRegressor(random_state=0)).fit(X[:60], Y[:60])
    assert twin.kernel_names_ == bk.BayesianMKLRegressor(max_steps=0).fit(X[:60], Y[:60]).kernel_names_
    assert np.sqrt(np.mean((twin.predict(X[60:66]) - Y[60:66]) ** 2)) < 0.4

"""`compare` reads dates and horizons in the forms that pandas users have them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor

from bayeskern.comparison.inputs import Trial

MONTHS = pd.date_range("2010-01-01", periods=72, freq="MS")
Y = np.sin(np.arange(72.0))


def trial(X, cv=None, **arguments):
    return Trial.of({"mine": DummyRegressor()}, X, Y[: len(X)], cv, None, 0, **arguments)


@pytest.mark.parametrize("dates", [MONTHS, MONTHS.to_period(), MONTHS.strftime("%Y-%m-%d")])
@pytest.mark.parametrize("time", [None, "month"])
def test_categorical_dates_get_rolling_origins(dates, time):
    order = np.random.default_rng(0).permutation(len(MONTHS))
    folds = trial(pd.DataFrame({"month": pd.Categorical(dates[order])}), time=time).folds
    assert len(folds) == 8
    assert all(MONTHS[order][train].max() < MONTHS[order][test].min() for train, test in folds)


def test_unnamed_dates_are_not_called_zero():
    assert trial(MONTHS).timeline.name == "time"
    unlabelled = pd.DataFrame({0: MONTHS, 1: Y})
    assert trial(unlabelled).timeline.name == "column 0"
    assert "pass time=0," in trial(unlabelled, cv=5).remark


@pytest.mark.parametrize("frequency", ["MS", "ME"])
@pytest.mark.parametrize(("horizon", "rows"), [("1 month", 1), ("6 months", 6), ("1 year", 12)])
def test_a_horizon_in_months_holds_that_many_whichever_month_is_last(frequency, horizon, rows):
    for length in range(60, 72):
        X = pd.DataFrame({"month": pd.date_range("2010", periods=length, freq=frequency)})
        assert [len(test) for _, test in trial(X, cv=4, horizon=horizon).folds] == [rows] * 4


def test_a_horizon_in_weeks():
    X = pd.DataFrame({"day": pd.date_range("2010", periods=72)})
    assert [len(test) for _, test in trial(X, cv=3, horizon="2 weeks").folds] == [14] * 3


def test_labels_in_a_frame_keep_their_order():
    labels = pd.cut(Y, 3, labels=["low", "middle", "high"])
    found = Trial.of({"mine": DummyClassifier()}, Y[:, None], pd.DataFrame({"rank": labels}), None, None, 0)
    assert found.order.categories.tolist() == ["low", "middle", "high"]

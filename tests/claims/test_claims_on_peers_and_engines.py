"""What the pages on time series, large data and moving from scikit-learn say, against behaviour."""

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import bayeskern as bk
from bayeskern.kernels import RBF

rng = np.random.default_rng(0)
X, X_new = rng.uniform(0, 5, (20, 1)), rng.uniform(0, 5, (5, 1))
y = 30 * np.sin(X[:, 0]) + rng.normal(size=20)


def ours(kernel, y):
    model = bk.GPRegressor(kernel, noise_variance=2.0, mean="zero", max_steps=0)
    return np.array(model.fit(X, y).predict(X_new, return_std=True))


def theirs(weight, y):
    model = GaussianProcessRegressor(weight * kernels.RBF(0.7) + kernels.WhiteKernel(2.0), optimizer=None)
    return np.array(model.fit(X, y).predict(X_new, return_std=True))


def test_a_lone_kernel_matches_scikit_learn_only_with_a_written_weight():
    np.testing.assert_allclose(ours(1 * RBF(0.7), y), theirs(1.0, y), rtol=1e-6)
    np.testing.assert_allclose(ours(RBF(0.7), y), theirs(np.mean(y**2), y), rtol=1e-6)


def test_each_of_two_targets_multiplies_the_weight_by_its_own_variance():
    Y = np.column_stack([y, 3 * np.cos(X[:, 0])])
    expected = np.stack([theirs(4 * column.var(), column) for column in Y.T], axis=-1)
    np.testing.assert_allclose(ours(4 * RBF(0.7), Y), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("columns", "settings", "reason"),
    [(2, {}, "no room"), (2, {"n_inducing": 8}, "a setting"), (129, {}, "this shape")],
)
def test_auto_takes_inducing_points_without_a_trial(columns, settings, reason):
    table = np.random.default_rng(0).normal(size=(3001, columns))
    report = bk.GPRegressor(max_steps=0, random_state=0, **settings).fit(table, table[:, 0]).fit_report_
    assert report.inference == "sparse" and reason in report.reason and "trial" not in report


def test_the_parts_of_a_gaussian_forecast_add_up_to_it_but_for_a_constant():
    months = pd.date_range("2020", periods=36, freq="MS")
    sales = 50 + np.arange(36) + 5 * np.sin(np.arange(36) * np.pi / 6)
    model = bk.BayesianMKLRegressor(likelihood="gaussian", max_steps=3, random_state=0)
    parts = model.fit(months[:30], sales[:30]).predict_components(months)
    assert np.ptp(model.predict(months) - sum(mean for mean, _ in parts.values())) < 1e-6


@pytest.mark.parametrize(("months", "has_season"), [(14, False), (16, True)])
def test_a_yearly_season_needs_about_fifteen_months(months, has_season):
    dates = pd.date_range("2020", periods=months, freq="MS")
    model = bk.BayesianMKLRegressor(max_steps=0, random_state=0).fit(dates, y[:months])
    assert ("yearly season" in model.kernel_names_) == has_season

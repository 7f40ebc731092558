"""What docs/models.md says about the units of fitted attributes, and docs/theory about the strategies."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayeskern as bk
from bayeskern.kernels import RBF

rng = np.random.default_rng(0)
X = rng.uniform(0, 60, (40, 1))
y = np.sin(X[:, 0] / 10) + rng.normal(0, 0.1, 40)


def untrained(X, y, kernel=None, **arguments):
    return bk.GPRegressor(kernel, max_steps=0, random_state=0, **arguments).fit(X, y)


def test_with_one_target_and_normal_noise_attributes_are_in_the_units_of_the_data():
    small, large = untrained(X, y), untrained(10 * X, 1000 * y)
    assert large.kernel_.lengthscale.item() == pytest.approx(10 * small.kernel_.lengthscale.item())
    assert large.kernel_weights_ == pytest.approx(1000**2 * small.kernel_weights_)
    assert large.noise_variance_ == pytest.approx(1000**2 * small.noise_variance_)


def test_a_kernel_without_a_weight_starts_at_the_variance_of_the_target():
    assert untrained(X, y, RBF(10.0)).kernel_weights_ == pytest.approx(y.var())
    assert untrained(X, y, 1.0 * RBF(10.0)).kernel_weights_ == pytest.approx(1.0)


def test_with_two_targets_a_weight_is_in_units_of_each_variance_but_the_noise_is_not():
    both = untrained(X, np.c_[y, 1000 * y], 5.0 * RBF(10.0))
    _, far_away = both.predict([[1e4]], return_std=True, noise=False)
    assert both.kernel_weights_ == pytest.approx(5.0)
    assert far_away[0] ** 2 == pytest.approx(5.0 * y.var() * np.array([1, 1000**2]))
    assert both.noise_variance_[1] == pytest.approx(1000**2 * both.noise_variance_[0])


def test_the_weight_of_a_model_of_counts_is_a_variance_of_the_log_rate():
    counts = np.round(1000 * np.exp(y))
    weight = untrained(X, counts, likelihood="poisson").kernel_weights_
    assert weight == pytest.approx(np.mean(np.log(counts / counts.mean()) ** 2), rel=0.02)


def test_a_lengthscale_on_dates_is_in_seconds():
    dates = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=40)})
    on_dates, on_days = (untrained(table, np.sort(y)) for table in (dates, np.arange(40.0)[:, None]))
    assert on_dates.kernel_.lengthscale.item() == pytest.approx(86_400 * on_days.kernel_.lengthscale.item())


def test_the_objective_of_span_bound_is_the_smoothed_estimate_of_the_theory_page():
    signs, C, kernel = np.sign(y), 2.0, RBF(bk.fixed(10.0))
    model = bk.MKLClassifier([kernel], "SpanBound", C=C).fit(X, signs)
    alpha = C * (1 - signs * model.decision_function(X))  # of the squared hinge, where it is positive
    support = alpha > 1e-4
    alpha, ones = alpha[support], np.ones((support.sum(), 1))
    H = np.block([[kernel.gram(X[support]) + np.eye(len(alpha)) / C, ones], [ones.T, 0]])
    E = np.r_[0.1 / alpha, 0]
    drops = np.zeros(len(X))
    drops[support] = alpha * (1 / np.linalg.inv(H + np.diag(E)).diagonal() - E)[:-1]
    assert model.fit_report_.objective == pytest.approx(expit(5 * (drops - 1)).mean(), rel=1e-3)

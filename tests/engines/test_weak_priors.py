"""Left-out values get pooled priors, and a posterior where rows are few."""

import warnings

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import bayeskern as bk
from bayeskern.kernels import RBF, Linear

slow = pytest.mark.slow


def bowl(X):
    return X.sum(1) + (X**2).sum(1) / 2


def wave(X):
    return np.sin(2 * X[:, 0]) + X[:, -1]


def table(f, rows, columns, noise, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows + 300, columns))
    y = f(X) + noise * rng.normal(size=len(X))
    return X[:rows], y[:rows], X[rows:], y[rows:]


def coverage(model, X, y):
    low, high = model.predict_interval(X)
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize(
    "model",
    [
        bk.GPRegressor(),
        pytest.param(bk.GPRegressor(inference="sparse", random_state=0), marks=slow),
        pytest.param(bk.GPRegressor(inference="iterative"), marks=slow),
        pytest.param(bk.BayesianMKLRegressor([RBF(), Linear()], random_state=0), marks=slow),
    ],
)
def test_thirty_columns_that_are_alike_are_pooled(model):
    X, y, new, truth = table(bowl, 60, 30, 0.5)
    least = 0.6 if model.inference == "sparse" else 0.7  # its sites lag behind the lengthscales
    assert model.fit(X, y).score(new, truth) > least and coverage(model, new, truth) > 0.9


@slow
@pytest.mark.parametrize("columns", [100, 1000])
def test_a_hundred_rows_of_many_columns_have_honest_intervals(columns):
    X, y, new, truth = table(wave, 100, columns, 0.3)
    model = bk.GPRegressor().fit(X, y)
    assert coverage(model, new, truth) > 0.88 and model.score(new, truth) > 0.5


@pytest.mark.parametrize(("rows", "tables"), [(8, 3), *(pytest.param(n, 20, marks=slow) for n in (3, 8, 20))])
def test_a_handful_of_rows_has_honest_intervals(rows, tables):
    splits = [table(wave, rows, 2, 0.3, seed) for seed in range(tables)]
    assert np.mean([coverage(bk.GPRegressor().fit(X, y), *new) for X, y, *new in splits]) > 0.85


def test_three_rows_warn_unless_the_noise_is_known():
    X, y, *_ = table(wave, 3, 1, 0.3)
    with pytest.warns(bk.PoorFitWarning, match="cannot be told from 3 rows"):
        bk.GPRegressor().fit(X, y)
    assert bk.GPRegressor(noise_variance=bk.fixed(0.09)).fit(X, y).fit_report_.signs == ()


def test_the_posterior_of_the_mean_is_the_closed_form():
    X, y, *_ = table(wave, 6, 1, 0.3)
    model = bk.GPRegressor(bk.fixed(1.0) * RBF(bk.fixed(1.0)), noise_variance=bk.fixed(0.1)).fit(X, y)
    solved = np.linalg.solve(kernels.RBF(1.0)(X) + 0.1 * np.eye(6), np.ones(6))
    prior_precision = (2.5 * y.std()) ** -2
    precision = solved.sum() + prior_precision
    mean = (solved @ y + prior_precision * y.mean()) / precision
    far_mean, far_deviation = model.predict([[1e3]], return_std=True, noise=False)
    assert far_mean[0] == pytest.approx(mean, abs=0.4 * precision**-0.5)
    assert np.sqrt(far_deviation[0] ** 2 - 1) == pytest.approx(precision**-0.5, rel=0.3)


def test_few_rows_give_the_same_model_every_time_and_in_any_units():
    X, y, new, _ = table(wave, 12, 2, 0.3)
    plain = bk.GPRegressor().fit(X, y).predict(new, return_std=True)
    mean, deviation = bk.GPRegressor().fit(1e3 * X + 5, 1e-3 * y).predict(1e3 * new + 5, return_std=True)
    np.testing.assert_allclose([1e3 * mean, 1e3 * deviation], plain, atol=1e-5)


def test_given_values_get_no_prior():
    X, y, new, _ = table(wave, 12, 1, 0.3)
    ours = bk.GPRegressor(1.0 * RBF(1.0), noise_variance=0.1, mean="zero").fit(X, y)
    theirs = GaussianProcessRegressor(1.0 * kernels.RBF(1.0) + kernels.WhiteKernel(0.1)).fit(X, y)
    np.testing.assert_allclose(*(m.predict(new, return_std=True) for m in (ours, theirs)), atol=1e-3)


def test_point_estimates_of_a_long_table_are_pooled_too():
    X, y, *_ = table(wave, 120, 4, 0.3)
    model = bk.GPRegressor().fit(X, y)
    logs = np.log(model.kernel_.lengthscale.detach().numpy() / X.std(0))
    pooling = (stats.norm.logpdf(logs, logs.mean(), 1.5) - stats.norm.logpdf(0, 0, 1.5)).sum()
    with pyro.get_param_store().scope(), torch.no_grad():
        loss = pyro.infer.Trace_ELBO().loss(model.model_.model, model.model_.guide, *model.to_tensors(X, y))
    assert -loss == pytest.approx(model.log_marginal_likelihood_ + pooling)
    assert logs[[1, 2]].min() > logs[0] + 2  # columns that say nothing still fall away


def test_a_warm_start_averages_until_the_rows_are_many(tmp_path):
    X, y, new, _ = table(wave, 120, 1, 0.3)
    model = bk.GPRegressor(warm_start=True).fit(X[:10], y[:10])
    model.save(tmp_path / "model")
    opened = bk.load(tmp_path / "model").set_params(max_steps=0).fit(X[:10], y[:10])
    np.testing.assert_allclose(*(m.predict(new, return_std=True) for m in (model, opened)), atol=1e-8)
    with warnings.catch_warnings(action="error"):
        afresh = bk.GPRegressor().fit(X, y)
        model.fit(X, y)
    np.testing.assert_allclose(*(m.predict(new, return_std=True) for m in (model, afresh)), atol=0.01)


@pytest.mark.parametrize("inference", ["exact", "iterative"])
def test_a_function_without_noise_is_still_interpolated(inference):
    X = np.linspace(0, 1, 14)[:, None]
    for y in (np.sin(6 * X[:, 0]), np.full(14, 1e6)):
        np.testing.assert_allclose(bk.GPRegressor(inference=inference).fit(X, y).predict(X), y, atol=1e-3)


def test_a_brief_warm_start_with_a_new_category_still_averages():
    X, y, *_ = table(bowl, 350, 20, 0.5)
    X = pd.DataFrame(X).add_prefix("x").assign(shop=np.resize(["p", "q"], len(X)))
    model = bk.GPRegressor(warm_start=True, max_steps=100).fit(X[:50], y[:50])
    X.loc[50, "shop"] = "new"
    model.set_params(max_steps=30).fit(X[:51], y[:51])
    assert coverage(model, X[51:], y[51:]) > 0.9
    with pytest.raises(ValueError, match="'shop' now has no values"):
        model.fit(X[:51].assign(shop=None), y[:51])


def test_a_short_even_series_does_not_lose_its_noise(rng):
    X, new = np.linspace(0, 10, 35)[:, None], rng.uniform(0, 10, (300, 1))
    y, truth = (np.sin(3 * x[:, 0]) + 0.1 * rng.normal(size=len(x)) for x in (X, new))
    assert coverage(bk.GPRegressor().fit(X, y), new, truth) > 0.85

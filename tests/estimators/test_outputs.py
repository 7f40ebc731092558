"""Gaps and correlated outputs, against separate fits and the formula of Bonilla et al. (2008)."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import elbo, with_slow
from scipy import stats

import bayeskern as bk
from bayeskern.kernels import RBF, Coregional, Spectrum

LOADINGS = np.array([1.0, 200.0, -1.0])


@pytest.fixture
def three(rng):
    """X, the outputs f, 200f and −f with gaps in the last two, and their errors' units there."""
    X = np.linspace(0, 8, 40)[:, None]
    truth = np.sin(2 * X) * LOADINGS + [0, 1000, 0]
    Y = truth + 0.05 * rng.normal(size=truth.shape) * LOADINGS
    Y[5:20, 1] = Y[22:37, 2] = np.nan
    return X, Y, truth


def error_in_gaps(predicted, Y, truth):
    return np.sqrt(np.mean(((predicted - truth) / LOADINGS)[np.isnan(Y)] ** 2))


def test_independent_outputs_with_gaps_equal_separate_fits(three):
    X, Y, _ = three
    settings = {"noise_variance": bk.fixed([0.01, 400.0, 0.02]), "mean": "zero", "max_steps": 0}
    together = bk.GPRegressor(1.0 * RBF(1.0), **settings).fit(X, Y)
    total, (means, deviations) = 0.0, together.predict(X, return_std=True)
    for column, scale in enumerate(together.likelihood_._scales.tolist()):
        rows, settings["noise_variance"] = ~np.isnan(Y[:, column]), bk.fixed(together.noise_variance_[column])
        alone = bk.GPRegressor(scale**2 * RBF(1.0), **settings).fit(X[rows], Y[rows, column])
        expected = alone.predict(X, return_std=True)
        np.testing.assert_allclose([means[:, column], deviations[:, column]], expected, atol=1e-5 * scale)
        total += alone.log_marginal_likelihood_
    assert together.log_marginal_likelihood_ == pytest.approx(total, abs=1e-4)
    by_column = stats.norm(means, deviations).logpdf(Y)
    np.testing.assert_allclose(together.log_density(X, Y), np.nansum(by_column, 1))


def test_correlated_outputs_follow_the_formula(three):
    X, Y, _ = three
    model = bk.GPRegressor(RBF(1.0), outputs="correlated", max_steps=5).fit(X, Y)
    scales, between = (
        model.likelihood_._scales.numpy(),
        next(k for k in model.model_.modules() if isinstance(k, Coregional)),
    )
    B = between.matrix.detach().numpy() * np.outer(scales, scales)
    np.testing.assert_allclose(model.output_correlation_, B / np.sqrt(np.outer(B.diagonal(), B.diagonal())))

    new, seen = np.array([[2.1], [9.0]]), np.flatnonzero(~np.isnan(Y))
    K = np.kron(model.kernel_.gram(np.r_[X, new]), B) + np.diag(np.tile(model.noise_variance_, 42))
    prior_mean, rest = np.tile(model.predict([[1e6]])[0], 42), np.arange(120, 126)
    training = stats.multivariate_normal(prior_mean[seen], K[np.ix_(seen, seen)])
    assert model.log_marginal_likelihood_ == pytest.approx(training.logpdf(Y.flat[seen]))
    gain = np.linalg.solve(training.cov, K[np.ix_(seen, rest)]).T
    mean = prior_mean[rest] + gain @ (Y.flat[seen] - training.mean)
    covariance = K[np.ix_(rest, rest)] - gain @ K[np.ix_(seen, rest)]

    own_mean, own_covariance = model.predict(new, return_cov=True)
    np.testing.assert_allclose(own_mean.ravel(), mean)
    np.testing.assert_allclose(own_covariance[..., 1], covariance[1::3, 1::3])
    samples, deviations = model.sample_y(new, 20_000).reshape(6, -1), covariance.diagonal() ** 0.5
    np.testing.assert_allclose(np.corrcoef(samples), covariance / np.outer(deviations, deviations), atol=0.03)
    density = model.posterior(new, noise=True).log_prob(torch.tensor(samples[:, 0]).view(2, 3))
    assert density.item() == pytest.approx(stats.multivariate_normal(mean, covariance).logpdf(samples[:, 0]))


CORRELATED = {
    "exact": (bk.GPRegressor, {}),
    "default model": (bk.BayesianMKLRegressor, {}),
    "own kernels": (bk.BayesianMKLRegressor, {"kernels": ["RBF", "Linear"]}),
    "deep": (bk.DeepGPRegressor, {"kernel": "RBF"}),
    "student": (bk.GPRegressor, {"likelihood": "student_t"}),
    **{name: (bk.GPRegressor, {"inference": name}) for name in ("sparse", "iterative", "vecchia")},
}


@pytest.mark.parametrize("name", with_slow(CORRELATED, set(CORRELATED) - {"exact"}))
def test_each_output_fills_the_gaps_in_the_others(name, three):
    (X, Y, truth), (estimator, settings) = three, CORRELATED[name]
    model = estimator(outputs="correlated", random_state=0, **settings).fit(X, Y)
    assert error_in_gaps(model.predict(X), Y, truth) < 0.08
    np.testing.assert_allclose(model.output_correlation_[0], [1, 1, -1], atol=0.02)
    assert model.fit_report_.signs == () and model.score(X, Y) > 0.98
    assert model.diagnose(X, Y).scores.r2.model == pytest.approx(model.score(X, Y))
    x, y = model.to_tensors(X, Y)
    assert len(x) == np.isfinite(Y).sum() and elbo(model.model_, x, y, None).loss().isfinite()
    assert model.summary().loc["column"].index.tolist() == [0]
    assert (
        np.ptp(model.predict(X) - sum(part for part, _ in model.predict_components(X).values()), 0).max()
        < 1e-6
    )


@pytest.mark.slow
def test_correlated_outputs_take_objects_missing_cells_a_mean_and_a_warm_start(three):
    X, Y, _ = three
    table = pd.DataFrame({"x": X[:, 0], "dna": ["ACGT"[i % 4] + "ACGT"[i % 3] * 2 for i in range(40)]})
    table.loc[3, "x"], kernel = np.nan, RBF().on("x") + Spectrum(2).on("dna")
    model = bk.GPRegressor(kernel, outputs="correlated", mean="zero", max_steps=5, warm_start=True)
    model.fit(table[:30], Y[:30]).predict(table[:30])
    new = model.fit(table, Y).predict(rows := table[2:5].assign(dna="TTTG"), return_std=True)
    np.testing.assert_allclose(model.sample_y(rows, 10_000).std(-1), new[1], rtol=0.05)
    linear = bk.GPRegressor(outputs="correlated", mean=torch.nn.Linear(1, 3).double(), max_steps=2)
    assert linear.fit(X, Y).predict(X).shape == (40, 3)


def test_the_kernel_on_a_long_table(three):
    X, Y, truth = three
    scaled = pd.DataFrame((Y - [0, 1000, 0]) / [1, 100, 1], columns=["b", "c", "a"])
    long = scaled.assign(x=X[:, 0]).melt("x", var_name="output")
    seen, kernel = long.dropna(), RBF().on("x") * Coregional().on("output")
    model = bk.GPRegressor(kernel).fit(seen[["x", "output"]], seen.value)
    predicted = model.predict(long[["x", "output"]]).reshape(3, -1).T * [1, 100, 1] + [0, 1000, 0]
    assert error_in_gaps(predicted, Y, truth) < 0.08
    B = model.kernel_[0][1].kernel.kernel.matrix.detach()
    np.testing.assert_allclose(B, np.outer([-1, 1, 2], [-1, 1, 2]) / 2, atol=0.1)
    _, deviations = model.predict(pd.DataFrame({"x": 1.0, "output": ["a", "new"]}), return_std=True)
    assert deviations[1] > 5 * deviations[0]


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"outputs": "joint"}, [[0, 1], [1, 2]], "Unknown outputs 'joint'"),
        ({}, [[0, np.nan], [1, np.nan]], "Column 1 of y has no values"),
        ({}, [0, np.nan], "first at row 1. Drop those rows"),
        ({"outputs": "correlated", "likelihood": "heteroscedastic"}, [[0, 1], [1, 2]], "one latent function"),
    ],
)
def test_bad_input_names_the_cure(settings, y, message):
    with pytest.raises(ValueError, match=message):
        bk.GPRegressor(**settings).fit([[0], [1]], y)

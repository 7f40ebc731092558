"""The Student-t and Poisson likelihoods, against quadrature and on hard targets."""

import numpy as np
import pytest
import torch
from conftest import elbo
from scipy import integrate, special, stats

import bayeskern as bk
from bayeskern.kernels import Constant
from bayeskern_likelihoods.distributions import NormalPlusT, PoissonLogNormal

X = np.random.default_rng(0).uniform(-2, 2, (60, 1))
F = np.sin(2 * X[:, 0])


def numbers(*values):
    return (torch.tensor(value, dtype=torch.float64) for value in values)


@pytest.mark.parametrize(("variance", "df"), [(1e-4, 2.1), (1.0, 4.0), (30.0, 3.0), (0.5, 90.0)])
def test_normal_plus_t_matches_quadrature(variance, df):
    ours, t = NormalPlusT(*numbers(0.0, variance, 0.5, df)), stats.t(df, scale=0.5)
    z = np.linspace(-12, 12, 20_001)
    for y in (0.1, -3.0, 300.0):
        residuals, weights = y - variance**0.5 * z, stats.norm.pdf(z) * (z[1] - z[0])
        assert ours.log_prob(*numbers(y)) == pytest.approx(np.log(t.pdf(residuals) @ weights), abs=1e-4)
        assert ours.cdf(*numbers(y)) == pytest.approx(t.cdf(residuals) @ weights, abs=1e-5)


@pytest.mark.parametrize(
    ("loc", "variance", "y"),
    [
        (-3, 4, 0),
        (0, 0.1, 1),
        (0, 0.3, 0),
        (1, 1, 40),
        (3, 1e-3, 17),
        (14, 1e-8, 1_203_000),
        (14, 0.01, 10**6),
    ],
)
def test_poisson_log_normal_matches_quadrature(loc, variance, y):
    ours, z = PoissonLogNormal(*numbers(loc, variance)), np.linspace(-9, 9, 20_001)
    given, weights = stats.poisson(np.exp(loc + variance**0.5 * z)), stats.norm.pdf(z) * (z[1] - z[0])
    assert ours.log_prob(*numbers(y)) == pytest.approx(np.log(given.pmf(y) @ weights), abs=1e-4)
    assert ours.cdf(*numbers(y)) == pytest.approx(given.cdf(y) @ weights, abs=1e-5)


def test_one_rate_matches_quadrature():
    y = np.array([3, 0, 5, 2, 4, 1, 2, 6])
    model = bk.GPRegressor(bk.fixed(2.0) * Constant(), likelihood="poisson", mean="zero", max_steps=0)

    def moment(extra):
        return integrate.quad(lambda f: np.exp((23 + extra) * f - 8 * np.exp(f) - f * f / 4), -5, 5)[0]

    assert model.fit(np.zeros((8, 1)), y).predict([[0.0]]) == pytest.approx(moment(1) / moment(0), rel=2e-3)
    evidence = np.log(moment(0) / (4 * np.pi) ** 0.5) - special.gammaln(y + 1).sum()
    assert 0 < evidence + elbo(model.model_, *model.to_tensors(np.zeros((8, 1)), y), 8).loss() < 0.02


def test_the_rates_of_one_gp_are_a_plain_log_normal():
    model = bk.GPRegressor(likelihood="poisson", max_steps=0).fit(X, np.exp(1 + F).round())
    rates = model.predict_dist(X, noise=False)
    assert isinstance(rates, torch.distributions.LogNormal)
    np.testing.assert_allclose([rates.mean, rates.stddev], model.predict(X, return_std=True, noise=False))


@pytest.mark.parametrize(("log_rate", "error"), [(3 + F, 0.1), (14 + F, 0.005), (10 + 6 * F, 0.05)])
def test_rates_are_found_for_counts_of_any_size(log_rate, error):
    y = np.random.default_rng(1).poisson(np.exp(log_rate))
    model = bk.GPRegressor(likelihood="poisson", max_steps=40, random_state=0).fit(X, y)
    assert np.std(np.log(model.predict(X)) - log_rate) < error
    assert not model.fit_report_.rollbacks


def test_outliers_of_any_size_and_units_change_nothing():
    clean = F + 0.1 * np.random.default_rng(1).normal(size=60)
    model = bk.GPRegressor(likelihood="student_t", n_inducing=16, max_steps=60, random_state=0)
    near, far = (model.fit(X, clean + size * (np.arange(60) < 8)).predict(X) for size in (1e3, 1e12))
    assert np.sqrt(np.mean((far - F) ** 2)) < 0.06
    assert model.degrees_of_freedom_ < 3 and model.noise_scale_ == pytest.approx(0.1, rel=0.5)
    np.testing.assert_allclose(near, far, atol=0.02)
    moved = model.fit(X, 1e-5 * (clean + 1e3 * (np.arange(60) < 8)) + 7).predict(X)
    np.testing.assert_allclose((moved - 7) * 1e5, near, atol=1e-3)

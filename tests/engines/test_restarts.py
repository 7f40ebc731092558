"""Fits that would stick at a poor optimum, or creep towards a good one."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from statsmodels.datasets import co2
from torch.distributions import Uniform

import bayeskern as bk
from bayeskern.kernels import RBF, Matern, Periodic

slow = pytest.mark.slow


def sine(rows=50):
    X = np.linspace(0, 10, rows)[:, None]
    return X, np.sin(2 * X[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=rows)


@pytest.mark.parametrize("lengthscale", [5.0, 1e-3, 1e4])
def test_a_given_lengthscale_that_is_far_off_still_reaches_the_optimum(lengthscale):
    X, y = sine()
    best = GaussianProcessRegressor(1.0 * kernels.RBF(1.0) + kernels.WhiteKernel(0.01)).fit(X, y)
    model = bk.GPRegressor(RBF(lengthscale)).fit(X, y)
    assert model.log_marginal_likelihood_ > best.log_marginal_likelihood_value_ - 0.01


@slow
@pytest.mark.parametrize(
    ("rows", "model"),
    [
        (20, bk.GPRegressor(RBF(5.0))),
        (50, bk.GPRegressor(RBF(5.0), inference="sparse", random_state=0)),
        (50, bk.BayesianMKLRegressor([RBF(5.0), "Linear"], random_state=0)),
    ],
)
def test_so_does_every_other_model(rows, model):
    X, y = sine(rows)
    assert model.fit(X, y).score(X, np.sin(2 * X[:, 0])) > 0.95


def test_a_sum_fits_no_worse_than_any_of_its_terms():
    X = np.arange(300.0)[:, None]
    covariance = kernels.Matern(6.0, nu=2.5)(X) + 3e-4 * np.eye(len(X))
    for seed in range(2):
        y = np.linalg.cholesky(covariance) @ np.random.default_rng(seed).normal(size=len(X))
        both, *alone = (
            bk.GPRegressor(kernel).fit(X, y).log_marginal_likelihood_
            for kernel in (Matern(2.5) + Matern(0.5), Matern(2.5), Matern(0.5))
        )
        assert both > max(alone) - 0.01


@pytest.mark.filterwarnings("ignore::bayeskern.PoorFitWarning")
def test_random_restarts_find_a_period_that_the_start_misses():
    X, y = sine()
    once, again = (bk.GPRegressor(Periodic(1.3), n_restarts=n, random_state=0).fit(X, y) for n in (0, 12))
    assert once.score(X, y) < 0.5 and again.score(X, y) > 0.95
    assert again.fit_report_.converged
    assert again.fit_report_.losses[-1] == pytest.approx(-again.log_marginal_likelihood_, abs=0.01)


@pytest.mark.parametrize("estimator", [bk.GPClassifier, bk.DeepGPClassifier, bk.BayesianMKLClassifier])
def test_every_estimator_takes_restarts_and_refuses_nonsense(estimator):
    X, y = sine(20)
    assert estimator(n_restarts=1, max_steps=3).fit(X, y > 0).fit_report_.steps in (3, 6)
    with pytest.raises(ValueError, match="n_restarts"):
        estimator(n_restarts=-1).fit(X, y > 0)


def test_a_value_that_ends_on_its_bound_is_named():
    X, y = sine()
    with pytest.warns(bk.PoorFitWarning, match=r"lengthscale has ended at 0\.5, which is the edge"):
        bk.GPRegressor(RBF(bk.Parameter(0.3, prior=Uniform(0.1, 0.5)))).fit(X, y)
    inside = bk.GPRegressor(RBF(bk.Parameter(0.3, prior=Uniform(0.1, 5.0)))).fit(X, y)
    assert inside.fit_report_.signs == ()
    with pytest.warns(bk.PoorFitWarning, match="as far as a fit can move it"):
        bk.GPRegressor(1.0 * RBF(), noise_variance=1.0).fit(X, 1e6 * y)


class Cauchy(bk.Kernel):
    standardize = True

    def __init__(self):
        super().__init__()
        self.width = bk.Parameter.of(None, "width")

    def forward(self, x, z):
        return 1 / (1 + (x.unsqueeze(-2) - z.unsqueeze(-3)).square().sum(-1) / self.width)


@pytest.mark.parametrize("kernel", [None, pytest.param(Cauchy(), marks=slow)])
def test_random_features_converge_on_targets_without_noise(kernel):
    X = np.random.default_rng(0).uniform(size=(300, 2))
    y = np.sin(4 * X[:, 0]) + X[:, 1] ** 2
    model = bk.GPRegressor(kernel, inference="features", max_steps=100, random_state=0).fit(X[:200], y[:200])
    assert model.fit_report_.converged and np.std(model.predict(X[200:]) - y[200:]) < 2e-3


def test_a_season_on_a_steep_trend_is_not_taken_for_noise():
    monthly = co2.load_pandas().data.co2.resample("MS").mean().dropna()[:300]
    assert bk.GPRegressor().fit(monthly.index.to_frame(), monthly).noise_variance_ < 0.3

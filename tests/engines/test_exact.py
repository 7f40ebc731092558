import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from torch.distributions import LogNormal, MultivariateNormal

import bayeskern as bk
from bayeskern.kernels import RBF, ArcCosine, Linear, Matern, Periodic
from bayeskern.linalg import marginal


def test_given_values_predict_as_scikit_learn(wave, rng):
    X, y = wave
    new, new_y = rng.normal(size=(7, 3)), rng.normal(size=7)
    kernel = 2 * Matern(2.5, [0.7, 2.0, 5.0]) + 0.5 * RBF(3.0)
    ours = bk.GPRegressor(kernel, noise_variance=0.03, mean="zero", max_steps=0).fit(X, y)
    their_kernel = 2 * sk.Matern([0.7, 2.0, 5.0], nu=2.5) + 0.5 * sk.RBF(3.0) + sk.WhiteKernel(0.03)
    theirs = GaussianProcessRegressor(their_kernel, alpha=0, optimizer=None).fit(X, y)

    assert ours.log_marginal_likelihood_ == pytest.approx(theirs.log_marginal_likelihood_value_, rel=1e-10)
    for option in ("return_std", "return_cov"):
        for a, b in zip(
            ours.predict(new, **{option: True}), theirs.predict(new, **{option: True}), strict=True
        ):
            np.testing.assert_allclose(a, b, atol=1e-9)
    normal = stats.norm(*theirs.predict(new, return_std=True))
    np.testing.assert_allclose(ours.log_density(new, new_y), normal.logpdf(new_y), rtol=1e-8)
    np.testing.assert_allclose(ours.predict_interval(new, 0.8), normal.interval(0.8), rtol=1e-8)
    np.testing.assert_allclose(ours.predict(new, return_std=True, noise=False)[1] ** 2, normal.var() - 0.03)


def test_the_fit_finds_scikit_learns_optimum(wave):
    X, y = wave[0][:, :2], wave[1]
    ours = bk.GPRegressor(RBF([1.0, 1.0]), mean="zero").fit(X, y)
    theirs = GaussianProcessRegressor(1.0 * sk.RBF([1.0, 1.0]) + sk.WhiteKernel(0.1), alpha=0).fit(X, y)
    assert ours.fit_report_.converged
    assert ours.log_marginal_likelihood_ == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-4)
    found = [*ours.kernel_weights_, *ours.kernel_.lengthscale.tolist(), ours.noise_variance_]
    np.testing.assert_allclose(found, np.exp(theirs.kernel_.theta), rtol=1e-2)
    assert ours.fit_report_.losses.min() == pytest.approx(-ours.log_marginal_likelihood_)


@pytest.mark.parametrize("tile", [7, 1000])
@pytest.mark.parametrize(
    "kernel",
    [
        Matern(1.5, [1.0, 2.0, 3.0]),
        2 * RBF() * Periodic(2.0).on(0) + 0.5 * Linear() + 1 * (ArcCosine(1, 1.0, 0.5) @ RBF()),
        RBF().warp(torch.nn.Linear(3, 2).double()),
    ],
    ids=repr,
)
def test_closed_form_gradient_equals_autograd(kernel, tile, wave, monkeypatch):
    monkeypatch.setattr("bayeskern.linalg.tiles.CPU_TILE", tile)
    x, y = (torch.tensor(array[:30], requires_grad=True) for array in wave)
    noise = torch.linspace(0.1, 0.3, 30, dtype=torch.float64, requires_grad=True)
    ours = marginal.log_marginal(kernel, x, noise, y[:, None])
    plain = MultivariateNormal(0 * y.detach(), kernel(x) + noise.diag()).log_prob(y)
    leaves = [x, y, noise, *kernel.parameters()]
    torch.testing.assert_close(ours, plain)
    gradients = (torch.autograd.grad(3 * value, leaves, materialize_grads=True) for value in (ours, plain))
    torch.testing.assert_close(*gradients)


def test_a_prior_gives_the_posterior_mode(wave):
    X, y = wave[0][:, :1], wave[1]
    kernel = bk.fixed(1.0) * RBF(bk.Parameter(1.0, prior=LogNormal(0.5, 0.1)))
    fitted = bk.GPRegressor(kernel, noise_variance=bk.fixed(0.3), mean="zero").fit(X, y)
    grid = np.linspace(0.5, 2.5, 401)
    log_posterior = [
        stats.multivariate_normal(cov=sk.RBF(scale)(X) + 0.3 * np.eye(len(X))).logpdf(y)
        + stats.lognorm(0.1, scale=np.exp(0.5)).logpdf(scale)
        for scale in grid
    ]
    assert fitted.kernel_.lengthscale.item() == pytest.approx(grid[np.argmax(log_posterior)], abs=0.005)
    assert (fitted.kernel_weights_[0], fitted.noise_variance_) == (1.0, 0.3)


def test_components_separate_trend_from_season(rng):
    years = np.sort(rng.uniform(1990, 2000, 150))[:, None]
    y = 350 + 1.5 * (years[:, 0] - 1990) + 3 * np.sin(2 * np.pi * years[:, 0]) + 0.2 * rng.normal(size=150)
    kernel = (RBF() + Linear()).named("trend") + (Periodic(period=1.0) * RBF()).named("season")
    fitted = bk.GPRegressor(kernel).fit(years, y)
    future = np.linspace(2000, 2002, 40, endpoint=False)[:, None]
    parts = fitted.predict_components(future)
    season, wave = parts["season"][0], 3 * np.sin(2 * np.pi * future[:, 0])
    np.testing.assert_allclose(season - season.mean(), wave, atol=0.3)
    np.testing.assert_allclose(fitted.predict(future), 350 + 1.5 * (future[:, 0] - 1990) + wave, atol=0.4)
    assert np.ptp(fitted.predict(future) - season - parts["trend"][0]) < 1e-8


@pytest.mark.parametrize(
    ("cycles", "inference"), [(3, "exact"), (12, "exact"), (25, "exact"), (12, "sparse")]
)
@pytest.mark.slow
def test_fast_wiggles_are_not_taken_for_noise(cycles, inference, rng):
    x = rng.uniform(0, 1, (200, 1))
    y = np.sin(2 * np.pi * cycles * x[:, 0]) + 0.1 * rng.normal(size=200)
    fitted = bk.GPRegressor(RBF(), inference=inference, n_inducing=64, max_steps=4000, random_state=0).fit(
        x, y
    )
    assert fitted.noise_variance_ == pytest.approx(0.01, rel=0.5)


def test_repeated_rows_without_noise_report_their_jitter():
    x = np.repeat(np.linspace(0, 1, 10), 2)[:, None]
    fitted = bk.GPRegressor(RBF(0.3), noise_variance=0).fit(x, np.sin(3 * x[:, 0]))
    assert fitted.noise_variance_ == 0
    assert 0 < fitted.fit_report_.jitter < 1e-4
    np.testing.assert_allclose(fitted.predict(x), np.sin(3 * x[:, 0]), atol=1e-3)


def test_a_mean_module_is_learned_on_a_copy(rng):
    x = rng.normal(size=(60, 1))
    line = torch.nn.Linear(1, 1)
    before = line.weight.item()
    fitted = bk.GPRegressor(bk.fixed(0.01) * RBF(bk.fixed(0.5)), mean=line)
    fitted.fit(x, 3 * x[:, 0] + 2 + 0.1 * rng.normal(size=60))
    assert fitted.predict([[100.0]])[0] == pytest.approx(302, rel=0.03)
    assert line.weight.item() == before


@pytest.mark.parametrize(
    "kernel", [(RBF() + Linear()).named("both"), (RBF() + Linear()) * RBF(), (RBF() + Linear()) ** 2], ids=str
)
def test_a_nested_sum_follows_the_targets_units(kernel, wave):
    X, y = wave
    plain, scaled = (bk.GPRegressor(kernel, max_steps=8).fit(X, unit * y).predict(X) for unit in (1, 1e5))
    np.testing.assert_allclose(scaled / 1e5, plain, atol=1e-4)


def test_the_noise_floor_is_reported_and_can_be_lowered(rng):
    X = rng.uniform(-1, 1, (100, 1))
    y = 1000 * X[:, 0] + 0.05 * rng.normal(size=100)
    assert bk.GPRegressor(Linear()).fit(X, y).fit_report_.noise_floor == pytest.approx(1e-6 * y.var())
    lowered = bk.GPRegressor(Linear(), noise_variance=1e-3).fit(X, y)
    assert lowered.noise_variance_ == pytest.approx(0.05**2, rel=0.4) and not lowered.fit_report_.noise_floor

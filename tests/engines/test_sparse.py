import numpy as np
import pytest
import torch
from conftest import elbo
from scipy import integrate, special, stats
from sklearn.datasets import load_iris, make_moons
from sklearn.model_selection import train_test_split

import bayeskern as bk
from bayeskern.kernels import RBF, Constant, Linear
from bayeskern.likelihoods import Softmax

GIVEN = {"noise_variance": 0.05, "mean": "zero", "max_steps": 0, "random_state": 0}


def bound(fitted, X, y):
    return -elbo(fitted.model_, *fitted.to_tensors(X, y), len(X)).loss().item()


@pytest.mark.parametrize(
    ("inference", "kernel"), [("sparse", 2 * RBF(1.0)), ("features", 2 * Linear(1.0) + 0.5 * Constant())]
)
def test_a_complete_basis_gives_the_exact_gp(inference, kernel, wave, rng):
    exact, approximate = (
        bk.GPRegressor(kernel, inference=i, **GIVEN).fit(*wave) for i in ("exact", inference)
    )
    new = rng.normal(size=(10, 3))
    for a, b in zip(*(m.predict(new, return_cov=True) for m in (exact, approximate)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-3)
    assert bound(approximate, *wave) == pytest.approx(exact.log_marginal_likelihood_, abs=0.01)


def test_few_inducing_points_reach_titsias_bound(wave):
    X, y = wave
    fitted = bk.GPRegressor(2 * RBF(1.5), inference="sparse", n_inducing=12, **GIVEN).fit(X, y)
    Z, k = fitted.model_.basis.points.value.detach().numpy(), fitted.kernel_.gram
    Q = k(X, Z) @ np.linalg.solve(k(Z), k(Z, X))
    collapsed = stats.multivariate_normal(cov=Q + 0.05 * np.eye(80)).logpdf(y) - np.trace(k(X) - Q) / 0.1
    assert bound(fitted, X, y) == pytest.approx(collapsed, rel=1e-4)


@pytest.mark.parametrize(
    ("inference", "dtype"), [("sparse", None), ("sparse", "float32"), ("features", None)]
)
@pytest.mark.slow
def test_minibatches_learn_the_function_and_the_noise(inference, dtype, rng):
    X = rng.normal(size=(3000, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.1 * rng.normal(size=3000)
    sizes = {"n_inducing": 48, "n_features": 96, "batch_size": 256}
    fitted = bk.GPRegressor(RBF(), inference=inference, dtype=dtype, random_state=0, **sizes)
    fitted.fit(X[:2000], y[:2000])
    low, high = fitted.predict_interval(X[2000:])
    assert fitted.fit_report_.converged
    assert fitted.noise_variance_ == pytest.approx(0.01, rel=0.2)
    assert np.mean((low < y[2000:]) & (y[2000:] < high)) == pytest.approx(0.95, abs=0.025)


def test_auto_chooses_by_size_and_likelihood(rng):
    X = rng.normal(size=(3001, 1))
    fits = [
        bk.GPRegressor(max_steps=0).fit(X[:50], X[:50, 0]),
        bk.GPRegressor(max_steps=0).fit(X, X[:, 0]),
        bk.GPClassifier(max_steps=0).fit(X[:50], X[:50, 0] > 0),
    ]
    assert [fit.fit_report_.inference for fit in fits] == ["exact", "sparse", "sparse"]


def test_one_latent_value_matches_quadrature():
    y = np.array([1] * 9 + [0] * 3)
    fitted = bk.GPClassifier(bk.fixed(2.0) * Constant(), max_steps=0).fit(np.zeros((12, 1)), y)

    def moment(extra):
        prior = stats.norm(special.ndtri(0.75), 2**0.5)
        density = lambda f: prior.pdf(f) * special.ndtr(f) ** (9 + extra) * special.ndtr(-f) ** 3  # noqa: E731
        return integrate.quad(density, -10, 10)[0]

    assert fitted.predict_proba([[0.0]])[0, 1] == pytest.approx(moment(1) / moment(0), abs=2e-3)
    assert 0 < np.log(moment(0)) - bound(fitted, np.zeros((12, 1)), y) < 0.01


def test_softmax_nodes_match_monte_carlo():
    y = torch.tensor([0, 2, 1])
    likelihood = Softmax()
    likelihood.n_classes = 3
    likelihood.initialize(y[:, None])
    mean, variance = torch.randn(3, 3).double(), 2 * torch.rand(3, 3).double()
    log_p = (mean + variance.sqrt() * torch.randn(200_000, 3, 3)).log_softmax(-1)
    expected = likelihood.expected_log_prob(y[:, None], mean[:, None], variance[:, None])[:, 0]
    torch.testing.assert_close(expected, log_p.mean(0)[range(3), y], atol=0.03, rtol=0)
    probabilities = likelihood.log_probabilities(mean[None, :, None], variance[None, :, None]).softmax(-1)
    torch.testing.assert_close(probabilities, log_p.exp().mean(0), atol=0.005, rtol=0)


@pytest.mark.parametrize("inference", ["sparse", "features"])
@pytest.mark.parametrize("data", [make_moons(300, noise=0.2, random_state=0), load_iris(return_X_y=True)])
def test_classifiers_learn(data, inference):
    X, new, y, new_y = train_test_split(*data, random_state=0)
    fitted = bk.GPClassifier(inference=inference, n_inducing=24, n_features=64, random_state=0).fit(X, y)
    assert fitted.fit_report_.converged
    assert fitted.score(new, new_y) > 0.9
    assert -fitted.log_density(new, new_y).mean() < 0.2

"""The uniform sum, against closed forms."""

import pickle

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayeskern as bk
from bayeskern.comparison.uniform import uniform_sum
from bayeskern.kernels import RBF, Linear, Matern


def test_only_the_scale_and_the_noise_are_learned(wave):
    X, y = wave
    kernels = [5 * RBF(lengthscale=1.5), Linear()]
    start = bk.GPRegressor(sum(kernels), max_steps=0).fit(X, y).kernel_
    grams = [part.gram(X) for part in start.parts]
    K = sum(gram / gram.diagonal().mean() for gram in grams) / 2

    def loss(logs):
        scale, noise = np.exp(logs)
        return -multivariate_normal(cov=scale * K + noise * np.eye(len(y))).logpdf(y)

    best = minimize(loss, [0.0, -2.0])
    model = uniform_sum(bk.BayesianMKLRegressor(kernels, mean="zero")).fit(X, y)
    np.testing.assert_allclose(model.kernel_.gram(X), np.exp(best.x[0]) * K, rtol=2e-3, atol=1e-9)
    assert model.noise_variance_ == pytest.approx(np.exp(best.x[1]), rel=2e-3)
    assert model.log_marginal_likelihood_ == pytest.approx(-best.fun, abs=1e-4)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize("kind", [bk.BayesianMKLClassifier, bk.DeepGPClassifier])
def test_shares_stay_equal_under_stochastic_steps(kind, wave):
    X, y = wave
    model = uniform_sum(kind(n_inducing=8, max_steps=10, random_state=0)).fit(X, y > 0)
    shares = model.kernel_.weights * model.kernel_._mean_diagonals(torch.tensor(X))
    np.testing.assert_allclose((shares / shares.sum()).detach(), 1 / len(shares))
    assert model.n_inducing == 8


def test_a_network_stays_at_its_start(wave):
    network = torch.nn.Linear(3, 16)
    model = uniform_sum(bk.GPRegressor(RBF().warp(network) + Matern())).fit(*wave)
    (fitted,) = (part for part in model.kernel_.modules() if isinstance(part, torch.nn.Linear))
    assert torch.equal(fitted.weight, network.weight)
    assert network.weight.requires_grad


def test_wrappers_keep_their_steps_and_lose_their_search():
    search = GridSearchCV(bk.MKLRegressor(strategy="SimpleMKL"), {"ridge": [0.1, 1.0]})
    twin = uniform_sum(TransformedTargetRegressor(make_pipeline(StandardScaler(), search)))
    assert isinstance(twin.regressor[0], StandardScaler)
    assert twin.regressor[1].strategy == "Uniform"
    assert search.estimator.strategy == "SimpleMKL"
    with pytest.raises(TypeError, match="Ridge has no bayeskern kernels"):
        uniform_sum(Ridge())

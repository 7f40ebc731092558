"""Pyro's `Predictive` on new rows, for the models that integrate f out."""

import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.distributions import LogNormal
from pyro.infer import Predictive

import bayeskern as bk
from bayeskern.kernels import RBF

X = np.linspace(0, 6, 12)[:, None]
Y = 3 * np.sin(X[:, 0])
NEW = np.array([[1.5], [4.5], [9.0], [9.1]])
NOISE = 0.01


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def fitted():
    kernel = bk.fixed(4.0) * RBF(bk.Parameter(1.0, prior=LogNormal(0, 1)))
    return bk.GPRegressor(kernel, mean="zero", noise_variance=bk.fixed(NOISE), max_steps=0).fit(X, Y)


def new_rows(estimator, y=Y):
    return estimator.to_tensors(NEW, y[: len(NEW)])[0]


def assert_drawn_from(draws, mean, covariance):
    """Whitened, they are standard normal."""
    z = np.linalg.solve(np.linalg.cholesky(covariance), (draws.squeeze().cpu().numpy() - mean).T)
    np.testing.assert_allclose(z.mean(1), 0, atol=0.45)
    np.testing.assert_allclose(np.cov(z), np.eye(len(mean)), atol=0.55)


def k(x, z, lengthscale):
    return 4 * np.exp(-0.5 * ((x - z.T) / lengthscale) ** 2)


def textbook_posterior(lengthscale):
    solved = np.linalg.solve(k(X, X, lengthscale) + NOISE * np.eye(len(X)), k(X, NEW, lengthscale))
    return Y @ solved, k(NEW, NEW, lengthscale) - k(NEW, X, lengthscale) @ solved + NOISE * np.eye(len(NEW))


@pytest.mark.parametrize("parallel", [False, True])
def test_the_guide_gives_the_joint_posterior(fitted, parallel):
    program = fitted.model_
    predictive = Predictive(program.model, guide=program.guide, num_samples=60, parallel=parallel)
    assert_drawn_from(predictive(new_rows(fitted))["y"], *textbook_posterior(1.0))


@pytest.mark.filterwarnings("error")
def test_the_model_alone_gives_the_prior(fitted):
    draws = Predictive(fitted.model_.model, num_samples=60)(new_rows(fitted))["y"]
    assert (draws.mean(0).abs() < 0.8).all() and (draws.std(0) > 1.4).all()


def test_samples_predict_through_the_guide_and_the_model_says_so(fitted):
    program, x = fitted.model_, new_rows(fitted)
    [site] = Predictive(program.model, num_samples=1)(x).keys() - {"y"}
    samples = {site: x.new_full((60,), 2.5)}
    assert_drawn_from(Predictive(program.guide, samples)(x)["y"], *textbook_posterior(2.5))
    for parallel in (False, True):
        with pytest.warns(UserWarning, match=r"Predictive\(model_.guide, samples\)"):
            Predictive(program.model, {site: samples[site][:2]}, parallel=parallel)(x)
    with pytest.warns(UserWarning, match="drawn from the prior"):
        poutine.replay(program.model, poutine.trace(program.guide).get_trace(*fitted.to_tensors(X, Y)))(x)


def test_a_loaded_model_predicts_too(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    loaded = bk.load(tmp_path / "model")
    draws = Predictive(loaded.model_.guide, num_samples=5)(new_rows(loaded))["y"]
    np.testing.assert_allclose(draws.mean(0)[:2].cpu(), textbook_posterior(1.0)[0][:2], atol=0.3)


@pytest.mark.parametrize(
    ("settings", "y"),
    [
        ({"inference": "iterative"}, Y),
        ({"likelihood": "box_cox"}, Y + 10),
        ({}, np.c_[Y, 5 - 2 * Y]),
        ({"outputs": "correlated"}, np.c_[Y, 5 - 2 * Y]),
    ],
)
def test_other_exact_models_draw_around_their_predictions(settings, y):
    estimator = bk.GPRegressor(RBF(), noise_variance=NOISE, max_steps=0, **settings).fit(X, y)
    program, x = estimator.model_, new_rows(estimator, y)
    draws = Predictive(program.model, guide=program.guide, num_samples=8)(x)["y"].mean(0).cpu()
    if "outputs" in settings:  # the program's table has a row for each target
        draws = draws.gather(1, x[:, -1:].long().cpu()).view(len(NEW), -1)
    np.testing.assert_allclose(draws[:2], estimator.predict(NEW)[:2], atol=0.3)

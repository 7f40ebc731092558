import numpy as np
import pytest
import torch
from sklearn.datasets import load_diabetes
from torch import nn

import bayeskern as bk
from bayeskern.kernels import RBF, SpectralMixture


def network(inputs):
    return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 2))


def coverage(model, X, y):
    low, high = model.predict_interval(X)
    return np.mean((low < y) & (y < high))


@pytest.fixture(scope="module")
def diabetes():
    X, y = load_diabetes(return_X_y=True)
    return (X[:120], y[:120]), (X[120:], y[120:])


def test_the_identity_gives_the_plain_gp(wave):
    plain, warped = (bk.GPRegressor(kernel).fit(*wave) for kernel in (RBF(), RBF().warp(nn.Identity())))
    assert warped.fit_report_.held_out_rows == 0
    np.testing.assert_allclose(*(m.predict(wave[0] + 0.1, return_std=True) for m in (plain, warped)))


@pytest.mark.parametrize(
    ("kernel", "inference"), [(RBF(), "exact"), (RBF(), "sparse"), (SpectralMixture(2), "exact")], ids=repr
)
def test_intervals_stay_honest_on_a_small_table(diabetes, kernel, inference):
    train, test = diabetes
    model = bk.GPRegressor(kernel.warp(network(10)), inference=inference, n_inducing=32, random_state=0)
    assert model.fit(*train).fit_report_.held_out_rows == 24
    assert model.fit_report_.converged
    assert 0.89 <= coverage(model, *test) <= 0.995
    assert model.score(*test) > 0.1


def test_copies_of_a_row_do_not_fool_the_guard(diabetes):
    (X, y), test = diabetes
    model = bk.GPRegressor(RBF().warp(network(10)), random_state=0).fit(
        np.tile(X[:60], (3, 1)), np.tile(y[:60], 3)
    )
    assert coverage(model, *test) > 0.85


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.BatchNorm1d(3, track_running_stats=False), "depends on the other rows"),
        (nn.Linear(4, 1), "3 columns"),
    ],
)
def test_a_module_that_cannot_serve_is_refused(wave, module, message):
    for model in (bk.GPRegressor(RBF().warp(module)), bk.GPRegressor(mean=module)):
        with pytest.raises(ValueError, match=message):
            model.fit(*wave)


def test_without_the_guard_they_would_not(diabetes, monkeypatch):
    monkeypatch.setattr(bk.engines.Model, "can_overfit", lambda model, rows: False)
    train, test = diabetes
    assert coverage(bk.GPRegressor(RBF().warp(network(10)), max_steps=200).fit(*train), *test) < 0.7


@pytest.mark.parametrize("settings", [{}, {"inference": "sparse", "n_inducing": 32, "batch_size": 128}])
@pytest.mark.slow
def test_a_network_finds_a_slanted_step_that_the_plain_gp_blurs(settings, rng):
    X = rng.uniform(-1, 1, (900, 5))
    y = np.sign(X.sum(1)) + 0.05 * rng.normal(size=900)
    net = network(5)
    before = [weight.clone() for weight in net.parameters()]
    deep, plain = (
        bk.GPRegressor(kernel, max_steps=200, random_state=0, **settings).fit(X[:300], y[:300])
        for kernel in (RBF().warp(net), RBF())
    )
    assert (
        np.abs(deep.predict(X[300:]) - y[300:]).mean() < 0.6 * np.abs(plain.predict(X[300:]) - y[300:]).mean()
    )
    assert all(map(torch.equal, before, net.parameters()))


def test_predictions_use_the_held_out_rows_too_and_fixed_noise_stays(wave):
    X, y = wave
    model = bk.GPRegressor(
        RBF().warp(network(3)), noise_variance=bk.fixed(0.01), mean="zero", max_steps=20, random_state=0
    )
    K = model.fit(X, y).kernel_.gram(X)
    assert model.noise_variance_ == 0.01
    np.testing.assert_allclose(model.predict(X), K @ np.linalg.solve(K + 0.01 * np.eye(80), y), atol=1e-4)


def test_a_fixed_noise_leaves_the_networks_errors_to_the_latent_variance(rng):
    X = rng.normal(size=(600, 8))
    y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + rng.normal(0, 0.3, 600)
    model = bk.GPRegressor(
        RBF().warp(network(8)), noise_variance=bk.fixed(0.09), max_steps=100, random_state=0
    )
    assert model.fit(X[:100], y[:100]).fit_report_.excess_variance > 0.1
    assert coverage(model, X[100:], y[100:]) > 0.88
    deviation, covariance = (model.predict(X[:5], **{key: True})[1] for key in ("return_std", "return_cov"))
    np.testing.assert_allclose(covariance.diagonal(), deviation**2)


def test_a_classifier_does_not_grow_overconfident(diabetes):
    (X, y), (new, new_y) = diabetes
    model = bk.GPClassifier(RBF().warp(network(10)), n_inducing=32, max_steps=100, random_state=0).fit(
        X, y > 140
    )
    assert -model.log_density(new, new_y > 140).mean() < np.log(2)


def test_what_was_trained_beforehand_is_not_lost(rng):
    X = rng.uniform(size=(30, 4))
    kernel = bk.kernels.WideArcCosine(steps=5, bounds=(0, 1)).trained_on(X, random_state=0)
    with pytest.raises(ValueError, match="would discard"):
        bk.GPRegressor(kernel).set_params(kernel__steps=6)
    deep = bk.DeepGPRegressor(kernel, max_steps=2, n_features=8, random_state=0).fit(X, X[:, 0])
    assert deep.kernel_.gram(X) == pytest.approx(deep.kernel_weights_[0] * kernel.gram(X), rel=0.2)

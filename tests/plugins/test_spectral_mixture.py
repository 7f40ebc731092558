import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bayeskern as bk
from bayeskern.kernels import RBF, SpectralMixture
from bayeskern.testing import check_kernel


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 3))
def test_the_published_formula(seed, count, columns):
    rng = np.random.default_rng(seed)
    x, a = 1e4 + rng.normal(size=(6, columns)), rng.dirichlet(np.ones(count))
    m, v = rng.normal(size=(count, columns)), rng.uniform(0.01, 0.1, (count, columns))
    delta = x[:, None] - x
    expected = np.exp(-2 * np.pi**2 * delta**2 @ v.T) * np.cos(2 * np.pi * delta @ m.T) @ a
    kernel = SpectralMixture(frequency=m, lengthscale=1 / (2 * np.pi * np.sqrt(v)), weights=3 * a)
    np.testing.assert_allclose(kernel.gram(x), expected, atol=1e-10)


def test_fourier_features(rng):
    x = rng.normal(size=(8, 2))
    kernel = SpectralMixture(frequency=[[0.5, -0.2], [0, 1]], lengthscale=[0.7, 2.0], weights=[1, 3])
    phi = kernel.random_features(x, 20_000, random_state=0)(x).detach().numpy()
    np.testing.assert_allclose((phi**2).sum(1), 1)
    np.testing.assert_allclose(phi @ phi.T, kernel.gram(x), atol=0.02)
    check_kernel(kernel, x)


@pytest.mark.parametrize(
    "kernel", [SpectralMixture(), SpectralMixture(1), SpectralMixture(frequency=1 / 7.5)]
)
def test_a_gp_extrapolates_a_cycle(kernel, rng):
    days = 2e4 + np.arange(120.0)[:, None]
    cycle = np.sin(2 * np.pi * days[:, 0] / 7.3)
    model = bk.GPRegressor(kernel).fit(days[:80], cycle[:80] + 0.1 * rng.normal(size=80))
    assert np.abs(model.predict(days[80:]) - cycle[80:]).max() < 0.15


def test_given_values_are_the_start_and_a_zero_stays(wave):
    X, y = wave[0][:, :1], wave[1]
    kernel = SpectralMixture(frequency=[0, 0.3], lengthscale=[2.0, 5.0])
    start, fitted = (bk.GPRegressor(kernel, max_steps=steps).fit(X, y).kernel_[0] for steps in (0, 50))
    np.testing.assert_allclose(start.gram(X), kernel.gram(X))
    assert fitted.frequency[0] == 0 and fitted.frequency[1] != 0.3


@pytest.mark.slow
def test_on_a_network(wave):
    X, y = wave
    net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
    # The seed chooses the twelve held-out rows, and the result varies with them.
    models = [bk.GPRegressor(SpectralMixture().warp(net), max_steps=50, random_state=s) for s in range(3)]
    assert np.median([model.fit(X[:60], y[:60]).score(X[60:], y[60:]) for model in models]) > 0.8


@pytest.mark.parametrize("X", [[[1.0], [1.0], [1.0]], [[0.0], [1.0], [1.0]]])
def test_too_few_distinct_rows(X):
    assert np.isfinite(bk.GPRegressor(SpectralMixture()).fit(X, [0, 1, 2]).predict([[0.5]])).all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: SpectralMixture(0), "n_components"),
        (lambda: SpectralMixture(3, frequency=[1, 2]), "each of the 3 components"),
        (lambda: SpectralMixture(weights=[0, 0]), "all zero"),
        (lambda: SpectralMixture(weights=[1, -1]), "nonnegative"),
        (lambda: SpectralMixture(frequency=[[1, 2]]).gram(np.eye(3)), "2 columns, but the kernel sees 3"),
        (lambda: SpectralMixture() @ RBF(), "outer kernel"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()

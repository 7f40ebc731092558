"""Each network kernel in each model, and in any units."""

import numpy as np
import pytest
import torch

import bayeskern as bk
from bayeskern.kernels import NNGP, Expectation, HierarchicalGaussian, Linear, SpectralMixture

NAMES = [
    "ArcCosineLimit",
    "Expectation",
    "HierarchicalGaussian",
    "NNGP",
    "NTK",
    "SpectralMixture",
    "StochasticNetwork",
]
SHORT = {"max_steps": 3, "random_state": 0}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_every_model_runs_the_same_in_any_units(name, wave):
    kernel, (X, y) = getattr(bk.kernels, name)(), wave
    X, y = np.c_[X, np.ones(len(X))][:30], y[:30]
    for model in [
        bk.GPRegressor(kernel, **SHORT),
        bk.GPRegressor(kernel, inference="sparse", n_inducing=8, **SHORT),
        bk.GPRegressor(kernel, inference="features", n_features=16, **SHORT),
        bk.DeepGPRegressor(kernel, hidden=(2,), n_features=8, **SHORT),
        bk.BayesianMKLRegressor([kernel, Linear()], **SHORT),
    ]:
        first, second = (model.fit(rows, y).predict(rows[:5]) for rows in (X, X * [1e3, 1e-3, 7, 2] + 50))
        np.testing.assert_allclose(first, second, atol=1e-3, equal_nan=False, err_msg=repr(model))
    assert bk.MKLClassifier([kernel, Linear()], C=1.0).fit(X, y > 0).score(X, y > 0) > 0.7


@pytest.mark.parametrize(
    "kernel",
    [
        Expectation(torch.sin, [1.0, 2.0, 3.0], centre=[0, 0, 1]),
        NNGP(1, lengthscale=[1.0, 2.0, 3.0]),
        SpectralMixture(frequency=[[0.1, 0.2, 0.3]], lengthscale=[[1.0, 2.0, 3.0]]),
        HierarchicalGaussian(groups=[[0], [1, 2]], lengthscale=[1.0, 2.0, 3.0]),
    ],
    ids=lambda kernel: type(kernel).__name__,
)
def test_values_for_columns_stay_in_a_deep_gps_first_layer(kernel, wave):
    model = bk.DeepGPRegressor(kernel, hidden=(2,), n_features=8, **SHORT).fit(*wave)
    assert np.isfinite(model.predict(wave[0][:3])).all()

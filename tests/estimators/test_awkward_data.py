"""Ordinary data on which GP libraries tend to go wrong, and fits that would not fit in memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import small
from numpy.testing import assert_allclose
from sklearn.base import clone, is_regressor
from sklearn.datasets import make_blobs
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import bayeskern as bk
from bayeskern.kernels import RBF, Linear, Matern, Stationary

MACHINES = [bk.MKLClassifier(), bk.RVMClassifier(), bk.KernelLDA()]


def with_kernel(model, kernel):
    return model.set_params(**{"kernel" if hasattr(model, "kernel") else "kernels": kernel})


class Largest(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.values = max([self.values, *(t.numel() for t in tree_leaves(result) if torch.is_tensor(t))])
        return result


@pytest.mark.parametrize(
    ("X", "y", "nu"),
    [
        ([[50, 50], [50, 50 + 1e-8], [50, 50], [-50, 10]], [1.0, 1.2, 0.9, -1.0], 0.5),
        ([[0.0], [1e-7], [2e-7], [1.0], [2.0], [3.0]], [-100.0, 0.0, 100.0, 1.0, 2.0, 3.0], 2.5),
    ],
    ids=["near twins", "a bunch"],
)
def test_bunched_rows_give_a_finite_fit(regressor, X, y, nu):
    mean, deviation = with_kernel(regressor, Matern(nu)).fit(X, y).predict(X, return_std=True, noise=False)
    assert np.isfinite([mean, deviation]).all() and (np.abs(mean) <= 1.5 * np.abs(y).max()).all()
    assert regressor.fit_report_.rollbacks == 0


@pytest.mark.parametrize(
    "name", sorted(set(bk.available("kernels")) - {"Precomputed", "Coregional", "ConvolutionalKernelNetwork"})
)
def test_no_kernel_has_a_negative_eigenvalue_in_five_columns(name, rng):
    kernel, X = getattr(bk.kernels, name)(), rng.normal(size=(30, 5))
    values = np.linalg.eigvalsh(
        kernel.gram(kernel.examples() if hasattr(type(kernel), "examples") and name != "Functional" else X)
    )
    assert values[0] > -1e-12 * values[-1]


def test_a_constant_column_is_ignored(model, data):
    X, y = data
    model.set_params(max_steps=5).fit(np.c_[X, np.full(len(X), 0.1)], y)
    same, other = (model.log_density(np.c_[X, np.full(len(X), value)], y) for value in (0.1, 1000.0))
    assert_allclose(other, same, atol=1e-6)


def test_unix_times_and_shifted_targets_give_the_same_predictions(rng):
    days = np.sort(rng.uniform(0, 30, (40, 1)), axis=0)
    y = np.sin(days[:, 0] / 3) + 0.1 * rng.normal(size=40)
    for model in (bk.GPRegressor(), bk.MKLRegressor(), bk.RVMRegressor()):
        expected = model.fit(days, y).predict(days + 0.5)
        for shift, scale in [(1000, 1), (0, 1e6)]:
            moved = model.fit(1.7e9 + 86400 * days, shift + scale * y).predict(1.7e9 + 86400 * (days + 0.5))
            assert_allclose((moved - shift) / scale, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["gp-exact", "gp-sparse", "gp-iterative"])
def test_deviations_of_many_rows_need_no_large_tensor(name, wave, rng):
    model, new = small(name).fit(wave[0][:40], wave[1][:40]), rng.normal(size=(300_000, 3))
    with Largest() as largest:
        deviation = model.predict(new[: 30_000 if name == "gp-iterative" else None], return_std=True)[1]
    assert largest.values < 10 * len(new) and (deviation > 0).all()


def test_a_far_outlier_changes_no_other_row(model, data):
    X, y = data
    alone = model.set_params(max_steps=5).fit(X, y).log_density(X[:1], y[:1])
    assert_allclose(model.log_density([[1e9, -1e9, 1e9], X[0]], y[[1, 0]])[1], alone, atol=1e-9)


@pytest.mark.parametrize(
    "estimator", [bk.GPClassifier, bk.BayesianMKLClassifier, bk.DeepGPClassifier], ids=lambda e: e.__name__
)
@pytest.mark.slow
def test_defaults_separate_clusters_in_many_columns(estimator):
    X, y = make_blobs(150, 300, centers=3, random_state=0)
    assert estimator(random_state=0).fit(X[:90], y[:90]).score(X[90:], y[90:]) > 0.98


@pytest.mark.parametrize("estimator", [*map(small, ["gp-binary", "mkl-binary", "deep-binary"]), *MACHINES])
def test_a_class_with_one_member_and_a_single_class(estimator, wave):
    X, y = wave[0], np.where(wave[1] > 0, "up", "down")
    y[0] = "odd"
    assert clone(estimator).fit(X, y).score(X, y) > 0.6
    with pytest.raises(ValueError, match="only one class"):
        clone(estimator).fit(X, ["up"] * len(X))


@pytest.mark.parametrize(
    "estimator",
    [
        bk.GPRegressor(),
        bk.GPRegressor(inference="sparse", n_inducing=16, random_state=0),
        bk.BayesianMKLRegressor(random_state=0),
        bk.DeepGPRegressor(n_features=32, max_steps=600, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_intervals_cover_new_targets(estimator, rng):
    X = rng.uniform(-3, 3, (4300, 1))
    y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=len(X))
    low, high = estimator.fit(X[:300], y[:300]).predict_interval(X[300:])
    assert 0.92 < ((low < y[300:]) & (y[300:] < high)).mean() < 0.98


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_jitter_follows_the_matrix_and_variances_stay_nonnegative(scale):
    x = np.linspace(0, 1, 40).repeat(2)[:, None]
    model = bk.GPRegressor(RBF(1.0), noise_variance=bk.fixed(0.0), max_steps=0).fit(
        x, scale * np.sin(x[:, 0])
    )
    assert 0 < model.fit_report_.jitter / model.kernel_weights_[0] < 1e-7
    assert (model.predict(x, return_std=True)[1] >= 0).all()
    assert (model.predict(x, return_cov=True)[1].diagonal() >= 0).all()


class Indefinite(Stationary):
    def profile(self, r2):
        return (r2 < 1).double()


@pytest.mark.parametrize(
    "estimator",
    [
        *map(small, ["gp-iterative", "gp-sparse", "mkl-binary"]),
        bk.MKLRegressor(),
        bk.MKLClassifier(),
        bk.KernelLDA(),
    ],
)
def test_an_indefinite_kernel_is_named(estimator, wave):
    with pytest.raises((ValueError, torch.linalg.LinAlgError), match="not positive semi-definite"):
        with_kernel(clone(estimator), Indefinite()).fit(
            wave[0], wave[1] if is_regressor(estimator) else wave[1] > 0
        )


ROWS = np.arange(200_000.0)[:, None]


@pytest.mark.parametrize(
    ("estimator", "X", "message"),
    [
        (bk.GPRegressor(inference="exact"), ROWS, "at most 20,000 rows.*'sparse'"),
        (bk.GPRegressor(n_inducing=30_000), ROWS, "Use n_inducing=10000 or less"),
        (bk.GPRegressor(inference="features", n_features=10**8), ROWS[:50], "Use n_features=10000"),
        (bk.GPRegressor(n_inducing=600, batch_size=10**6), ROWS, "Use batch_size=166666"),
        (bk.GPRegressor(Linear(), inference="features"), np.eye(20, 11_000), "inference='sparse'"),
        (bk.GPRegressor(), pd.DataFrame({"id": pd.Categorical(ROWS[:20_000, 0])}), "'id' has over 5,000"),
        (bk.GPClassifier(), ROWS[:3000], "at most 250 classes.*regressor"),
        (bk.DeepGPRegressor(hidden=(8, 10**6)), ROWS[:50], "Use hidden=1000"),
        (bk.DeepGPRegressor(n_features=10**8), ROWS[:50], "Use n_features=10000"),
        (bk.DeepGPRegressor(inference="inducing", n_inducing=10**5), ROWS, "Use n_inducing=10000"),
        (bk.MKLRegressor(), ROWS, "at most 20,000 rows.*BayesianMKLRegressor"),
        (bk.MKLRegressor(strategy="SDP"), ROWS[:5000], "at most 2,000 rows.*SimpleMKL"),
        (bk.RVMRegressor(), ROWS, "at most 10,000 rows"),
        (bk.RandomFeatures(n_features=10**10), ROWS[:50], "Use n_features=1000000 "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fit_too_large_for_memory_is_refused_before_it_allocates(estimator, X, message):
    tracemalloc.start()
    try:
        with Largest() as largest, pytest.raises(ValueError, match=message):
            estimator.fit(X, np.arange(len(X)) % 1000)
        assert max(8 * largest.values, tracemalloc.get_traced_memory()[1]) < 1e8
    finally:
        tracemalloc.stop()

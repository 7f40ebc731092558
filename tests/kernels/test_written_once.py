"""The promise: a kernel that defines only `forward`, from a separate package, works everywhere."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import softsign

import bayeskern as bk
from bayeskern.kernels import RBF, ArcCosine, BandLimited, Linear

OPERATIONS = {
    "sum": (lambda k: 2 * k + Linear(), lambda K, X: 2 * K(X) + X @ X.T),
    "product": (lambda k: k * RBF(), lambda K, X: K(X) * RBF().gram(X)),
    "power": (lambda k: k**2, lambda K, X: K(X) ** 2),
    "inner": (lambda k: RBF() @ k, lambda K, X: np.exp(K(X) - 1)),
    "deep inner": (
        lambda k: ArcCosine(0).iterate(2) @ k,
        lambda K, X: 1 - np.arccos(1 - np.arccos(K(X)) / np.pi) / np.pi,
    ),
    "on": (lambda k: k.on([0, 1]), lambda K, X: K(X[:, :2])),
    "warp": (lambda k: k.warp(softsign), lambda K, X: K(X / (1 + abs(X)))),
    "normalize": (lambda k: (3 * k).normalize(), lambda K, X: K(X)),
    "named": (lambda k: k.named("mine"), lambda K, X: K(X)),
}


def formula(X):
    return np.sinc((X[:, None] - X) / 2).prod(-1)


def in_every_operation():
    return sum(operation(BandLimited()) for operation, _ in OPERATIONS.values())


def test_it_defines_only_forward():
    assert BandLimited.__bases__ == (bk.Kernel,)
    assert [name for name in vars(BandLimited) if not name.startswith("_")] == ["standardize", "forward"]


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation(name, wave):
    operation, expected = OPERATIONS[name]
    assert_allclose(operation(BandLimited()).gram(wave[0]), expected(formula, wave[0]), atol=1e-9)
    bk.testing.check_kernel(operation(BandLimited()))


def test_it_is_no_outer_kernel():
    for action in (lambda: BandLimited() @ RBF(), lambda: BandLimited().iterate(2)):
        with pytest.raises(ValueError, match=r"define outer\(a, b, t\)"):
            action()


@pytest.mark.slow
def test_every_bayesian_model_learns_with_it_in_any_units(model, data):
    X, y = 1000 * data[0], data[1]
    name = "kernel" if "kernel" in model.get_params() else "kernels"
    model.set_params(**{name: BandLimited().on([0, 1]) + Linear()}, max_steps=100).fit(X, y)
    assert model.score(X, y) > 0.7


@pytest.mark.slow
def test_every_operation_in_every_bayesian_model_and_through_a_file(model, data, tmp_path):
    name = "kernel" if "kernel" in model.get_params() else "kernels"
    model.set_params(**{name: in_every_operation()}, max_steps=2).fit(*data).save(tmp_path / "model")
    assert_array_equal(bk.load(tmp_path / "model", softsign).log_density(*data), model.log_density(*data))


@pytest.mark.parametrize(
    "estimator",
    [bk.MKLRegressor, bk.MKLClassifier, bk.RVMRegressor, bk.RVMClassifier, bk.KernelLDA, bk.KernelCCA],
)
def test_every_machine_and_through_a_file(estimator, wave, tmp_path):
    X, y = wave[0], wave[1] > 0 if estimator.__name__.endswith(("Classifier", "LDA")) else wave[1]
    model = estimator(BandLimited() if estimator is bk.KernelCCA else in_every_operation()).fit(X, y)
    model.save(tmp_path / "model")
    assert bk.load(tmp_path / "model", softsign).score(X, y) == model.score(X, y) > 0.85


def test_the_transformers(rng):
    sources = rng.uniform(-1, 1, (300, 2))
    found = bk.KernelICA(BandLimited()).fit_transform(sources @ [[1, 2], [3, 1]])
    assert np.abs(np.corrcoef(sources.T, found.T)[:2, 2:]).max(1).min() > 0.98
    features = bk.RandomFeatures(BandLimited(), random_state=0).fit(sources)
    phi = features.transform(sources)
    assert_allclose(phi @ phi.T, features.kernel_.gram(sources), atol=1e-4)


def test_the_packages_strategy_and_hyperkernel_are_found_by_name(wave, tmp_path):
    for strategy in (bk.strategies.BetterHalf(), bk.strategies.HyperkernelLearning("SquaredProduct")):
        bk.MKLRegressor(strategy=strategy).fit(*wave).save(tmp_path / "model")
        assert bk.load(tmp_path / "model").score(*wave) > 0.8

import numpy as np
import pandas as pd
import pytest
import torch

from bayeskern.kernels import (
    RBF,
    ArcCosine,
    Constant,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    RationalQuadratic,
    Stationary,
)

X = np.random.default_rng(0).normal(size=(25, 4)) / 2


class Cauchy(Stationary):
    def profile(self, r2):
        return 1 / (1 + r2)


def approximation(kernel, n_features, seed, rows=X, **options):
    phi = kernel.random_features(rows, n_features, random_state=seed, **options)(rows).detach().numpy()
    return phi @ phi.T


def error(kernel, n_features, seeds=8, **options):
    gram = kernel.gram(X)
    errors = [np.linalg.norm(approximation(kernel, n_features, s, **options) - gram) for s in range(seeds)]
    return np.sqrt(np.mean(np.square(errors))) / np.linalg.norm(gram)


@pytest.mark.parametrize(
    "kernel",
    [
        RBF([0.5, 1.0, 2.0, 1.0]),
        Matern(0.5),
        Matern(2.5, 0.7),
        RationalQuadratic(alpha=0.8),
        Periodic(1.5, 2.0),
        ArcCosine(0),
        ArcCosine(1, 2.0, 0.5),
        ArcCosine(2),
        2 * RBF() + ArcCosine() + Linear(),
        RBF().on([0, 1]) * Matern(1.5).on([1, 2]) * Periodic(2.0).on(3),
        Linear() * RBF(),
        ArcCosine() * (RBF() + Constant()),
        Matern() ** 2,
        ArcCosine(2).normalize().named("unit"),
        RBF().warp(torch.tanh),
    ],
    ids=repr,
)
def test_features_converge_at_the_monte_carlo_rate(kernel):
    coarse, fine = error(kernel, 256), error(kernel, 16384)
    assert fine < 0.07
    assert fine < coarse / 4  # 64 times the features should give an eighth of the error


@pytest.mark.parametrize("kernel", [ArcCosine() @ RBF(), ArcCosine().iterate(3), RBF() @ Linear()], ids=repr)
def test_composed_features_converge(kernel):
    assert error(kernel, 1024, seeds=3) < min(0.15, error(kernel, 32) / 2.5)


def test_sampling_methods_are_unbiased_and_better_than_independent_draws():
    errors = {
        method: error(RBF(2.0), 256, seeds=30, sampling=method) for method in ("iid", "orthogonal", "sobol")
    }
    assert max(errors["orthogonal"], errors["sobol"]) < 0.8 * errors["iid"]
    assert error(RBF(2.0), 256, seeds=30) == errors["orthogonal"]
    for method in errors:
        mean = np.mean([approximation(RBF() ** 2, 64, seed, sampling=method) for seed in range(200)], axis=0)
        np.testing.assert_allclose(mean, (RBF() ** 2).gram(X), atol=0.04)


def test_independent_fourier_features_have_the_textbook_variance():
    pair, k = X[:2], RBF().gram(X[:2])[0, 1]
    draws = np.array([approximation(RBF(), 20, seed, pair, sampling="iid") for seed in range(1000)])
    np.testing.assert_allclose(draws[:, 0, 0], 1)
    assert draws[:, 0, 1].var() == pytest.approx((1 + k**4 - 2 * k**2) / 20, rel=0.15)


@pytest.mark.parametrize("kernel", [Cauchy(), Polynomial(3), Cauchy() * RBF()], ids=repr)
def test_nystrom_is_a_lower_bound_and_exact_on_its_landmarks(kernel):
    gram = kernel.gram(X)
    assert np.linalg.eigvalsh(gram - approximation(kernel, 8, 0))[0] > -1e-9
    np.testing.assert_allclose(approximation(kernel, len(X), 0), gram, atol=1e-7)


def test_finite_kernels_have_exact_features():
    kernel = (2 * Linear([1.0, 2.0, 3.0, 4.0]) + Constant()) * Linear().on([0])
    np.testing.assert_allclose(approximation(kernel, 16, 0), kernel.gram(X))


def test_features_follow_the_parameters_and_read_frames():
    frame = pd.DataFrame({"x": X[:, 0], "colour": ["red", "blue"] * 12 + ["red"]})
    kernel = RBF().on(["colour", "x"])
    features = kernel.random_features(frame, 4096, random_state=0)
    phi = features(frame[:5])
    ours, exact = (
        torch.autograd.grad(m.sum(), kernel.parameters())[0] for m in (phi @ phi.T, kernel(frame[:5]))
    )
    assert ours.item() == pytest.approx(exact.item(), rel=0.1)
    with pytest.raises(ValueError, match="drawn for the columns"):
        features(frame[["colour", "x"]])

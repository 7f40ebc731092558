import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

import bayeskern as bk
from bayeskern.kernels import ArcCosine
from bayeskern_deep.contrastive import exact_step
from bayeskern_deep.wide import WideArcCosine

both = pytest.mark.parametrize("learning", ["exact", "approximate"])


@both
def test_conformance(learning, rng):
    X = rng.normal(size=(20, 3))
    bk.testing.check_kernel(WideArcCosine(learning, steps=20))
    bk.testing.check_kernel(WideArcCosine(learning, steps=20).trained_on(X, random_state=0), X)


def test_the_identity_gives_half_the_arc_cosine_kernel(rng):
    X = rng.random((10, 4))
    for kernel in (WideArcCosine(), WideArcCosine(steps=0, bounds=(0, 1), bias_variance=0).trained_on(X)):
        np.testing.assert_allclose(kernel.gram(X), ArcCosine(1).gram(X) / 2, rtol=1e-12)


def test_it_is_the_expectation_over_weights_with_the_learned_covariance(rng):
    X = rng.random((6, 3))
    kernel = WideArcCosine(steps=100, bounds=(0, 1), bias_variance=0.25).trained_on(X, random_state=0)
    weights = rng.multivariate_normal(np.zeros(3), kernel.covariance.numpy(), 200_000)
    hidden = np.maximum(X @ weights.T + rng.normal(0, 0.5, len(weights)), 0)
    np.testing.assert_allclose(kernel.gram(X), hidden @ hidden.T / len(weights), rtol=0.02)


@pytest.mark.parametrize("rows", [1, 4])
def test_an_exact_step_is_the_second_moment_of_updated_weights(rows, rng):
    factor, x, z = (torch.tensor(rng.random(shape)) for shape in ((3, 3), (rows, 3), (rows, 3)))
    w = factor @ torch.randn(3, 400_000, dtype=torch.float64)
    moved = w + 1.5 * (x.T @ (x @ w).relu() - z.T @ (z @ w).relu()) / rows
    expected = moved @ moved.T / w.shape[1]
    np.testing.assert_allclose(exact_step(factor @ factor.T, x, z, 1.5), expected, atol=0.01 * expected.max())


@given(seed=st.integers(0, 1000), columns=st.integers(1, 6), rate=st.floats(0, 10))
def test_exact_steps_keep_the_covariance_definite(seed, columns, rate):
    rng, covariance = np.random.default_rng(seed), torch.eye(columns, dtype=torch.float64)
    for x, z in torch.tensor(rng.random((5, 2, 3, columns))).round():
        covariance = exact_step(covariance, x, z, rate)
        values = torch.linalg.eigvalsh(covariance)
        assert values[0] >= -1e-9 * values[-1] - 1e-12


def test_both_ways_learn_the_same_correlations(rng):
    pairs = rng.integers(2, size=(400, 4)).repeat(2, axis=1)
    exact, approximate = (
        WideArcCosine(learning, steps=400).trained_on(pairs, random_state=0).covariance
        for learning in ("exact", "approximate")
    )
    assert exact[0, 1] > 0.3 * exact[0, 0] and exact[0, 2] < 0
    assert (exact - approximate).norm() < 0.4 * exact.norm()


@both
def test_learning_helps_on_digits(learning):
    X, y = (part[:500] for part in load_digits(return_X_y=True))

    def left_out_loss(steps):
        gram = WideArcCosine(learning, steps, units=256).trained_on(X, random_state=0).gram(X)
        inverse = np.linalg.inv(gram / gram.diagonal().mean() + 1e-3 * np.eye(len(X)))
        return np.mean((inverse @ np.eye(10)[y] / inverse.diagonal()[:, None]) ** 2)

    assert left_out_loss(500) < 0.95 * left_out_loss(0)


@both
def test_units_origins_and_constant_columns_do_not_matter(learning, wave):
    X, y = wave
    moved = np.column_stack([X * [1e-3, 1, 1e5] + 50, np.full(len(X), 7.0)])
    gp = bk.GPRegressor(WideArcCosine(learning, steps=30), max_steps=15, random_state=0)
    expected = gp.fit(X[:60], y[:60]).predict(X[60:])
    np.testing.assert_allclose(
        gp.fit(moved[:60], y[:60]).predict(moved[60:] + np.eye(4)[3]), expected, atol=1e-4
    )
    assert np.corrcoef(expected, y[60:])[0, 1] > 0.7
    assert np.isfinite(WideArcCosine(learning).trained_on(np.ones((1, 3))).gram(X)).all()


def test_a_fit_keeps_a_trained_covariance_and_training_changes_nothing_else(wave):
    X, y = wave
    kernel, state = WideArcCosine(steps=20), torch.get_rng_state()
    trained = kernel.trained_on(X[:30], random_state=0)
    assert kernel.low is None and torch.equal(state, torch.get_rng_state())
    fitted = bk.MKLRegressor([trained]).fit(X, y).kernel_
    kept = next(part for part in fitted.modules() if isinstance(part, WideArcCosine))
    assert torch.equal(kept.covariance, trained.covariance)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: WideArcCosine("rbm"), "'exact', 'approximate'"),
        (lambda: WideArcCosine(steps=-1), "steps must be"),
        (lambda: WideArcCosine(bounds=(1, 0)), "low < high"),
        (lambda: WideArcCosine(bounds=(0, 1)).trained_on([[0, 1], [255, 0]]), "Row 1 has the value 255"),
        (lambda: WideArcCosine().trained_on([[0, 1], [np.nan, 0]]), "NaN"),
        (lambda: WideArcCosine().trained_on(np.ones((2, 4, 4))), "reshape"),
        (lambda: WideArcCosine(steps=0).trained_on(np.eye(3)).gram(np.eye(2)), "trained on 3 columns"),
        (lambda: WideArcCosine().covariance, "trained_on"),
    ],
)
def test_mistakes_are_explained(use, message):
    with pytest.raises(ValueError, match=message):
        use()

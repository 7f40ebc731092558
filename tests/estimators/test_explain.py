import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import MODELS, small, with_slow
from numpy.testing import assert_allclose
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

import bayeskern as bk
from bayeskern.kernels import Linear, Polynomial


def by_definition(predict, row, background):
    """The mean step of each column, over all orders."""
    steps = np.zeros(len(row))
    for order in (orders := list(itertools.permutations(range(len(row))))):
        mixed, last = background.copy(), predict(background).mean()
        for column in order:
            mixed[:, column] = row[column]
            steps[column] += (now := predict(mixed).mean()) - last
            last = now
    return steps / len(orders)


@pytest.fixture
def shops(rng):
    frame = pd.DataFrame({"base": rng.normal(size=90), "shop": list("abc") * 30, "age": rng.normal(size=90)})
    y = frame.base + 2 * (frame.shop == "a") + np.sin(frame.age) + rng.normal(0, 0.1, 90)
    return frame.set_axis(np.arange(90)[::-1]), y.to_numpy()


def test_few_columns_get_the_exact_values(wave):
    X = wave[0]
    model = bk.GPRegressor(max_steps=10).fit(X, wave[1] + X.prod(1))
    found = model.explain(X[:1], background=X[5:15])
    assert_allclose(found.iloc[0, :3], by_definition(model.predict, X[0], X[5:15]), atol=1e-9)
    assert_allclose(found.base, model.predict(X[5:15]).mean())


def test_sampled_values_are_exact_for_a_quadratic(rng):
    """For ½xᵀAx + gᵀx, a column's value is (xⱼ − bⱼ) times the slope halfway between the two rows."""
    X = torch.tensor(rng.normal(size=(150, 12)))
    model = bk.GPRegressor(Polynomial(2), max_steps=5).fit(X, X[:, 0] * X[:, 1] + X[:, 2] - X[:, 3] ** 2)
    x, background = X[0], X[1:9]
    halfway = ((x + background) / 2).requires_grad_()
    (slopes,) = torch.autograd.grad(model.posterior(halfway).mean.sum(), halfway)
    found = model.explain(X[:1], background=background)
    assert_allclose(found.iloc[0, :12], ((x - background) * slopes).mean(0), atol=1e-8)


def test_sampled_values_come_near_the_exact_ones_and_depend_on_no_other_row(rng):
    X = rng.uniform(-1, 1, (120, 7))
    model = bk.GPRegressor(max_steps=20).fit(X, np.sin(2 * X[:, :4].sum(1)) + X[:, 4])
    sampled = model.explain(X[:5], background=X[:64])
    exact = model.explain(X[:5], background=X[:64], n_evaluations=64 * 2**7)
    assert 0 < (sampled - exact).abs().mean(axis=None) < 0.1 * exact.abs().mean(axis=None)
    assert_allclose(model.explain(X[3:4], background=X[:64]), sampled[3:4], atol=1e-10)


def test_the_usual_background_stands_for_the_training_rows(rng):
    X = rng.exponential(size=(400, 6))
    model = bk.GPRegressor(Linear(), max_steps=5).fit(X, X.sum(1) + rng.normal(0, 0.1, 400))
    found = model.explain(X[:3])
    assert_allclose(found.iloc[:, :6], X[:3] - X.mean(0), atol=0.08)  # chance would give errors of 0.125
    assert_allclose(found.base, X.sum(1).mean(), atol=0.08)


@pytest.mark.parametrize("name", with_slow(MODELS, set(MODELS) - {"gp-binary", "gp-sparse"}))
def test_a_row_adds_up_to_its_prediction(name, wave):
    (X, y), model = wave, small(name)
    model.fit(X, np.where(y > 0, "up", "down") if is_classifier(model) else y)
    expected = model.predict_proba(X[:2])[:, 1] if is_classifier(model) else model.predict(X[:2])
    assert_allclose(model.explain(X[:2], n_evaluations=64).sum(axis=1), expected, atol=1e-5)


def test_each_class_and_target_has_a_frame(wave):
    X, y = wave
    classifier = bk.GPClassifier(max_steps=3, n_inducing=8).fit(
        X, np.array(list("cab"))[np.digitize(y, [0, 1])]
    )
    found = classifier.explain(X[:2], n_evaluations=64)
    assert_allclose([found[label].sum(axis=1) for label in "abc"], classifier.predict_proba(X[:2]).T)
    regressor = bk.GPRegressor(max_steps=3).fit(X, np.c_[y, -10 * y])
    found = regressor.explain(X[:2])
    assert found[1].columns.tolist() == [0, 1, 2, "base"]
    assert_allclose(found[1].sum(axis=1), regressor.predict(X[:2])[:, 1])


def test_categories_gaps_and_a_column_called_base(shops):
    frame, y = shops
    frame.iloc[::9, 2] = np.nan
    model = bk.BayesianMKLRegressor(max_steps=25, random_state=0).fit(frame, y)
    new = frame[:4].assign(shop=["a", "b", "new", None])
    found = model.explain(new[["age", "shop", "base"]], n_evaluations=128)
    assert found.columns.tolist() == ["base (column)", "shop", "age", "base"]
    assert found.index.equals(new.index)
    assert_allclose(found.sum(axis=1), model.predict(new))
    assert_allclose(found.shop[:3], [4 / 3, -2 / 3, 0], atol=0.3)


def test_counts_are_explained_in_their_own_units(wave, rng):
    X = wave[0]
    model = bk.GPRegressor(likelihood="poisson", max_steps=3, n_inducing=8).fit(
        X, rng.poisson(np.exp(wave[1]))
    )
    new = np.array([[0.5, 1, 0], [np.nan, 1, 0]])
    found = model.explain(new, n_evaluations=64, exposure=[2, 30])
    assert_allclose(found.sum(axis=1), model.predict(new, exposure=[2, 30]))
    assert_allclose(found.base[1], 15 * found.base[0])


def test_new_objects_are_explained_against_new_objects(rng):
    words = ["".join(rng.choice(list("abc"), 6)) for _ in range(30)]
    frame = pd.DataFrame({"word": words, "z": rng.normal(size=30)})
    kernel = bk.kernels.Spectrum(1).on("word") + Linear().on("z")
    model = bk.GPRegressor(kernel, max_steps=5).fit(frame, frame.word.str.count("a") + frame.z)
    new, other = (pd.DataFrame({"word": [word], "z": [0.0]}) for word in ("aaaaaaad", "bbe"))
    gap = model.predict(new) - model.predict(other)
    assert_allclose(model.explain(new, background=other).iloc[0], [*gap, 0, *model.predict(other)], atol=1e-9)


def test_bad_calls_are_named(wave):
    with pytest.raises(NotFittedError):
        bk.GPRegressor().explain(wave[0])
    model = bk.GPRegressor(max_steps=0).fit(*wave)
    with pytest.raises(ValueError, match="n_evaluations"):
        model.explain(wave[0], n_evaluations=0)
    with pytest.raises(ValueError, match="features"):
        model.explain(wave[0], background=wave[0][:, :2])
    with pytest.raises(TypeError, match="backgrund"):
        model.explain(wave[0], backgrund=wave[0])

"""Views that some rows lack, and what `summary()` says about each."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import bayeskern as bk
from bayeskern.estimators import terms
from bayeskern.kernels import RBF, Linear


def two_views(rng, rows):
    """The first view tells 0.6 of each column in the second."""
    first = rng.normal(size=(rows, 3))
    X = np.c_[first, 0.6 * first + 0.8 * rng.normal(size=(rows, 3))]
    return X, X[:, 0] + 2 * X[:, 4] + 0.2 * rng.normal(size=rows)


def without_second_view(X, rows):
    X = X.copy()
    X[rows, 3:] = np.nan
    return X


LINES = {"first": Linear().on(range(3)), "second": Linear().on(range(3, 6))}


def test_a_lacking_view_is_noise_in_its_own_rows_only(rng):
    X, y = two_views(rng, 500)
    model = bk.BayesianMKLRegressor(LINES, max_steps=100, random_state=0)
    model.fit(without_second_view(X[:200], slice(100)), y[:200])
    assert model.noise_variance_ == pytest.approx(0.2**2, rel=0.4)
    assert model.model_.lacking_variances.value[1].item() == pytest.approx((2 * 0.8) ** 2, rel=0.3)
    for new, deviation in ((X[200:], 0.2), (without_second_view(X[200:], slice(None)), np.hypot(1.6, 0.2))):
        best = stats.norm(0, deviation).entropy()
        assert -model.log_density(new, y[200:]).mean() == pytest.approx(best, abs=0.15)
    # The rows that lack the second view have no say in what it predicts alone: 1 − (0.64 + 0.04)/5.04.
    assert model.summary().alone["kernel", "second"] == pytest.approx(0.865, abs=0.06)


@pytest.mark.parametrize(
    ("settings", "whole_rows", "is_noise"),
    [({}, 30, True), ({}, 3, False), ({"inference": "sparse"}, 30, False)],
)
def test_stray_cells_and_other_engines_take_plausible_values(settings, whole_rows, is_noise, rng, tmp_path):
    X, y = two_views(rng, 40)
    X = without_second_view(X, slice(whole_rows, None))
    X[[0, 39], 1] = np.nan
    model = bk.BayesianMKLRegressor([range(3), range(3, 6)], max_steps=3, **settings).fit(X, np.c_[y, -y])
    assert hasattr(model.model_, "lacking_variances") == is_noise
    model.save(tmp_path / "model")
    assert_allclose(bk.load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.slow
def test_a_classifier_gains_from_rows_that_lack_a_view(rng):
    z = rng.normal(size=(700, 2))
    X, y = np.repeat(z, 30, axis=1) + 2 * rng.normal(size=(700, 60)), z.sum(1) > 0
    old = X[:200].copy()
    old[25:, 30:] = np.nan
    model = bk.BayesianMKLClassifier([range(30), range(30, 60)], random_state=0)
    every, whole = (model.fit(old[:n], y[:n]).log_density(X[200:], y[200:]).mean() for n in (200, 25))
    assert every > whole


def test_a_copy_predicts_alone_but_is_no_loss(rng):
    a, b, noise, error = rng.normal(size=(4, 150))
    X, y = np.c_[a, a, b, noise], 2 * a + b + error
    kernels = {name: Linear().on(column) for column, name in enumerate(["a", "copy", "b", "noise"])}
    model = bk.BayesianMKLRegressor(kernels, max_steps=20, random_state=0).fit(X, y)
    found = model.summary(0.9).loc["kernel"].loc[list(kernels)]

    def r2(columns):
        errors = y - cross_val_predict(LinearRegression(), X[:, columns], y, cv=LeaveOneOut())
        return max(1 - np.mean(errors**2) / y.var(), 0)

    assert_allclose(found.alone, [r2([0]), r2([0]), r2([2]), r2([3])], atol=0.01)
    assert_allclose(found.lost, [0, 0, r2([0, 2]) - r2([0]), 0], atol=0.01)
    assert_allclose(found.weight, model.kernel_weights_)
    draws = model.model_.weight_draws(2000).numpy(force=True)
    is_inside = (found.weight_low.to_numpy() < draws) & (draws < found.weight_high.to_numpy())
    assert_allclose(is_inside.mean(0), 0.9, atol=0.02)


def test_a_classifier_s_views_are_scored_by_accuracy(rng):
    X = rng.normal(size=(200, 2))
    model = bk.BayesianMKLClassifier({"sign": [0], "noise": [1]}, n_inducing=8, max_steps=5, random_state=0)
    found = model.fit(X, X[:, 0] > 0).summary().loc["kernel"].loc[["sign", "noise"]]
    assert_allclose(found[["alone", "lost"]], [[1, 0.5], [0.5, 0]], atol=0.1)


@pytest.fixture
def overlapping(wave):
    """A GP with two terms that can fit the same pattern, their matrices, and the inverse of K + noise."""
    X, y = (part[:15] for part in wave)
    parts = [0.7 * RBF(1.0), 0.5 * RBF(2.0)]
    model = bk.GPRegressor(sum(parts), noise_variance=0.3, mean="zero", max_steps=0).fit(X, y)
    K = np.stack([part.gram(X) for part in parts])
    return model._posterior, torch.tensor(X), y, K, K.sum(0) + 0.3 * np.eye(15)


def test_a_term_s_memory_is_what_leaving_the_row_out_removes(overlapping):
    posterior, x, y, K, total = overlapping
    others = ~np.eye(15, dtype=bool)
    left_out = [K[:, i, o] @ np.linalg.solve(total[o][:, o], y[o]) for i, o in enumerate(others)]
    expected = K @ np.linalg.solve(total, y) - np.transpose(left_out)
    assert_allclose(terms.memorised(posterior, x.flip(0))[0, :, :, 0], expected[:, ::-1], atol=1e-8)


def test_samples_of_the_terms_have_their_joint_covariance(overlapping, rng):
    posterior, x, _, K, total = overlapping
    [samples] = terms.errors(posterior, x, 20_000, rng)
    stacked, zeros = K.reshape(30, 15), np.zeros((15, 15))
    expected = np.block([[K[0], zeros], [zeros, K[1]]]) - stacked @ np.linalg.solve(total, stacked.T)
    assert_allclose(np.cov(samples.flatten(1).numpy().T), expected, atol=0.02)


def test_a_view_that_only_remembers_the_noise_has_no_share(rng):
    X = rng.normal(size=(100, 101))
    kernel = RBF(1.0).on(0).named("signal") + 1.0 * RBF(3.0).on(range(1, 101)).named("noise")
    model = bk.GPRegressor(kernel, noise_variance=0.01, max_steps=0).fit(X, X[:, 0] + rng.normal(size=100))
    assert model.predict_components(X)["noise"][0].var() > 0.5
    assert model.summary().share["kernel", "noise"] < 0.03


def site_that_lacks_a_view(rng):
    """The second site has an effect of 6, and never measured columns 1 and 2."""
    X = np.c_[rng.normal(size=(60, 3)), np.arange(60) % 3 > 0]
    y = 0.7 * X[:, 0] + 1.5 * X[:, 1] + 6 * X[:, 3] + 0.1 * rng.normal(size=60)
    X[X[:, 3] == 1, 1:3] = np.nan
    return X, y, {"common": [0], "rare": [1, 2], "site": [3]}


def test_a_summary_neither_forgets_the_rows_that_lack_a_view_nor_holds_them_against_it(rng):
    X, y, views = site_that_lacks_a_view(rng)
    table = bk.BayesianMKLRegressor(views, max_steps=60, random_state=0).fit(X, y).summary().loc["kernel"]
    assert table.share["site"] > 0.6
    assert table.lost["rare"] > 2 * table.lost["common"]


def test_few_whole_rows_among_many_get_a_posterior_over_their_values(rng):
    X, y, views = site_that_lacks_a_view(rng)
    model = bk.BayesianMKLRegressor(views, max_steps=100, random_state=0)
    assert model.fit(np.r_[X, X[1::3], X[2::3]], np.r_[y, y[1::3], y[2::3]]).model_.weak_priors is not None


def test_iterative_inference_and_a_warm_start_keep_the_noise_of_a_lacking_view(rng):
    X, y, views = site_that_lacks_a_view(rng)
    exact, iterative = (
        bk.BayesianMKLRegressor(views, inference=name, max_steps=10, warm_start=True, random_state=0).fit(
            X, y
        )
        for name in ("exact", "iterative")
    )
    expected = exact.predict(X[::3])
    np.testing.assert_allclose(iterative.predict(X[::3]), expected, atol=0.05)
    np.testing.assert_allclose(exact.set_params(max_steps=0).fit(X, y).predict(X[::3]), expected, atol=0.05)

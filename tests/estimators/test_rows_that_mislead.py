"""Weights of zero, regions of zeros, orders of labels and exposures, which could mislead silently."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_predict

import bayeskern as bk

BRIEF = {"n_inducing": 8, "max_steps": 15, "random_state": 0}


def test_a_row_of_weight_zero_may_hold_anything_and_its_category_stays_unseen(rng):
    X = pd.DataFrame({"x": rng.normal(size=40), "shop": ["q"] * 4 + ["a", "b"] * 18})
    counts, years = rng.poisson(3, 40), np.r_[np.zeros(4), np.ones(36)]
    weighted, dropped = (bk.GPRegressor(likelihood="poisson", **BRIEF) for _ in range(2))
    weighted.fit(X, np.where(years > 0, counts, -1), sample_weight=years > 0, exposure=years)
    dropped.fit(X[4:], counts[4:], exposure=years[4:])
    assert_allclose(*(model.predict(X[:6], return_std=True) for model in (weighted, dropped)))


def test_a_warm_start_refuses_a_new_exposure(wave, rng):
    model = bk.GPRegressor(likelihood="poisson", warm_start=True, **BRIEF).fit(
        wave[0], y := rng.poisson(3, 80)
    )
    with pytest.raises(ValueError, match="only one of the two fits was given"):
        model.fit(wave[0], y, exposure=100)
    with pytest.raises(TypeError, match="no sample_weight"):
        model.explain(wave[0][:1], sample_weight=1)


def test_targets_that_are_all_censored_are_refused(wave):
    with pytest.raises(ValueError, match="Every target is censored"):
        bk.GPRegressor().fit(*wave, censored=True)


def test_a_region_of_zeros_warns_of_its_wild_means(rng):
    x = np.linspace(-2, 2, 60)[:, None]
    with pytest.warns(bk.PoorFitWarning, match="Away from the training rows"):
        model = bk.GPRegressor(likelihood="poisson", n_inducing=12, max_steps=120, random_state=0)
        model.fit(x, rng.poisson(300, 60) * (x[:, 0] > 0))
    assert model.predict([[9.0]]) > 100 * 300


def test_the_order_of_labels_survives_cross_validation(wave):
    X, order = wave[0], ["poor", "fair", "good"]
    ranks = np.digitize(wave[1], [-0.5, 0.5])
    labels = pd.Series(pd.Categorical.from_codes(ranks, order, ordered=True))
    named, plain = (
        bk.GPClassifier(likelihood=each, **BRIEF) for each in (bk.likelihoods.Ordinal(order), "ordinal")
    )
    folds = [(np.arange(40), np.arange(40, 80)), (np.arange(40, 80), np.arange(40))]
    by_label = cross_val_predict(named, X, labels, cv=folds, method="predict_proba")
    by_rank = cross_val_predict(plain, X, ranks, cv=folds, method="predict_proba")
    assert_allclose(by_label[:, [2, 0, 1]], by_rank, atol=1e-6)


def test_a_column_that_moves_only_the_noise_has_no_share(rng):
    X = rng.uniform(-2, 2, (150, 2))
    y = np.sin(2 * X[:, 0]) + 0.1 * np.exp(X[:, 1]) * rng.normal(size=150)
    model = bk.GPRegressor(likelihood="heteroscedastic", n_inducing=16, max_steps=60, random_state=0)
    assert model.fit(X, y).summary().loc["column"].share.iloc[0] > 0.9

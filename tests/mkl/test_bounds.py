"""Generalisation bounds."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import bayeskern as bk
from bayeskern.kernels import RBF, Linear
from bayeskern.mkl import bounds


@pytest.mark.parametrize("gamma", [1e-2, 1, 100])
@pytest.mark.parametrize("count", [2, 20])
def test_complexities_bound_a_monte_carlo_estimate(count, gamma, rng):
    grams = np.array([rbf_kernel(rng.normal(size=(50, 1)), gamma=gamma) for _ in range(count)])
    signs = rng.choice([-1.0, 1.0], size=(2000, 50))
    forms, traces = ((signs @ grams) * signs).sum(2), np.full(count, 50.0)
    assert np.sqrt(forms[0]).mean() / 50 <= bounds.one_kernel_complexity(50, 50)
    assert np.sqrt(forms.max(0)).mean() / 50 <= bounds.simplex_complexity(count, 1, 50)
    for conjugate in (2, 3, 4):
        estimate = np.sqrt(np.linalg.norm(forms, conjugate, axis=0)).mean() / 50
        assert estimate <= bounds.lp_complexity(traces, 50, conjugate) < 3 * estimate


def clusters(rng, rows):
    y = np.arange(rows) % 2
    return 6.0 * y[:, None] + rng.normal(size=(rows, 2)), y


def test_bounds_on_an_easy_problem_say_something_and_hold(rng):
    model = bk.MKLClassifier([RBF(3.0), RBF(4.0)], C=0.01).fit(*clusters(rng, 1500))
    table, error = model.bounds(), 1 - model.score(*clusters(rng, 5000))
    assert list(table.index) == ["margin", "L1", "Lp"]
    assert not table["vacuous"].any()
    assert error < table.loc["margin", "bound"] < table.loc["L1", "bound"]


def test_the_margin_bound_is_its_formula(rng):
    X, y = clusters(rng, 40)
    model = bk.MKLClassifier([Linear(1.0, centre=0.0)], "Uniform", C=1, normalize=False).fit(X, y)
    at_origin, *along_axes = model.decision_function([[0, 0], [1, 0], [0, 1]])
    margins = (2 * y - 1) * model.decision_function(X) / np.linalg.norm(along_axes - at_origin)
    complexity = np.linalg.norm(X) / 40 + np.linalg.norm(X, axis=1).max() / np.sqrt(
        40
    )  # with the intercept's
    expected = (margins < 3.5).mean() + 2 * complexity / 3.5 + 3 * np.sqrt(np.log(2 / 0.1) / 80)
    row = model.bounds(margin=3.5, level=0.9).loc["margin"]
    assert row["bound"] == pytest.approx(expected)
    assert row["vacuous"]


def test_an_lp_bound_needs_a_whole_conjugate(rng):
    with pytest.raises(ValueError, match=r"whole p/\(p − 1\)"):
        bk.MKLClassifier().fit(*clusters(rng, 20)).bounds(p=3)

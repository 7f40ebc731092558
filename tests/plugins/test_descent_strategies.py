"""The strategies that descend on a kernel's parameters."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import pairwise

import bayeskern as bk
from bayeskern.kernels import RBF, Linear
from bayeskern.mkl import SVM
from bayeskern.strategies import GMKL, FeatureScaling, RadiusMargin, SpanBound
from bayeskern_mkl.descent import descend, onto_simplex
from bayeskern_mkl.span_bound import margin_drops


@pytest.fixture
def disc(rng):
    """Whether a row is near the origin in its first two columns. The other four are noise."""
    X = pd.DataFrame(rng.normal(size=(400, 6)), columns=list("abcdef"))
    return X, (X["a"] ** 2 + X["b"] ** 2 < 1.4).to_numpy()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("module", "strategy", "kernels"),
    [
        ("hard_margin", RadiusMargin(), [RBF([1.0, 2.0, 3.0]), Linear()]),
        ("hard_margin", SpanBound(), [RBF([1.0, 2.0, 3.0]), Linear()]),
        ("feature_scaling", FeatureScaling(), None),
        ("gmkl", GMKL("gaussian"), None),
        ("gmkl", GMKL("polynomial"), None),
    ],
    ids=str,
)
def test_gradients_match_finite_differences_and_every_step_descends(
    module, strategy, kernels, classes, wave, monkeypatch
):
    gradients = []

    def checked(problem, objective, start, *arguments, **options):
        steps = 1e-3 * np.eye(len(start))
        differences = [(objective(start + step)[0] - objective(start - step)[0]) / 2e-3 for step in steps]
        gradients.append((objective(start)[1](), np.array(differences)))
        return descend(problem, objective, start, *arguments, **options)

    monkeypatch.setattr(f"bayeskern_mkl.{module}.descend", checked)
    X, y = wave[0][:36], wave[1][:36].argsort().argsort() * classes // 36
    report = bk.MKLClassifier(kernels, strategy).fit(X, y).fit_report_
    ((exact, differences),) = gradients
    np.testing.assert_allclose(exact, differences, atol=5e-3 * abs(differences).max())
    assert len(report.losses) > 2
    assert (np.diff(report.losses) < 0).all()


def test_the_radius_margin_bound_equals_two_quadratic_programmes(wave):
    X, y = wave[0][:30], np.sign(wave[1][:30])
    model = bk.MKLClassifier(strategy="RadiusMargin").fit(X, y)
    K = model.kernel_.gram(X) + np.eye(30) / model.fit_report_.C
    alpha, beta = cp.Variable(30, nonneg=True), cp.Variable(30, nonneg=True)
    dual = 2 * cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), cp.psd_wrap(K))
    ball = K.diagonal() @ beta - cp.quad_form(beta, cp.psd_wrap(K))
    squared_norm = cp.Problem(cp.Maximize(dual), [y @ alpha == 0]).solve(cp.CLARABEL)
    squared_radius = cp.Problem(cp.Maximize(ball), [cp.sum(beta) == 1]).solve(cp.CLARABEL)
    assert model.fit_report_.objective == pytest.approx(squared_radius * squared_norm / 30, rel=1e-4)


def test_the_span_gives_the_left_out_margin_where_the_other_support_vectors_stay(wave):
    gram = torch.tensor(pairwise.rbf_kernel(wave[0][:30], gamma=0.5))
    svm = SVM(torch.tensor(np.sign(wave[1][:30, None])), C=3.0, loss="squared_hinge", tolerance=1e-9)
    y, support = svm.y[:, 0], svm.solve(gram).coefficients[:, 0] != 0
    drops, compared = margin_drops(gram + torch.eye(30).double() / 3, y, support, smoothing=0), 0
    for i in support.nonzero()[:, 0].tolist():
        others = np.delete(np.arange(30), i)
        without = svm.solve(gram[others][:, others], others)
        if torch.equal(without.coefficients[:, 0] != 0, support[others]):
            np.testing.assert_allclose(drops[i], 1 - y[i] * without.scores(gram[i, others]), atol=1e-4)
            compared += 1
    assert compared >= 5


@pytest.mark.parametrize("strategy", [FeatureScaling(), GMKL(), GMKL("polynomial")], ids=repr)
def test_noise_columns_shrink_where_the_classes_are_separable(strategy, disc):
    X, y = disc
    model = bk.MKLClassifier(strategy=strategy).fit(X[:200], y[:200])
    weights = model.fit_report_.column_weights
    assert weights[list("cdef")].max() < 0.5 * weights[["a", "b"]].min()
    assert model.score(X[200:], y[200:]) > 0.9


@pytest.mark.parametrize("strategy", [FeatureScaling(), GMKL(penalty=10)], ids=repr)
def test_noise_columns_go(strategy, rng):
    X = rng.normal(size=(200, 8))
    model = bk.MKLClassifier(strategy=strategy).fit(X, X[:, 0] + X[:, 1] + rng.normal(size=200) / 2 > 0)
    assert [column for column, weight in model.fit_report_.column_weights.items() if weight] == [0, 1]
    np.testing.assert_allclose(
        model.decision_function(X + 5 * (np.arange(8) > 1)), model.decision_function(X)
    )


@pytest.mark.parametrize("strategy", ["RadiusMargin", "SpanBound"])
def test_a_bound_widens_the_lengthscales_of_noise_and_leaves_the_users_kernel(strategy, disc):
    (X, y), kernel = disc, RBF(np.full(6, 2.0))
    model = bk.MKLClassifier([kernel], strategy).fit(X[:200], y[:200])
    (learned,) = (module for module in model.kernel_.modules() if isinstance(module, RBF))
    assert learned.lengthscale[2:].min() > 2 * learned.lengthscale[:2].max()
    assert model.score(X[200:], y[200:]) > 0.92
    np.testing.assert_allclose(kernel.lengthscale.detach(), 2)


def test_categories_are_reported_by_their_spelling(wave):
    frame = pd.DataFrame({"size": wave[0][:, 0], "town": np.where(wave[0][:, 1] > 0, "Leeds", "York")})
    report = bk.MKLRegressor(strategy="GMKL").fit(frame, wave[1]).fit_report_
    assert set(report.column_weights.index) == {"size", "town=Leeds", "town=York"}


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=8))
def test_no_vertex_of_the_simplex_makes_an_acute_angle_with_the_projection(entries):
    nearest = onto_simplex(np.array(entries))
    assert nearest.min() >= 0
    assert nearest.sum() == pytest.approx(1)
    assert ((np.eye(len(entries)) - nearest) @ (entries - nearest)).max() < 1e-9


@pytest.mark.parametrize("strategy", ["GMKL", "FeatureScaling"])
def test_the_default_ridge_survives_a_start_that_sees_only_noise(strategy):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(1100, 30))
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2 + 0.3 * rng.normal(size=1100)
    assert bk.MKLRegressor(strategy=strategy).fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.5

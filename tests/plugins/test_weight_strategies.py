"""The strategies that learn a combination's weights, against exact optima and independent solvers."""

import json
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import pairwise

import bayeskern as bk
from bayeskern.kernels import RBF, Linear, Polynomial, Precomputed
from bayeskern.strategies import (
    L2KRR,
    QCQP,
    SDP,
    SILP,
    Alignment,
    EasyMKL,
    LpNorm,
    PolynomialCombination,
    SimpleMKL,
)

OPTIMA = json.loads((Path(__file__).parents[1] / "reference/mkl_optima.json").read_text())
SIMPLEX = [QCQP(), SILP(), SimpleMKL(), LpNorm(p=1)]
MACHINES = {
    "hinge": (bk.MKLClassifier, {"C": 2.0}, 2),
    "three weighted classes": (bk.MKLClassifier, {"C": 2.0, "class_weight": {0: 3.0}}, 3),
    "squared hinge": (bk.MKLClassifier, {"C": 2.0, "loss": "squared_hinge"}, 2),
    "nu": (bk.MKLClassifier, {"nu": 0.4}, 2),
    "ridge": (bk.MKLRegressor, {"ridge": 0.1}, None),
}


def reference_kernels():
    return [Linear(1.0, centre=0.0), RBF(1.0), Polynomial(2, 1.0, offset=1.0, centre=0.0)]


def example(seed=0, classes=None, rows=30):
    """Four matrices with a mean diagonal of one, and a target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=rows)
    grams = [*(pairwise.rbf_kernel(X[:, [j]], gamma=1) for j in range(3)), X @ X.T]
    labels = y.argsort().argsort() * (classes or 1) // rows
    return np.array([K / K.diagonal().mean() for K in grams]), labels if classes else y


def fit(estimator, grams, y, strategy, **settings):
    model = estimator([Precomputed(K) for K in grams], strategy, **settings)
    return model.fit(np.arange(len(y))[:, None], y)


def ridge_value(K, y, ridge):
    return y @ np.linalg.solve(K + ridge * np.eye(len(y)), y)


def combined(mu, grams):
    return sum(mu[k] * K for k, K in enumerate(grams))


def test_l2krr_reproduces_the_exact_optimum():
    case = OPTIMA["l2_krr"]
    strategy = L2KRR(case["mu0"], case["radius"])
    model = bk.MKLRegressor(
        reference_kernels(), strategy, ridge=case["ridge"], normalize=False, fit_intercept=False
    ).fit(case["X"], case["y"])
    assert model.fit_report_.objective == pytest.approx(case["objective"], rel=1e-9)
    np.testing.assert_allclose(model.kernel_weights_, case["weights"], atol=1e-5)
    residuals = case["y"] - model.predict(case["X"])
    np.testing.assert_allclose(residuals / case["ridge"], case["alpha"], atol=1e-5)


def test_qcqp_reproduces_the_exact_optimum():
    case = OPTIMA["l1_mkl_qcqp"]
    model = bk.MKLClassifier(reference_kernels(), QCQP(case["trace_budget"]), C=case["C"], normalize=False)
    model.fit(case["X"], case["y"])
    assert model.fit_report_.objective == pytest.approx(case["objective"], rel=1e-6)
    np.testing.assert_allclose(model.kernel_weights_, case["weights"], atol=1e-2)
    gram = combined(case["weights"], [kernel.gram(case["X"]) for kernel in reference_kernels()])
    scores = gram @ np.multiply(case["alpha"], case["y"]) + case["intercept"]
    np.testing.assert_allclose(model.decision_function(case["X"]), scores, atol=1e-2)


@pytest.mark.parametrize("strategy", SIMPLEX, ids=repr)
def test_simplex_solvers_reproduce_the_exact_optimum(strategy):
    case = OPTIMA["l1_mkl_qcqp"]
    grams = [kernel.gram(case["X"]) for kernel in reference_kernels()]
    grams = [case["trace_budget"] * K / K.trace() for K in grams]
    model = fit(bk.MKLClassifier, grams, case["y"], strategy, C=case["C"], normalize=False)
    report = model.fit_report_
    assert report.objective == pytest.approx(case["objective"], rel=1e-6)
    assert report.objective - report.duality_gap <= case["objective"] * (1 + 1e-7)
    np.testing.assert_allclose(model.kernel_weights_, case["simplex_weights"], atol=1e-2)
    assert model.kernel_weights_[0] == 0


@pytest.mark.parametrize("machine", MACHINES)
def test_simplex_solvers_agree_for_every_machine(machine):
    estimator, settings, classes = MACHINES[machine]
    models = [fit(estimator, *example(1, classes), strategy, **settings) for strategy in SIMPLEX]
    for model in models:
        assert model.fit_report_.converged
        assert model.fit_report_.objective == pytest.approx(models[0].fit_report_.objective, rel=1e-4)
        assert model.kernel_weights_.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "strategy", [SILP(max_steps=3), SimpleMKL(max_steps=2), LpNorm(1, max_steps=2)], ids=repr
)
def test_an_early_stop_is_reported_with_a_gap_that_covers_the_error(strategy):
    early, best = (fit(bk.MKLRegressor, *example(), s, ridge=0.1).fit_report_ for s in (strategy, QCQP()))
    assert not early.converged
    assert 0 < early.objective - best.objective <= early.duality_gap


@pytest.mark.parametrize("p", [1, 4 / 3, 2, 5])
def test_lp_norm_equals_a_direct_convex_solve(p):
    grams, y = example(rows=15)
    mu = cp.Variable(4, nonneg=True)
    value = cp.matrix_frac(y, combined(mu, grams) + 0.1 * np.eye(15))
    optimum = cp.Problem(cp.Minimize(value), [cp.norm(mu, p) <= 1]).solve(cp.CLARABEL)
    model = fit(bk.MKLRegressor, grams, y, LpNorm(p, tol=1e-7), ridge=0.1, fit_intercept=False)
    assert model.fit_report_.objective == pytest.approx(optimum, rel=1e-5)
    assert np.linalg.norm(model.kernel_weights_, p) == pytest.approx(1)


@pytest.mark.parametrize("p", [1e4, np.inf])
def test_a_large_p_gives_the_plain_sum(p):
    model = fit(bk.MKLClassifier, *example(classes=2), LpNorm(p))
    np.testing.assert_allclose(model.kernel_weights_, 1, atol=2e-3)


def test_sdp_equals_the_semi_definite_programme_and_a_gp_refuses_its_kernel():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(16, 3))
    y = np.where(X[:, 0] + 0.3 * rng.normal(size=16) > 0, 1.0, -1.0)
    grams = [X @ X.T, X[:, 1:] @ X[:, 1:].T, pairwise.rbf_kernel(X, gamma=0.1)]
    mu, t, z = cp.Variable(3), cp.Variable(), cp.Variable()
    nu, delta = cp.Variable(16, nonneg=True), cp.Variable(16, nonneg=True)
    K, e = combined(mu, grams), (1 + nu - delta + z * y)[:, None]
    corner = cp.reshape(t - 2 * cp.sum(delta), (1, 1), order="C")
    block = cp.bmat([[cp.multiply(np.outer(y, y), K), e], [e.T, corner]])
    optimum = cp.Problem(cp.Minimize(t), [K >> 0, block >> 0, cp.trace(K) == 20]).solve(cp.CLARABEL)
    model = fit(bk.MKLClassifier, grams, y, SDP(trace=20, tol=1e-6), C=1, normalize=False)
    assert model.fit_report_.objective == pytest.approx(optimum, rel=1e-4)
    learned = combined(model.kernel_weights_, grams)
    assert learned.trace() == pytest.approx(20)
    assert np.linalg.eigvalsh(learned)[0] > -1e-8
    assert model.kernel_weights_[1] < 0
    with pytest.raises(ValueError, match="negative weights"):
        bk.GPRegressor(model.kernel_).fit(np.arange(16)[:, None], y)


@given(st.integers(0, 1000), st.sampled_from([None, 2]))
def test_no_weights_align_better(seed, classes):
    grams, y = example(seed, classes)
    centre = np.eye(30) - 1 / 30
    target = np.outer(centre @ y, centre @ y)

    def alignment(mu):
        K = centre @ combined(mu, grams) @ centre
        return (K * target).sum() / np.linalg.norm(K) / np.linalg.norm(target)

    model = fit(bk.MKLClassifier if classes else bk.MKLRegressor, grams, y, Alignment())
    mu = model.kernel_weights_
    assert np.linalg.norm(mu) == pytest.approx(1)
    assert model.fit_report_.alignment == pytest.approx(alignment(mu))
    steps = np.random.default_rng(seed).normal(size=(60, 4)) * np.logspace(-4, 0, 60)[:, None]
    assert max(alignment(abs(mu + step)) for step in steps) <= alignment(mu) + 1e-12


def test_easymkl_at_one_gives_the_distances_between_class_means():
    grams, y = example(classes=2, rows=31)
    difference = (y == 1) / (y == 1).sum() - (y == 0) / (y == 0).sum()
    distances = grams @ difference @ difference
    model = fit(bk.MKLClassifier, grams, y, EasyMKL(lam=1))
    np.testing.assert_allclose(model.kernel_weights_, distances / distances.sum(), rtol=1e-4)


def test_easymkl_equals_its_quadratic_programme():
    grams, labels = example(classes=2)
    y, gamma = 2.0 * labels - 1, cp.Variable(30, nonneg=True)
    value = 0.7 * cp.quad_form(cp.multiply(y, gamma), cp.psd_wrap(grams.sum(0))) + 0.3 * cp.sum_squares(gamma)
    optimum = cp.Problem(cp.Minimize(value), [cp.sum(gamma[y == side]) == 1 for side in (-1, 1)]).solve()
    distances = grams @ (y * gamma.value) @ (y * gamma.value)
    model = fit(bk.MKLClassifier, grams, labels, EasyMKL(lam=0.3))
    assert model.fit_report_.objective == pytest.approx(optimum, rel=1e-5)
    assert model.fit_report_.duality_gap < 1e-4 * optimum
    np.testing.assert_allclose(model.kernel_weights_, distances / distances.sum(), atol=1e-4)


@given(st.integers(0, 1000), st.sampled_from([0, 0.01, 1]), st.floats(-2, 3), st.floats(-4, 1))
def test_l2krr_reaches_its_fixed_point_on_the_sphere(seed, mu0, log_radius, log_ridge):
    (grams, y), radius, ridge = example(seed), 10**log_radius, 10**log_ridge
    model = fit(bk.MKLRegressor, grams, y, L2KRR(mu0, radius), ridge=ridge, fit_intercept=False)
    alpha = np.linalg.solve(combined(model.kernel_weights_, grams) + ridge * np.eye(30), y)
    v = grams @ alpha @ alpha
    assert model.fit_report_.converged
    np.testing.assert_allclose((model.kernel_weights_ - mu0) / radius, v / np.linalg.norm(v), atol=1e-3)


def test_l2krr_keeps_mu0_when_there_is_nothing_to_fit():
    model = fit(bk.MKLRegressor, example()[0], np.ones(30), L2KRR([1, 2, 3, 4]))
    np.testing.assert_array_equal(model.kernel_weights_, [1, 2, 3, 4])


def test_polynomial_combination_ends_on_the_sphere_where_finite_differences_point_outwards():
    grams, y = example()
    strategy = PolynomialCombination(mu0=0.1, radius=0.5, tol=1e-12)
    model = fit(bk.MKLRegressor, grams, y, strategy, ridge=0.1, fit_intercept=False)
    mu = model.fit_report_.inner_weights.to_numpy()
    np.testing.assert_allclose(model.kernel_.gram(np.arange(30)[:, None]), combined(mu, grams) ** 2)
    values = [
        [ridge_value(combined(mu + s * e, grams) ** 2, y, 0.1) for e in np.eye(4)] for s in (-1e-6, 1e-6)
    ]
    descent = np.subtract(*values)
    assert (descent > 0).all()
    np.testing.assert_allclose((mu - 0.1) / 0.5, descent / np.linalg.norm(descent), atol=1e-4)
    assert (np.diff(model.fit_report_.losses) < 0).all()


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (LpNorm(p=0.5), "p must be a number of at least 1"),
        (EasyMKL(lam=2), "lam must be a number above 0 and at most 1"),
        (L2KRR(mu0=[1, 2]), "one for each of the 4 kernels"),
        (L2KRR(mu0=-1), "Each entry of mu0"),
        (L2KRR(radius=np.nan), "radius must be"),
        (SimpleMKL(max_steps=0), "max_steps must be"),
        (SDP(trace=0), "trace must be"),
    ],
    ids=repr,
)
def test_a_bad_setting_is_named(strategy, message):
    with pytest.raises(ValueError, match=message):
        fit(bk.MKLClassifier, *example(classes=2), strategy)


@pytest.mark.parametrize("name", ["SDP", "QCQP"])
def test_too_many_rows_are_refused_with_a_strategy_that_takes_them(name, rng):
    with pytest.raises(ValueError, match=r"at most 2,000 rows; got 5,000.*SimpleMKL"):
        bk.MKLRegressor(strategy=name).fit(rng.normal(size=(5000, 2)), rng.normal(size=5000))


@pytest.mark.parametrize("container", [dict, pd.Series])
def test_mu0_is_read_by_name(container, wave):
    strategy = L2KRR(mu0=container({"b": 0, "a": 1}), radius=0)
    model = bk.MKLRegressor({"a": RBF(), "b": Linear()}, strategy).fit(*wave)
    np.testing.assert_array_equal(model.kernel_weights_, [1, 0])

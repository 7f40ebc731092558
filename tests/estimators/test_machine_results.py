"""Each machine against an independent result."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats
from scipy.special import expit
from sklearn.datasets import load_wine, make_circles
from sklearn.decomposition import FastICA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.preprocessing import KernelCenterer, scale

import bayeskern as bk
from bayeskern.estimators.machines.dependence import Dependence
from bayeskern.kernels import RBF, ArcCosine, Linear, Periodic, Polynomial

seeds = st.integers(0, 10**6)


def centred(gram):
    return KernelCenterer().fit_transform(gram)


def alike(a, b):
    """The absolute correlation of each pair of columns."""
    return np.abs((scale(a) * scale(b)).mean(0))


def sinc(rng, rows):
    X = rng.uniform(-10, 10, (rows, 1))
    return X, np.sinc(X[:, 0] / np.pi) + 0.1 * rng.normal(size=rows)


@pytest.fixture
def solved(monkeypatch):
    """The design matrix and the first posterior of each RVM that the test fits."""
    from bayeskern.estimators.machines import rvm

    records, maximise = [], rvm.maximise

    def recording(design, *arguments):
        solutions = maximise(design, *arguments)
        records.append((design, solutions[0][0]))
        return solutions

    monkeypatch.setattr(rvm, "maximise", recording)
    return records


@pytest.mark.parametrize("seed", range(3))
def test_the_rvm_ends_at_the_fixed_point_of_the_evidence(seed, solved):
    X, y = sinc(np.random.default_rng(seed), 100)
    y = scale(y)
    model = bk.RVMRegressor(RBF(2.0), cv=None).fit(X, y)
    (design, posterior), noise = solved[0], model.noise_variance_
    phi, alpha = design[:, posterior.active], posterior.alpha
    covariance = np.linalg.inv(np.diag(alpha) + phi.T @ phi / noise)
    w, gamma = covariance @ phi.T @ y / noise, 1 - alpha * covariance.diagonal()
    np.testing.assert_allclose(alpha * w**2, gamma, atol=0.03)
    np.testing.assert_allclose(noise, np.square(y - phi @ w).sum() / (100 - gamma.sum()), rtol=1e-3)
    expansion = model.kernel_.gram(X, X[model.relevance_]) @ model.dual_coef_ + model.intercept_
    np.testing.assert_allclose([model.predict(X), expansion], [phi @ w] * 2, atol=1e-8)

    C = noise * np.eye(100) + phi / alpha @ phi.T
    np.testing.assert_allclose(model.log_evidence_, stats.multivariate_normal(cov=C).logpdf(y))
    rest = np.delete(design, posterior.active, 1)
    assert ((rest.T @ np.linalg.solve(C, y)) ** 2 < 1.1 * (rest * np.linalg.solve(C, rest)).sum(0)).all()
    assert len(model.relevance_) < 12


def test_the_rvms_variance_is_that_of_a_model_with_one_more_column(solved, rng):
    X, y = sinc(rng, 60)
    y, new = scale(y), np.array([[0.3], [11.0], [13.0], [99.0]])
    model = bk.RVMRegressor(RBF(2.0), cv=None).fit(X, y)
    posterior, expected = solved[0][1], []
    for row in new:
        basis = np.c_[RBF(2.0).gram(np.r_[X, [row]], X), np.ones(61)][:, posterior.active]
        basis = np.c_[basis, RBF(2.0).gram(np.r_[X, [row]], [row])]
        prior = np.diag([*posterior.alpha, 1 / (1 + model.intercept_**2)])
        precision = prior + basis[:60].T @ basis[:60] / model.noise_variance_
        expected.append(basis[60] @ np.linalg.solve(precision, basis[60]))
    np.testing.assert_allclose(model.predict(new, return_std=True, noise=False)[1] ** 2, expected, rtol=1e-6)


def test_the_rvms_intervals_hold_near_the_data_and_far_from_them(rng):
    X = rng.normal(size=(1100, 6))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * rng.normal(size=1100)

    def coverage(model, new):
        mean, deviation = model.predict(new, return_std=True)
        return np.mean(np.abs(mean - y[100:]) < 1.96 * deviation)

    model, bare = (bk.RVMRegressor(cv=cv).fit(X[:100], y[:100]) for cv in (3, None))
    assert coverage(bare, X[100:]) < 0.9 < coverage(model, X[100:]) < 0.995
    assert coverage(bare, X[100:] + 100) > 0.9
    np.testing.assert_array_equal(model.predict(X), bare.predict(X))


@pytest.mark.parametrize("rows", [1, 20])
def test_the_rvm_predicts_a_constant(rows, wave):
    model = bk.RVMRegressor().fit(wave[0][:rows], np.full(rows, 5.0))
    mean, deviation = model.predict(wave[0], return_std=True)
    np.testing.assert_allclose(mean, 5)
    assert np.isfinite(deviation).all() and not len(model.relevance_)


def test_the_rvm_classifier_is_at_its_mode_and_recovers_the_probabilities(solved, rng):
    X = rng.uniform(-3, 3, (400, 1))
    truth = expit(3 * np.sin(2 * X[:, 0]))
    y = rng.random(400) < truth
    model = bk.RVMClassifier().fit(X, y)
    design, posterior = solved[0]
    phi, w = design[:, posterior.active], posterior.mean
    np.testing.assert_allclose(phi.T @ (y - expit(phi @ w)), posterior.alpha * w, atol=1e-6)
    draws = w + rng.normal(size=(2000, len(w))) @ posterior.root.T
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expit(draws @ phi.T).mean(0), atol=0.02)
    assert np.abs(model.predict_proba(X)[:, 1] - truth).mean() < 0.06
    assert len(model.relevance_) < 12


def test_a_linear_kernel_gives_lda():
    X, y = load_wine(return_X_y=True)
    ours, theirs = bk.KernelLDA("Linear", ridge=1e-14).fit(X, y), LinearDiscriminantAnalysis().fit(X, y)
    np.testing.assert_allclose(alike(ours.transform(X), theirs.transform(X)), 1, atol=1e-9)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@settings(max_examples=10)
@given(seeds)
def test_lda_solves_its_eigenproblem(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(40, 2)), rng.permutation(np.arange(40) % 7 % 4)
    model = bk.KernelLDA(RBF() + Linear(), ridge=1e-4).fit(X, y)
    K, B = centred(model.kernel_.gram(X)), (y == y[:, None]) / np.bincount(y)[y]
    within = K @ (np.eye(40) - B) @ K + 1e-4 * np.trace(K) ** 2 * np.eye(40)
    alpha = linalg.eigh(K @ B @ K, within)[1][:, :-4:-1]
    np.testing.assert_allclose(alike(model.transform(X), K @ alpha), 1, atol=1e-7)
    np.testing.assert_allclose(model.transform(X).mean(0), 0, atol=1e-8)


def test_lda_separates_rings_and_claims_nothing_about_noise(rng):
    X, y = make_circles(300, noise=0.1, factor=0.4, random_state=0)
    assert bk.KernelLDA().fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.97
    X, y = rng.normal(size=(300, 20)), rng.integers(2, size=300)
    assert bk.KernelLDA(ridge=1e-10).fit(X[:150], y[:150]).predict_proba(X[150:]).max() < 0.8


@settings(max_examples=10)
@given(seeds)
def test_a_linear_kernel_gives_cca(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(50, 4))
    Y = X @ rng.normal(size=(4, 3)) + rng.normal(size=(50, 3))
    model = bk.KernelCCA("Linear", n_components=3, ridge=1e-12).fit(X, Y)
    expected = np.cos(linalg.subspace_angles(scale(X), scale(Y)))[::-1]
    np.testing.assert_allclose(model.correlations_, expected, atol=1e-8)
    a, b = model.transform(X, Y)
    np.testing.assert_allclose([a.T @ a / 50, a.T @ b / 50], [np.eye(3), np.diag(expected)], atol=1e-7)


def test_cca_follows_its_formula_and_finds_a_curved_relation(rng):
    angle = rng.uniform(-np.pi, np.pi, 300)
    X = np.c_[angle, rng.normal(size=300)]
    Y = pd.DataFrame(
        {"height": np.cos(angle) + 0.05 * rng.normal(size=300), "city": rng.choice(["a", "b"], 300)}
    )
    model = bk.KernelCCA(n_components=2, ridge=0.002).fit(X[:150], Y[:150])
    grams = centred(model.kernel_.gram(X[:150])), centred(model.kernel_y_.gram(Y[:150]))
    R1, R2 = (K @ np.linalg.inv(K + 0.002 * np.trace(K) * np.eye(150)) for K in grams)
    np.testing.assert_allclose(model.correlations_, linalg.svdvals(R1 @ R2)[:2])
    assert alike(*model.transform(X[150:], Y[150:]))[0] > 0.95
    assert abs(bk.KernelCCA("Linear").fit(X[:150], Y[:150]).score(X[150:], Y[150:])) < 0.3
    assert model.set_params(kernel_y__lengthscale=3.0).fit(X, Y).kernel_y_.lengthscale == 3.0
    with pytest.raises(ValueError, match=r"(?s)second table.*feature names"):
        model.transform(X, Y.rename(columns={"city": "town"}))


@settings(max_examples=10)
@given(seeds)
def test_the_low_rank_dependence_is_that_of_the_full_matrices(seed):
    rng = np.random.default_rng(seed)
    signals = scale(rng.laplace(size=(60, 3)) @ rng.normal(size=(3, 3)))
    grams = [centred(RBF().gram(signal[:, None])) for signal in signals.T]
    R = [K @ np.linalg.inv(K + 0.01 * 60 * np.eye(60)) for K in grams]
    blocks = np.block([[np.eye(60) if a is b else a @ b for b in R] for a in R])
    with torch.no_grad():
        ours = Dependence(RBF(), torch.tensor(signals), 0.01)(torch.tensor(signals))
    np.testing.assert_allclose(ours, -np.linalg.slogdet(blocks)[1] / 2, rtol=1e-3)


def recovery(found, sources):
    """How well the worst source is matched."""
    return np.abs(scale(found).T @ scale(sources) / len(sources)).max(0).min()


def test_ica_recovers_thousands_of_rows_as_fastica_does(rng):
    sources = np.c_[rng.uniform(size=3000), rng.laplace(size=3000), rng.exponential(size=3000)]
    X = sources @ rng.normal(size=(3, 4)) + 50
    model = bk.KernelICA().fit(X)
    found = model.transform(X)
    assert recovery(found, sources) > 0.998
    assert recovery(found, FastICA(3, random_state=0).fit_transform(X)) > 0.99
    np.testing.assert_allclose(np.cov(found.T, bias=True), np.eye(3), atol=1e-8)
    np.testing.assert_allclose((X - model.mean_) @ model.components_.T, found, atol=1e-8)
    np.testing.assert_allclose(model.inverse_transform(found), X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_ica_recovers_sources_with_the_kurtosis_of_a_normal(rng):
    ours, theirs = [], []
    for _ in range(4):
        sources = rng.normal(size=(600, 2)) + 4 * (rng.random((600, 2)) < 0.211)
        X = sources @ rng.normal(size=(2, 2))
        ours.append(recovery(bk.KernelICA().fit_transform(X), sources))
        theirs.append(recovery(FastICA(fun="cube", random_state=0).fit_transform(X), sources))
    assert min(ours) > 0.99 > min(theirs)


def test_ica_reads_categories_as_indicators_and_refuses_objects(rng):
    frame = pd.DataFrame({"a": rng.uniform(size=50), "side": rng.choice(["left", "right"], 50)})
    model = bk.KernelICA().fit(frame)
    assert model.components_.shape == (2, 3)
    assert recovery(model.transform(frame), (frame[["side"]] == "left").to_numpy(float)) > 0.99
    with pytest.raises(ValueError, match="column 'side' holds objects"):
        model.fit(frame.assign(side=[{row} for row in range(50)]))
    with pytest.raises(ValueError, match="at most 16 sources"):
        model.fit(rng.normal(size=(50, 17)))


@pytest.mark.parametrize(
    ("kernel", "error"),
    [
        (Linear(), 1e-12),
        (Polynomial(3), 1e-6),
        ("Matern", 0.02),
        (RBF() * Periodic(2.0).on(0) + Linear(), 0.02),
        (ArcCosine() @ RBF(), 0.05),
    ],
    ids=str,
)
def test_random_features_approach_the_kernel(kernel, error, wave):
    model = bk.RandomFeatures(kernel, n_features=2048, random_state=0).fit(wave[0][:60])
    features = model.transform(wave[0])
    assert np.abs(features @ features.T - model.kernel_.gram(wave[0])).mean() < error
    assert len(model.get_feature_names_out()) == features.shape[1]

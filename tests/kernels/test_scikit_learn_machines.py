"""Our kernels inside scikit-learn's own kernel machines."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import SpectralClustering
from sklearn.datasets import make_circles
from sklearn.decomposition import PCA, KernelPCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import cosine_similarity, polynomial_kernel, rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC, OneClassSVM

import bayeskern as bk
from bayeskern.kernels import RBF, Categorical, Linear, Polynomial


def rings():
    return make_circles(120, noise=0.05, factor=0.3, random_state=0)


def plain():
    return RBF(0.25), *rings(), lambda X: rbf_kernel(X, gamma=8)


def composed():
    def gram(X):
        inner = polynomial_kernel(X, degree=2, gamma=1, coef0=1)
        distances = inner.diagonal() + inner.diagonal()[:, None] - 2 * inner
        return 3 * rbf_kernel(X, gamma=8) * rbf_kernel(X[:, :1], gamma=0.5) + np.exp(-4.5 * distances)

    return 3 * (RBF(0.25) * RBF().on(0)) + RBF(1 / 3) @ Polynomial(2), *rings(), gram


def frame():
    def gram(X):
        return rbf_kernel(X[["u", "v"]], gamma=8) * (1 + 0.1 * np.equal.outer(*[X.city.to_numpy()] * 2))

    X, y = rings()
    X = pd.DataFrame(X, columns=["u", "v"]).assign(city=["Oslo", "Lima", "Pune"] * 40)
    near = RBF(0.25).on(["u", "v"])
    return near + 0.1 * (near * Categorical().on("city")), X, y, gram


def strings():
    def gram(X):
        return cosine_similarity(CountVectorizer(analyzer="char", ngram_range=(3, 3)).fit_transform(X))

    rng, y = np.random.default_rng(0), np.arange(120) % 2
    texts = ["".join(rng.choice(list("acgt"), 12)) + ["gattaca", "ccgcggc"][label] for label in y]
    return bk.kernels.Spectrum(3).normalize(), texts, y, gram


@pytest.fixture(params=[plain, composed, frame, strings])
def case(request):
    """A kernel, a table, two classes, and the Gram matrix as scikit-learn computes it."""
    kernel, X, y, gram = request.param()
    return kernel, X, y, gram(X)


def test_svc(case):
    kernel, X, y, K = case
    ours = pickle.loads(pickle.dumps(SVC(kernel=kernel.gram, tol=1e-9).fit(X[:80], y[:80])))
    theirs = SVC(kernel="precomputed", tol=1e-9).fit(K[:80, :80], y[:80])
    np.testing.assert_allclose(
        ours.decision_function(X[80:]), theirs.decision_function(K[80:, :80]), atol=1e-5
    )
    assert cross_val_score(ours, X, y, cv=3).mean() > 0.95


def test_one_class_svm(case):
    kernel, X, _, K = case
    ours = OneClassSVM(kernel=kernel.gram, nu=0.3, tol=1e-9).fit(X[:80])
    theirs = OneClassSVM(kernel="precomputed", nu=0.3, tol=1e-9).fit(K[:80, :80])
    np.testing.assert_allclose(
        ours.decision_function(X[80:]), theirs.decision_function(K[80:, :80]), atol=1e-5
    )
    assert np.mean(ours.decision_function(X[:80]) < -1e-5) <= 0.3 <= len(ours.support_) / 80


def test_kernel_ridge(case):
    kernel, X, y, K = case
    ours = KernelRidge(0.1, kernel="precomputed").fit(kernel.gram(X[:80]), y[:80])
    expected = K[80:, :80] @ np.linalg.solve(K[:80, :80] + 0.1 * np.eye(80), y[:80])
    np.testing.assert_allclose(ours.predict(kernel.gram(X[80:], X[:80])), expected, atol=1e-9)


def test_kernel_pca(case):
    kernel, X, _, K = case
    ours = KernelPCA(3, kernel="precomputed").fit(kernel.gram(X[:80]))
    expected = KernelPCA(3, kernel="precomputed").fit(K[:80, :80]).transform(K[80:, :80])
    np.testing.assert_allclose(ours.transform(kernel.gram(X[80:], X[:80])), expected, atol=1e-8)


def test_spectral_clustering(case):
    kernel, X, y, _ = case
    clusters = SpectralClustering(2, affinity="precomputed", random_state=0).fit_predict(kernel.gram(X))
    assert adjusted_rand_score(y, clusters) > 0.9


def test_rbf_is_scikit_learns_own(wave):
    X, y = wave[0], wave[1] > 0
    for machine in (SVC, OneClassSVM):
        ours, theirs = machine(kernel=RBF(2.0).gram, tol=1e-9), machine(gamma=1 / 8, tol=1e-9)
        np.testing.assert_allclose(*(m.fit(X, y).decision_function(X) for m in (ours, theirs)), atol=1e-5)


def test_a_linear_kernel_gives_pca(wave):
    ours = KernelPCA(3, kernel="precomputed").fit_transform(Linear().gram(wave[0]))
    np.testing.assert_allclose(np.abs(ours), np.abs(PCA().fit_transform(wave[0])), atol=1e-9)


@pytest.mark.parametrize("machine", [KernelRidge, KernelPCA])
def test_a_machine_that_calls_pair_by_pair_is_refused(machine, wave):
    with pytest.raises(ValueError, match="2D"):
        machine(kernel=RBF().gram).fit(*wave)

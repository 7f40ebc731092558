"""`MKLClassifier` and `MKLRegressor`: their machines, inputs, probabilities and memory."""

import copy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.datasets import load_diabetes, make_classification
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss, pairwise
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC, LinearSVC, NuSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayeskern as bk
from bayeskern.kernels import RBF, Linear, Matern, Precomputed


@parametrize_with_checks([bk.MKLClassifier(), bk.MKLRegressor()])
@pytest.mark.slow
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("settings", "peer"),
    [
        ({"C": 3}, SVC(C=3)),
        ({"C": 3, "class_weight": "balanced"}, SVC(C=3, class_weight="balanced")),
        ({"C": 3, "class_weight": {"up": 4}}, SVC(C=3, class_weight={"up": 4})),
        ({"nu": 0.3}, NuSVC(nu=0.3)),
    ],
    ids=str,
)
def test_one_kernel_gives_scikit_learns_svm(settings, peer, wave):
    X, y = wave[0], np.where(wave[1] > 0.5, "up", "down")
    ours = bk.MKLClassifier([RBF(1.0)], "Uniform", **settings).fit(X[:60], y[:60])
    peer.set_params(gamma=0.5, tol=1e-7).fit(X[:60], y[:60])
    np.testing.assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=1e-3)


def test_copying_a_precomputed_kernel_allocates_no_matrix():
    """A fit copies its kernels twice, and dozens of matrices may fill most of the memory."""
    kernel = Precomputed(gram := np.eye(300))
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        twin = copy.deepcopy(kernel)
    assert np.shares_memory(twin.matrix.numpy(), gram)
    assert all(event.cpu_memory_usage < gram.nbytes for event in profile.function_events)


def test_the_squared_hinge_is_liblinears(wave):
    X, y = wave[0], wave[1] > 0
    ours = bk.MKLClassifier([Linear(1.0)], "Uniform", C=0.4, loss="squared_hinge", normalize=False).fit(X, y)
    peer = LinearSVC(C=0.2, intercept_scaling=1e3, tol=1e-12, dual=False).fit(X, y)  # its loss has no ½
    np.testing.assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=1e-3)


def test_each_class_faces_the_rest(wave):
    X, y = wave[0], np.array(["low", "middle", "high"])[np.digitize(wave[1], [-0.5, 0.5])]
    ours = bk.MKLClassifier([RBF(1.0)], "Uniform", C=3).fit(X, y)
    peer = OneVsRestClassifier(SVC(C=3, gamma=0.5, tol=1e-7)).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=1e-3)
    np.testing.assert_array_equal(ours.classes_[ours.predict_proba(X).argmax(1)], peer.predict(X))


@pytest.mark.parametrize("intercept", [False, True])
def test_the_regressor_is_kernel_ridge_on_its_learned_kernel(intercept, wave):
    X, y = wave
    ours = bk.MKLRegressor(ridge=0.1, fit_intercept=intercept).fit(X[:60], y[:60] + 3)
    gram = ours.kernel_.gram(X, X[:60]) + 1e6 * intercept  # a large constant is a free intercept
    peer = KernelRidge(0.1, kernel="precomputed").fit(gram[:60], y[:60] + 3)
    np.testing.assert_allclose(ours.predict(X), peer.predict(gram), atol=1e-4)


def test_the_chosen_ridge_has_the_least_leave_one_out_error(wave, rng):
    X, y = wave[0][:40], wave[1][:40] + 0.4 * rng.normal(size=40)
    ridge = bk.MKLRegressor([RBF(1.0)], "Uniform").fit(X, y).fit_report_.ridge
    gram = pairwise.rbf_kernel(X, gamma=0.5) + 1e6
    peers = [KernelRidge(ridge * factor, kernel="precomputed") for factor in (1, 10**0.25, 10**-0.25)]
    errors = [np.square(cross_val_predict(peer, gram, y, cv=LeaveOneOut()) - y).mean() for peer in peers]
    assert np.argmin(errors) == 0


def test_probabilities_are_calibrated_on_new_rows():
    X, y = make_classification(4300, 6, n_informative=4, flip_y=0.15, weights=[0.7], random_state=0)
    model = bk.MKLClassifier().fit(X[:300], y[:300])
    p = model.predict_proba(X[300:])[:, 1]
    groups = pd.DataFrame({"p": p, "y": y[300:]}).groupby(pd.qcut(p, 5), observed=True).mean()
    np.testing.assert_allclose(groups["p"], groups["y"], atol=0.1)
    assert log_loss(y[300:], p) < 0.8 * log_loss(y[300:], np.full(4000, y.mean()))


def test_views_are_named_and_the_useful_one_wins(wave):
    frame = pd.DataFrame(wave[0], columns=["a", "b", "c"])
    model = bk.MKLRegressor({"signal": ["a", "b"], "noise": ["c"]}, "SimpleMKL").fit(frame, wave[1])
    assert model.kernel_names_ == ["signal", "noise"]
    assert model.summary().share["kernel", "signal"] > 0.85


def test_precomputed_matrices_give_the_same_model_in_any_row_order(wave, rng):
    (X, y), kernels, train = wave, [RBF(1.0), Matern(1.5, 2.0)], rng.permutation(80)[:50]
    direct = bk.MKLRegressor(kernels).fit(X[train], y[train])
    given = bk.MKLRegressor([Precomputed(k.gram(X)) for k in kernels]).fit(train[:, None], y[train])
    np.testing.assert_allclose(given.predict(np.arange(80)[:, None]), direct.predict(X), atol=1e-8)


def test_an_indefinite_matrix_is_refused(rng):
    noise = rng.normal(size=(20, 20))
    model = bk.MKLClassifier([Precomputed(np.eye(20)), Precomputed(noise + noise.T + np.eye(20))])
    with pytest.raises(ValueError, match=r"Kernel 1.*not positive semi-definite"):
        model.fit(np.arange(20)[:, None], np.arange(20) % 2)


def test_a_gp_starts_from_the_learned_kernel_in_the_targets_units():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    learned = bk.MKLRegressor().fit(X[:150], y[:150])
    gp = bk.GPRegressor(learned.kernel_, max_steps=20).fit(X[:150], y[:150])
    assert gp.kernel_names_ == learned.kernel_names_
    assert gp.score(X[150:], y[150:]) > 0.35


def test_grid_search_reaches_the_strategy_and_the_kernels(wave):
    grid = {"strategy__p": [1, 3], "kernels__0__lengthscale": [1e-3, 1.0]}
    search = GridSearchCV(bk.MKLRegressor([RBF(), Linear()]), grid, cv=2).fit(*wave)
    assert search.best_params_["kernels__0__lengthscale"] == 1
    assert np.linalg.norm(search.best_estimator_.kernel_weights_, search.best_params_["strategy__p"]) == (
        pytest.approx(1)
    )


@pytest.mark.parametrize("cache_size", [0, 0.02, 100])
def test_the_problem_agrees_with_whole_matrices_whatever_is_cached(cache_size, wave, rng, monkeypatch):
    monkeypatch.setattr("bayeskern.linalg.tiles.CPU_TILE", 30)
    monkeypatch.setattr("bayeskern.mkl.grams.STACK_CELLS", 1000)
    weights, c, matrix = rng.normal(size=7), rng.normal(size=(80, 2)), rng.normal(size=(80, 80))

    class Probe(bk.Strategy):
        def learn(self, problem):
            grams = np.array([kernel.gram(wave[0]) for kernel in problem.kernels])
            np.testing.assert_allclose(np.einsum("kii->k", grams), 80)
            np.testing.assert_allclose(problem.gram(weights), np.tensordot(weights, grams, 1), atol=1e-6)
            forms = np.einsum("io,kij,jo->k", c, grams, c)
            np.testing.assert_allclose(problem.quadratic_forms(torch.tensor(c)), forms, rtol=1e-6)
            products = np.tensordot(grams, matrix)
            np.testing.assert_allclose(problem.inner_products(torch.tensor(matrix)), products, rtol=1e-6)
            joined = np.zeros_like(grams)
            for rows, columns, stack in problem.tiles():
                joined[:, rows, columns] += stack.numpy()
                if rows.start >= columns.stop:
                    joined[:, columns, rows] += stack.mT.numpy()
            np.testing.assert_allclose(joined, grams, atol=1e-6)
            return problem.combination(np.ones(7))

    bk.MKLRegressor(strategy=Probe(), cache_size=cache_size, device="cpu").fit(*wave)


def test_a_sparse_matrix_gives_the_dense_ones_model(rng):
    X = sparse.random_array((60, 40), density=0.05, format="csr", rng=rng)
    y, kernels = X @ rng.normal(size=40), [Linear().on(j) for j in range(40)] + [RBF().on([0, 1])]
    thin, dense = (bk.MKLRegressor(kernels, "L2KRR").fit(table, y) for table in (X, X.toarray()))
    np.testing.assert_allclose(thin.kernel_weights_, dense.kernel_weights_, atol=1e-8)
    np.testing.assert_allclose(thin.predict(X), dense.predict(X.toarray()), atol=1e-8)


MANY_KERNELS = """
import numpy as np, bayeskern as bk
from scipy import sparse
X = sparse.random_array((400, 2000), density=0.01, format="lil", rng=0)
X[:, :3] = np.random.default_rng(0).random((400, 3))
y = X[:, :3].sum(1)
for strategy in (bk.strategies.L2KRR(), bk.strategies.LpNorm(p=1)):
    model = bk.MKLRegressor(strategy=strategy).fit(X.tocsr(), y)
    assert len(model.kernel_weights_) == 2000 and model.fit_report_.converged
    assert set(model.kernel_weights_.argsort()[-3:]) == {0, 1, 2}
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.slow
def test_thousands_of_rank_one_kernels_need_no_matrices():
    kilobytes = subprocess.check_output([sys.executable, "-c", MANY_KERNELS])
    assert int(kilobytes) < 1e6  # their matrices would take 2.6 GB


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (bk.MKLClassifier(strategy="simplemkl"), "Did you mean 'SimpleMKL'"),
        (bk.MKLRegressor(strategy="EasyMKL"), "no meaning for regression. These do: Alignment.*L2KRR"),
        (bk.MKLClassifier(C=-1), "C must be a number above 0"),
        (bk.MKLClassifier(C=1, nu=0.5), "nu takes the place of C"),
        (bk.MKLClassifier(nu=0.9), "nu must be below"),
        (bk.MKLClassifier(class_weight={"yes": 2}), "unknown label 'yes'"),
        (bk.MKLRegressor(ridge=0), "ridge must be a number above 0"),
        (bk.MKLRegressor([np.eye(80)]), r"Precomputed\(gram\)"),
        (bk.MKLRegressor([["age"]]), "Unknown column 'age'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(model, message, wave):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(wave[0], (wave[1] > 0.8).astype(int))


def test_probabilities_of_unequal_classes_match_their_frequencies(rng):
    frequencies = [0.7, 0.25, 0.03, 0.02]
    X, y = rng.normal(size=(1400, 4)), rng.choice(4, 1400, p=frequencies)
    model = bk.MKLClassifier().fit(X[:400], y[:400])
    probabilities = model.predict_proba(X[400:])
    np.testing.assert_allclose(probabilities.mean(0), np.bincount(y[:400]) / 400, atol=0.03)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    np.testing.assert_array_equal(probabilities.argmax(1), model.predict(X[400:]))


def test_no_gap_is_claimed_when_libsvm_stops_early(wave, monkeypatch):
    monkeypatch.setattr("bayeskern.mkl.svm.MAX_ITERATIONS", 3)
    with pytest.warns(UserWarning, match="lower C"):
        model = bk.MKLClassifier(C=10).fit(wave[0], wave[1] > 0)
    assert model.fit_report_.duality_gap is None


@pytest.mark.parametrize("nu", [None, 0.3])
def test_a_classifier_leaves_the_global_generator_alone(nu, wave):
    before = np.random.get_state()
    bk.MKLClassifier(["RBF", "Linear"], nu=nu).fit(wave[0], wave[1] > 0)
    np.testing.assert_equal(np.random.get_state(), before)

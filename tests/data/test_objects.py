"""Columns of objects in every estimator."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from conftest import small
from sklearn.base import clone, is_regressor
from sklearn.model_selection import GridSearchCV

import bayeskern as bk
from bayeskern.kernels import (
    RBF,
    Functional,
    Linear,
    NGram,
    Spectrum,
    SubsetTree,
    WeightedDegree,
    WeisfeilerLehman,
)
from bayeskern.testing import check_kernel


def dna(rng, count, length=12):
    return ["".join(row) for row in rng.choice(list("ACGT"), (count, length))]


@pytest.fixture
def frame(rng):
    graphs = [nx.gnm_random_graph(6, edges, seed=i) for i, edges in enumerate(rng.integers(3, 12, 60))]
    return pd.DataFrame({"dose": rng.normal(size=60), "dna": dna(rng, 60), "graph": pd.Series(graphs)})


def mixed():
    return RBF().on("dose") + Spectrum(2).on("dna") + (RBF() @ WeisfeilerLehman(1).normalize()).on("graph")


def target(frame):
    return frame.dose + frame.dna.str.count("A") / 2 + frame.graph.map(nx.number_of_edges) / 3


@pytest.mark.slow
def test_every_model_takes_objects_beside_numbers(model, frame):
    y = target(frame) if is_regressor(model) else target(frame) > target(frame).median()
    model.set_params(**{"kernel" if hasattr(model, "kernel") else "kernels": mixed(), "max_steps": 5})
    densities = model.fit(frame[:40], y[:40]).log_density(frame[40:], y[40:])
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(restored.log_density(frame[45:46], y[45:46]), densities[5:6], rtol=1e-7)
    assert model.sample_y(frame[40:], 2).shape == (20, 2)
    assert len(model.predict_components(frame[40:])) == 3


def test_the_exact_gp_is_the_closed_form_with_substrings_that_it_never_saw(rng):
    strings, y = [*dna(rng, 30), "ACGTNNNNACGT", "NNNNN", ""], rng.normal(size=30)
    kernel = Spectrum(3).normalize()
    K = kernel.gram(strings)
    gain = np.linalg.solve(K[:30, :30] + 0.1 * np.eye(30), K[:30, 30:]).T
    gp = bk.GPRegressor(1.0 * kernel, noise_variance=0.1, mean="zero", max_steps=0).fit(strings[:30], y)
    mean, covariance = gp.predict(strings[30:], return_cov=True, noise=False)
    np.testing.assert_allclose(mean, gain @ y, atol=1e-10)
    np.testing.assert_allclose(covariance, K[30:, 30:] - gain @ K[:30, 30:], atol=1e-10)
    np.testing.assert_allclose(gp.kernel_.gram(strings[30:], strings), K[30:])


@pytest.mark.parametrize("strategy", ["LpNorm", "SimpleMKL", "Alignment", "EasyMKL"])
def test_a_planted_motif_is_located(strategy, rng):
    strings, y = dna(rng, 160), np.arange(160) % 2
    strings = [s[:5] + "GAT" + s[8:] if label else s for s, label in zip(strings, y, strict=True)]
    model = bk.MKLClassifier(WeightedDegree(3).split(strings), strategy).fit(strings[:120], y[:120])
    assert model.summary().share["kernel"].idxmax() in ("position 5", "position 6", "position 7")
    assert model.score(strings[120:], y[120:]) >= 0.9


def test_rank_one_ngrams_find_the_word_that_matters(rng):
    texts = pd.DataFrame({"text": [" ".join(rng.choice(["good", *"abcdefg"], 6)) for _ in range(90)]})
    y = texts.text.str.count("good")
    kernels = [part.on("text") for part in NGram().split(texts.text)]
    model = bk.MKLRegressor(kernels, bk.strategies.LpNorm(p=1)).fit(texts[:70], y[:70])
    assert model.summary().share["kernel", "good[text]"] > 0.99
    assert model.score(texts[70:], y[70:]) > 0.99


def test_a_gp_learns_the_decay_of_a_tree_kernel(rng):
    def tree(depth):
        return (
            (str(rng.choice(list("AB"))), tree(depth - 1), tree(depth - 1)) if depth else str(rng.integers(2))
        )

    trees = [tree(3) for _ in range(100)]
    y = rng.multivariate_normal(np.zeros(100), SubsetTree(0.9).gram(trees))
    assert bk.GPRegressor(SubsetTree()).fit(trees, y).kernel_.decay.item() == pytest.approx(0.9, abs=0.3)


def test_curves_give_one_fit_in_any_container_and_units(rng):
    t, frequency = np.linspace(0, 1, 20), rng.uniform(2, 6, 40)
    curves = np.sin(frequency[:, None] * t)
    fits = [
        bk.GPRegressor(Functional(), noise_variance=bk.fixed(0.01))
        .fit(X[:30], frequency[:30])
        .predict(X[30:])
        for X in (curves, pd.Series(list(1e6 + 1e3 * curves)))
    ]
    np.testing.assert_allclose(*fits, atol=1e-5)
    np.testing.assert_allclose(fits[0], frequency[30:], atol=0.15)


@pytest.mark.parametrize("inference", ["features", "inducing"])
def test_later_layers_of_a_deep_gp_do_not_expect_curves(inference, rng):
    curves = rng.normal(size=(40, 1)) + 0.1 * rng.normal(size=(40, 5))
    model = bk.DeepGPRegressor(Functional(grid=range(5)), inference=inference, max_steps=60, random_state=0)
    assert model.fit(curves, curves.mean(1)).score(curves, curves.mean(1)) > 0.7


def test_grid_search_reaches_a_kernel_on_strings(rng):
    strings = dna(rng, 90)
    y = [s.count("GA") for s in strings]
    fitted = bk.GPRegressor(Spectrum(1)).fit(strings, y).kernel_  # its encodings must not outlive a change
    search = GridSearchCV(bk.GPRegressor(fitted), {"kernel__k": [1, 2]}, cv=2).fit(strings, y)
    assert search.best_params_ == {"kernel__k": 2}
    assert search.best_score_ > 0.99


class Letters(bk.Kernel):
    """As a plugin's author would write it, with a dictionary that grows."""

    calls = 0

    def __init__(self):
        super().__init__()
        self.columns = {}

    def encode(self, column):
        Letters.calls += 1
        for letter in "".join(column):
            self.columns.setdefault(letter, len(self.columns))
        return torch.tensor([[text.count(letter) for letter in self.columns] for text in column])

    def forward(self, x, z):
        return x @ z.mT


class Forgetful(Letters):
    def encode(self, column):
        self.columns = {}
        return super().encode(column)


def test_a_fit_encodes_once_and_a_prediction_leaves_its_vocabulary_alone(rng):
    strings, y, Letters.calls = dna(rng, 30), rng.normal(size=30), 0
    kernel = Letters()
    model = small("gp-sparse").set_params(kernel=kernel).fit(strings, y)
    assert (Letters.calls, kernel.columns) == (1, {})
    before = pickle.dumps(model._posterior.model.basis.terms[0].kernel.columns)
    expected = clone(model).set_params(kernel=Spectrum(1)).fit(strings, y).predict(["AXY"], return_std=True)
    np.testing.assert_allclose(model.predict(["AXY"], return_std=True), expected)
    assert pickle.dumps(model._posterior.model.basis.terms[0].kernel.columns) == before


def test_the_kit_checks_encodings(frame):
    check_kernel(Letters(), ["ab", "bc", "cd", "zz"])
    check_kernel(mixed(), frame)
    with pytest.raises(AssertionError, match="encoded in two calls"):
        check_kernel(Forgetful(), ["ab", "bc", "cd", "zz"])


def test_the_pyro_model_takes_objects(frame):
    fitted = bk.GPRegressor(mixed(), max_steps=3).fit(frame, target(frame))
    tensors = fitted.to_tensors(frame, target(frame))
    loss = pyro.infer.Trace_ELBO().loss(fitted.model_.model, fitted.model_.guide, *tensors)
    assert -loss == pytest.approx(fitted.log_marginal_likelihood_)


def test_random_features_of_new_strings(rng):
    strings, kernel = dna(rng, 40), Spectrum(1)
    phi = kernel.random_features(strings[:30], 16)(strings[30:])
    np.testing.assert_allclose(phi @ phi.T, kernel.gram(strings[30:]), atol=1e-4)


def test_only_a_kernel_on_objects_may_read_them(frame):
    y = target(frame)
    with pytest.raises(ValueError, match=r"'dna' has 60 different texts.*kernel on strings"):
        bk.GPRegressor(Linear().on(["dose", "dna"]) + Spectrum().on("dna")).fit(frame, y)
    with pytest.raises(ValueError, match="'graph' holds a Graph at row 0"):
        bk.MKLRegressor().fit(frame[["dose", "graph"]], y)
    fitted = bk.GPRegressor(mixed(), max_steps=0).fit(frame, y)
    with pytest.raises(TypeError, match="row 0 holds a str"):
        fitted.predict(frame.assign(graph="C=O"))
    with pytest.raises(ValueError, match="'dose' held numbers at the fit, but holds objects"):
        fitted.predict(frame.assign(dose=frame.graph))


def test_curves_may_come_as_a_list_after_a_fit_on_a_series(rng):
    curves = rng.normal(size=(20, 4))
    fitted = bk.GPRegressor(Functional(), max_steps=0).fit(pd.Series(list(curves)), curves.sum(1))
    np.testing.assert_array_equal(fitted.predict(curves.tolist()), fitted.predict(pd.Series(list(curves))))
    assert "kernel=RBF(lengthscale=" in repr(fitted.kernel_)
    assert "kernel__kernel__lengthscale" in fitted.get_params()


def test_strategies_that_move_parameters(frame):
    y = target(frame)
    descent = bk.strategies.HeldOutDescent(max_steps=2)
    assert bk.MKLRegressor(mixed(), descent, random_state=0).fit(frame, y).score(frame, y) > 0.9
    assert (
        bk.MKLRegressor([Linear()], "FeatureScaling").fit(frame[["dose"]], y).score(frame[["dose"]], y) > 0.2
    )
    with pytest.raises(ValueError, match="cannot read column 'dna'"), pytest.warns(UserWarning, match="own"):
        bk.MKLRegressor(mixed(), "GMKL").fit(frame, y)

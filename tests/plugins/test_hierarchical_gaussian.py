from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bayeskern as bk
from bayeskern.kernels import RBF, HierarchicalGaussian, Linear
from bayeskern.strategies import HeldOutDescent
from bayeskern.testing import check_kernel

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def node(weights, children):
    return RBF(0.5**0.5) @ sum(float(w) * child for w, child in zip(weights, children, strict=True))


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_a_node_is_a_gaussian_kernel_on_the_sum_of_its_children(seed):
    rng = np.random.default_rng(seed)
    x, w, lengths = rng.normal(size=(7, 3)), rng.uniform(0.1, 1, 6), rng.uniform(0.5, 3, (4, 3))
    groups = [[0], [1, 2], [0, 2], [0, 1, 2]]
    leaves = [RBF(row[group]).on(group) for row, group in zip(lengths, groups, strict=True)]
    expected = node(w[:2], [node(w[2:4], leaves[:2]), node(w[4:], leaves[2:])])
    matrix = HierarchicalGaussian((2, 2), groups, lengths, w).gram(x)
    np.testing.assert_allclose(matrix, expected.gram(x), atol=1e-11)
    np.testing.assert_allclose(matrix.diagonal(), 1)


def test_a_deeper_tree_conforms():
    check_kernel(HierarchicalGaussian((2, 1, 2), [[0], [1], [2], [0, 1]]))


def test_a_gp_moves_siblings_apart_and_drops_a_noise_column(wave):
    X, y = wave
    model = bk.GPRegressor(HierarchicalGaussian(2), max_steps=60).fit(X, y)
    lengths, new = model.kernel_.lengthscale, np.random.default_rng(1).uniform(-1.5, 1.5, (200, 3))
    assert model.score(new, np.sin(2 * new[:, 0]) + new[:, 1] / 2) > 0.98
    assert lengths[:, 2].min() > 3 * lengths[:, 0].min()
    assert not torch.allclose(lengths[0], lengths[1], rtol=0.1)


@pytest.mark.parametrize("layerwise", [False, True])
@pytest.mark.parametrize("estimator", [bk.MKLClassifier, bk.MKLRegressor])
def test_descent_finds_an_interaction_among_noise(estimator, layerwise, rng):
    X = rng.normal(size=(500, 8))
    y = np.sign(X[:, 0] * X[:, 1])
    untrained, trained = (
        estimator([HierarchicalGaussian(2)], strategy=strategy, random_state=0).fit(X[:150], y[:150])
        for strategy in ("Uniform", HeldOutDescent(layerwise, max_steps=15))
    )
    assert trained.score(X[150:], y[150:]) > untrained.score(X[150:], y[150:]) + 0.08
    assert trained.fit_report_.objective == trained.fit_report_.losses.min() < trained.fit_report_.losses[0]


def test_a_layerwise_round_moves_one_layer(wave):
    states = []

    class Watched(HierarchicalGaussian):
        def forward(self, x, z):
            states.append([part.tolist() for part in (self.lengthscale, self.weights[2:], self.weights[:2])])
            return super().forward(x, z)

    kernel = Watched((2, 2), lengthscale=[1.0, 2.0, 3.0], weights=[0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    bk.MKLRegressor([kernel], strategy=HeldOutDescent(layerwise=True, max_steps=3), random_state=0).fit(*wave)
    moves = [[i for i in range(3) if old[i] != new[i]] for old, new in pairwise(states) if old != new]
    assert moves[:12] == [[0]] * 4 + [[1]] * 4 + [[2]] * 4


def test_descent_keeps_what_is_given(wave):
    kernels = [HierarchicalGaussian(2, weights=bk.fixed(0.25)), Linear()]
    model = bk.MKLRegressor(kernels, strategy=HeldOutDescent(max_steps=3), ridge=0.05, random_state=0).fit(
        *wave
    )
    assert model.kernel_[0].weights == 0.25 and model.fit_report_.ridge == 0.05
    assert model.kernel_weights_[0] != model.kernel_weights_[1]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: HierarchicalGaussian((2, 0)), "branching"),
        (lambda: HierarchicalGaussian(()), "branching"),
        (lambda: HierarchicalGaussian(3, [[0], [1]]), "3 leaves"),
        (lambda: HierarchicalGaussian(groups=[0, 1]), "a list of column positions"),
        (lambda: HierarchicalGaussian(groups=[["age"]]), r"\.on\(names\)"),
        (lambda: HierarchicalGaussian(groups=[[0], [3]]).gram(np.eye(3)), "column 3"),
        (lambda: HierarchicalGaussian(weights=[1, 2]), "4 kernels"),
        (lambda: HierarchicalGaussian(lengthscale=[1, 2]).gram(np.eye(3)), "3 columns"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    "setting", [{"layerwise": "yes"}, {"learning_rate": 0}, {"patience": 0}, {"max_steps": 1.5}]
)
def test_bad_settings(setting, wave):
    with pytest.raises(ValueError, match=next(iter(setting))):
        bk.MKLRegressor(strategy=HeldOutDescent(**setting)).fit(*wave)

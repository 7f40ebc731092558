import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.gaussian_process import kernels as peer
from sklearn.metrics import pairwise
from sklearn.svm import SVC

import bayeskern as bk
from bayeskern.kernels import (
    RBF,
    Categorical,
    Constant,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    Precomputed,
    RationalQuadratic,
)

ARD = [0.5, 1.0, 2.0]
PAIRS = [
    (RBF(), peer.RBF()),
    (RBF(ARD), peer.RBF(ARD)),
    *((Matern(nu, ARD), peer.Matern(ARD, nu=nu)) for nu in (0.5, 1.5, 2.5, 4.5)),
    (RationalQuadratic(0.7, 2.0), peer.RationalQuadratic(0.7, 2.0)),
    (Linear(), pairwise.linear_kernel),
    (Polynomial(3), lambda X, Z: pairwise.polynomial_kernel(X, Z, degree=3, gamma=1)),
    (Linear().normalize(), pairwise.cosine_similarity),
    (Constant(), peer.ConstantKernel()),
]


@pytest.mark.parametrize(("ours", "theirs"), PAIRS, ids=[repr(ours) for ours, _ in PAIRS])
def test_equal_to_scikit_learn(ours, theirs, rng):
    X, Z = rng.normal(size=(7, 3)), rng.normal(size=(4, 3))
    np.testing.assert_allclose(ours.gram(X, Z), theirs(X, Z), rtol=1e-10)


def test_periodic_is_the_product_over_columns(rng):
    X = rng.normal(size=(9, 2))
    expected = peer.ExpSineSquared(0.8, 1.5)(X[:, :1]) * peer.ExpSineSquared(0.8, 0.4)(X[:, 1:])
    np.testing.assert_allclose(Periodic([1.5, 0.4], 0.8).gram(X), expected, rtol=1e-10)


def test_distances_survive_a_far_origin_and_a_far_row(rng):
    X = rng.integers(50, size=(20, 2)).astype(float)
    expected = peer.Matern(10.0, nu=0.5)(X)
    np.testing.assert_allclose(Matern(0.5, 10.0).gram(X + 1.7e9), expected, atol=1e-12)
    np.testing.assert_allclose(
        Matern(0.5, 10.0).gram(np.vstack([X, [1e12, 0]]))[:20, :20], expected, atol=1e-12
    )


def test_categorical_compares_text_and_numbers():
    left = pd.DataFrame({"colour": ["red", "blue", "red"], "size": [1, 1, 2]})
    right = pd.DataFrame({"colour": pd.Categorical(["red", "green"]), "size": [2.0, 1.0]})
    assert Categorical().on("colour").gram(left, right).tolist() == [[1, 0], [0, 0], [1, 0]]
    assert Categorical().gram(left, right).tolist() == [[0, 0], [0, 0], [1, 0]]


def test_a_numeric_kernel_reads_text_as_indicators():
    frame = pd.DataFrame({"x": [0.0, 1.0, 3.0], "colour": ["red", "blue", "red"]})
    expected = peer.RBF()(pd.get_dummies(frame).to_numpy(float))
    np.testing.assert_allclose(RBF().gram(frame), expected)
    np.testing.assert_allclose(RBF().gram(frame[:1], frame[1:]), expected[:1, 1:])
    np.testing.assert_allclose(Linear().diag(frame).detach(), [1, 2, 10])


def test_precomputed_takes_row_numbers(rng):
    gram = pairwise.rbf_kernel(rng.normal(size=(5, 2)))
    np.testing.assert_allclose(Precomputed(gram).gram([[4], [0]], [[1], [2]]), gram[np.ix_([4, 0], [1, 2])])
    for row in (5, -1, 0.5):
        with pytest.raises(ValueError, match="row numbers from 0 to 4"):
            Precomputed(gram).gram([[row]])
    with pytest.raises(ValueError, match="square, symmetric"):
        Precomputed(gram[:3])


def test_every_kind_of_input_gives_the_same_float64_matrix():
    rows = [[1, 2], [3, 5]]
    for X in (rows, np.float32(rows), pd.DataFrame(rows, dtype="Int64"), torch.tensor(rows)):
        assert RBF(2.0)(X).dtype == torch.float64
        np.testing.assert_allclose(RBF(2.0).gram(X), peer.RBF(2.0)(rows))


def test_gram_drives_an_svm(wave):
    X, y = wave[0], wave[1] > 0
    ours, theirs = SVC(kernel=RBF().gram).fit(X, y), SVC(gamma=0.5).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X[:9]), theirs.decision_function(X[:9]), atol=1e-6)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: RBF(-1.0), "lengthscale must be positive"),
        (lambda: RBF(0), "lengthscale must be positive"),
        (lambda: RBF("long"), "lengthscale: Expected a number"),
        (lambda: RBF(np.nan), "finite"),
        (lambda: Matern(nu=2), "nu must be"),
        (lambda: Polynomial(1.5), "whole number"),
        (lambda: RBF([1.0, 2.0]).gram(np.ones((2, 3))), "sees 3 columns"),
        (lambda: RBF().gram(np.ones((2, 3)), np.ones((2, 1))), "X has 3 columns, but Z has 1"),
        (lambda: RBF().gram([[np.inf]]), "infinity"),
        (lambda: RBF().gram(np.ones(3)), "2D array"),
        (
            lambda: RBF().gram(pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [2], "a": [1]})),
            "in order",
        ),
        (lambda: bk.Parameter(1.0, prior="wide"), "A prior must be"),
        (lambda: bk.Parameter(5.0, prior=torch.distributions.Uniform(0, 1)), "outside the support"),
    ],
)
def test_bad_input_is_named(action, message):
    with pytest.raises((ValueError, TypeError), match=message):
        action()

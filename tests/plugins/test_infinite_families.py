"""`DCProgramming` and `HKL`, against finite problems that can be solved outright."""

import itertools
import math

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import bayeskern as bk
from bayeskern.kernels import RBF
from bayeskern.strategies import HKL, DCProgramming, LpNorm
from bayeskern_mkl.hkl.decompositions import GridNode, Powers
from bayeskern_mkl.hkl.grid import Grid
from bayeskern_mkl.width_search import WidthSearch


@pytest.mark.parametrize(
    "machine", [bk.MKLRegressor(ridge=0.05), bk.MKLClassifier(C=5)], ids=["ridge", "svm"]
)
@pytest.mark.parametrize("groups", [[[0, 1, 2]], [[0], [1, 2]]], ids=str)
def test_dc_programming_is_no_worse_than_a_grid_in_its_box(machine, groups, wave):
    X, y = wave[0][:40], wave[1][:40] if isinstance(machine, bk.MKLRegressor) else wave[1][:40] > 0
    strategy = DCProgramming((0.2, 10), groups, tol=1e-3)
    free = machine.set_params(kernels=None, strategy=strategy).fit(X, y).fit_report_
    widths = itertools.product(np.geomspace(0.2, 10, 40 if len(groups) == 1 else 8), repeat=len(groups))
    grid = [RBF(np.repeat(row, list(map(len, groups)))) for row in widths]
    finite = machine.set_params(kernels=grid, strategy=LpNorm(p=1, tol=1e-3)).fit(X, y).fit_report_
    assert free.converged
    assert free.objective - free.duality_gap <= finite.objective
    assert free.objective <= 1.001 * finite.objective
    assert 0.2 - 1e-9 <= free.lengthscales.min() <= free.lengthscales.max() <= 10 + 1e-9


@given(st.integers(0, 1000), st.integers(1, 30))
def test_branch_and_bound_never_undercuts_the_maximum(seed, max_cells):
    rng = np.random.default_rng(seed)
    x, c = rng.normal(size=(2, 12, 2)), rng.normal(size=12)
    distances = np.array([cdist(part, part, "sqeuclidean") for part in x])
    rates = np.array(list(itertools.product(np.geomspace(0.01, 10, 25), repeat=2)))
    highest = (np.exp(-np.tensordot(rates, distances, 1)) @ c @ c).max()
    search = WidthSearch(torch.tensor(c[:, None]), torch.tensor(distances), [2, 2])
    assert search.bound((0.01, 0.01), (10, 10), 1.01 * highest, math.inf, max_cells) >= highest * (1 - 1e-12)


@pytest.mark.parametrize("gamma", [None, 0.3])
def test_the_nodes_sum_to_the_product_kernel(gamma, rng):
    x = rng.uniform(-3, 3, size=(10, 2))
    nodes = (GridNode(v, 3, gamma, [-3, -3], [3, 3]) for v in itertools.product(range(4), repeat=2))
    whole = ((1 + x[:, None] * x) ** 3).prod(2) if gamma is None else np.exp(-gamma * cdist(x, x) ** 2)
    np.testing.assert_allclose(sum(node.gram(x) for node in nodes), whole, atol=1e-9)


def square_grid(x, degree):
    """Each node's one feature, from the binomial theorem."""
    return {
        v: np.prod([math.comb(degree, j) ** 0.5 * x[:, i] ** j for i, j in enumerate(v)], 0)
        for v in itertools.product(range(degree + 1), repeat=2)
    }


def below(v, w):
    return all(np.less_equal(v, w))


@pytest.mark.parametrize("ridge", [0.03, 0.3, 3])
def test_hkl_equals_a_direct_convex_solve_on_a_three_by_three_grid(ridge, rng):
    x = rng.normal(size=(40, 2))
    x = (x - x.mean(0)) / x.std(0)
    y, nodes = x[:, 0] ** 2 + x[:, 0] * x[:, 1] + 0.3 * rng.normal(size=40), square_grid(x, 2)
    f = cp.Variable(9)
    omega = sum(
        (2.0 ** sum(v) if any(v) else 0.1) * cp.norm(f[np.array([below(v, w) for w in nodes])]) for v in nodes
    )
    loss = cp.sum_squares(y - np.array(list(nodes.values())).T @ f) / ridge
    optimum = cp.Problem(cp.Minimize(loss + cp.square(omega))).solve(cp.CLARABEL)
    strategy = HKL(degree=2, beta=2, tol=1e-6)
    model = bk.MKLRegressor(strategy=strategy, ridge=ridge, fit_intercept=False).fit(x, y)
    assert model.fit_report_.certified
    assert model.fit_report_.objective == pytest.approx(optimum, rel=1e-5)
    np.testing.assert_allclose(model.predict(x), f.value @ np.array(list(nodes.values())), atol=1e-2)


def test_the_factorised_sufficient_condition_equals_the_enumerated_sum(rng):
    x, alpha = rng.normal(size=(15, 2)), rng.normal(size=15)
    nodes, sources = square_grid(x, 3), {(0,): (1, 0), (0, 1): (1, 1), (1, 1): (0, 2)}
    sums = [
        sum(
            (alpha @ nodes[w]) ** 2 / sum(2.0 ** sum(v) for v in nodes if below(t, v) and below(v, w)) ** 2
            for w in nodes
            if below(t, w)
        )
        for t in sources.values()
    ]
    grid = Grid(torch.tensor(x), Powers(3), 2.0)
    np.testing.assert_allclose(grid.descendant_sums(list(sources), torch.tensor(alpha[:, None])), sums)


@pytest.mark.parametrize("decomposition", ["polynomial", "hermite"])
def test_hkl_finds_an_interaction_among_noise_and_keeps_its_ancestors(decomposition, rng):
    X = pd.DataFrame(rng.uniform(-1, 1, size=(500, 10)), columns=list("abcdefghij"))
    y = X["a"] + 3 * X["a"] * (X["b"] ** 2 - 1 / 3) + 0.1 * rng.normal(size=500)  # b does nothing alone
    model = bk.MKLRegressor(strategy=HKL(decomposition), random_state=0).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.9
    assert "a × b^2" in model.kernel_names_
    support = [node.raised for node in model.kernel_.modules() if isinstance(node, GridNode)]
    for node in support:
        for column in node:
            parent = {i: j - (i == column) for i, j in node.items() if (i, j) != (column, 1)}
            assert parent in support

"""The hyperkernels, `HyperkernelLearning` and `check_hyperkernel`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import bayeskern as bk
from bayeskern.hyperkernels import Gaussian, Harmonic, HarmonicARD
from bayeskern.strategies import HyperkernelLearning
from bayeskern.testing import check_hyperkernel
from bayeskern_hyper.slices import Slices

NAMES = bk.available("hyperkernels")
EXACT = json.loads((Path(__file__).parents[1] / "reference/harmonic.json").read_text())


def value(hyperkernel, *rows):
    return hyperkernel.forward(*torch.tensor(np.array(rows))[:, None]).item()


@pytest.mark.parametrize("case", EXACT)
def test_exact_values(case):
    rows = case["pair1"] + case["pair2"]
    assert value(Harmonic(case["lam"], case["gamma"]), *rows) == pytest.approx(case["isotropic"], rel=1e-12)
    assert value(HarmonicARD(case["lam"], case["gamma_ard"]), *rows) == pytest.approx(case["ard"], rel=1e-12)


@given(st.integers(0, 1000), st.floats(0.01, 0.95), st.floats(0.01, 3))
def test_the_harmonic_forms_sum_their_geometric_series(seed, lam, gamma):
    x, x2, z, z2 = np.random.default_rng(seed).normal(size=(4, 3))
    ratios, powers = np.exp(-gamma * ((x - x2) ** 2 + (z - z2) ** 2)), np.arange(800)[:, None]
    for hyperkernel, factors in ((Harmonic, ratios.prod()), (HarmonicARD, ratios)):
        series = ((1 - lam) * (lam * factors) ** powers).sum(0).prod()
        assert value(hyperkernel(lam, gamma), x, x2, z, z2) == pytest.approx(series, rel=1e-9)


def test_the_gaussian_form_is_a_product_of_three_gaussians(rng):
    x, x2, z, z2 = rng.normal(size=(4, 3))
    within, between = ((x - x2) ** 2 + (z - z2) ** 2).sum(), (((x + x2) / 2 - (z + z2) / 2) ** 2).sum()
    expected = np.exp(-within / (4 * 1.5**2) - between / (2 * 1.5**2 + 2 * 0.7**2))
    assert value(Gaussian(1.5, 0.7), x, x2, z, z2) == pytest.approx(expected)


@pytest.mark.parametrize("name", NAMES)
def test_conformance(name):
    check_hyperkernel(getattr(bk.hyperkernels, name)())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "machine", [bk.MKLRegressor(), bk.MKLClassifier(), bk.MKLClassifier(nu=0.4)], ids=["ridge", "C", "nu"]
)
def test_the_learned_kernel_predicts_and_is_definite_on_unseen_rows(name, machine, rng):
    X = rng.uniform(-2, 2, size=(80, 3))
    y = np.sin(X[:, 0]) + X[:, 1] / 2 + 0.1 * rng.normal(size=80)
    y = y if isinstance(machine, bk.MKLRegressor) else y > 0
    model = machine.set_params(strategy=HyperkernelLearning(name), random_state=0).fit(X[:60], y[:60])
    assert model.fit_report_.converged
    assert model.score(X[60:], y[60:]) > 0.8
    values = np.linalg.eigvalsh(model.kernel_.gram(3 * rng.normal(size=(50, 3))))
    assert values[0] > -1e-10 * values[-1]


def test_the_solution_meets_the_kkt_conditions_over_every_pair(rng):
    X, y, hyperkernel = rng.normal(size=(5, 2)), rng.normal(size=5), Gaussian(0.7, 0.5)
    strategy = HyperkernelLearning(hyperkernel, tol=1e-12, max_steps=2000)
    model = bk.MKLRegressor(strategy=strategy, ridge=0.1, fit_intercept=False).fit(X, y)
    (learned,) = (module for module in model.kernel_.modules() if isinstance(module, Slices))
    every = [torch.tensor(X[rows.ravel()]) for rows in np.indices((5, 5))]
    with torch.no_grad():
        slices = hyperkernel.forward(*every, *every).numpy()
        gram = (hyperkernel.forward(*every, learned.z, learned.z2) @ learned.beta).numpy()  # also Hβ
    alpha = np.linalg.solve(gram.reshape(5, 5) + 0.1 * np.eye(5), y)
    pull = slices @ np.outer(alpha, alpha).ravel()
    gradient = (2 * model.fit_report_.penalty * gram - pull) / pull.max()
    assert gradient.min() > -1e-5
    assert (abs(gradient) < 1e-5).sum() >= len(learned.beta)


@pytest.mark.parametrize("name", NAMES)
def test_units_do_not_matter(name, wave):
    X, y = wave
    model = bk.MKLRegressor(strategy=HyperkernelLearning(name), random_state=0)
    moved = X * [1e-3, 1, 1e4] + [5, -100, 0]
    np.testing.assert_allclose(model.fit(moved, y).predict(moved), model.fit(X, y).predict(X), atol=0.02)


class Separable(bk.Hyperkernel):
    def forward(self, x, x2, z, z2):
        return torch.outer(*((-(u - u2).square().sum(1) / 4).exp() for u, u2 in ((x, x2), (z, z2))))


class Concatenated(bk.Hyperkernel):
    def forward(self, x, x2, z, z2):
        return (-torch.cdist(torch.cat([x, x2], 1), torch.cat([z, z2], 1)).square()).exp()


class IndefiniteSlices(bk.Hyperkernel):
    def forward(self, x, x2, z, z2):
        return torch.outer((x - x2).square().sum(1), (z - z2).square().sum(1))


class Transposed(Separable):
    def forward(self, x, x2, z, z2):
        return super().forward(z, z2, x, x2)


def test_a_users_hyperkernel_needs_only_forward(wave):
    check_hyperkernel(Separable())
    X, y = 1000 * wave[0], wave[1]
    assert bk.MKLRegressor(strategy=HyperkernelLearning(Separable())).fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize(
    ("hyperkernel", "fault"),
    [(Concatenated, "symmetry"), (IndefiniteSlices, "definiteness.*slice"), (Transposed, "shape")],
)
def test_the_kit_names_a_mistake(hyperkernel, fault):
    with pytest.raises(AssertionError, match=f"{hyperkernel.__name__} fails the {fault}"):
        check_hyperkernel(hyperkernel())


@pytest.mark.parametrize(
    ("hyperkernel", "message"),
    [
        ("harmonic", "Did you mean 'Harmonic'"),
        (Harmonic, r"Call it: Harmonic\(\)"),
        (HarmonicARD(gamma=[1, 2]), "sees 3 columns"),
        (IndefiniteSlices(), "not positive semi-definite"),
    ],
    ids=str,
)
def test_a_bad_hyperkernel_is_named(hyperkernel, message, wave):
    with pytest.raises((ValueError, TypeError), match=message):
        bk.MKLRegressor(strategy=HyperkernelLearning(hyperkernel)).fit(*wave)

"""What the pages on likelihoods, optimisation and plugins say, where no other test shows it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayeskern as bk

X = np.linspace(100, 400, 30)[:, None]
Y = 3 + np.sin(X[:, 0] / 40) + 0.1 * np.random.default_rng(0).normal(size=30)


class Bell(bk.Kernel):
    standardize = False

    def __init__(self, width):
        super().__init__()
        self.width = bk.Parameter.of(width, "width")

    def forward(self, x, z):
        return (-((x - z.mT) / self.width).square()).exp()


class StandardisedBell(Bell):
    standardize = True


def test_a_standardised_kernel_measures_its_parameters_in_standard_deviations():
    plain, standardised = (
        bk.GPRegressor(kernel, max_steps=0).fit(X, Y).predict(X + 5)
        for kernel in (Bell(50.0), StandardisedBell(50.0 / X.std()))
    )
    assert_allclose(standardised, plain, rtol=1e-6)


def test_only_likelihoods_and_engines_are_found_in_any_spelling():
    bk.GPRegressor(likelihood="BOX_COX", inference="Ex_act", max_steps=0).fit(X, Y)
    with pytest.raises(ValueError, match="Did you mean 'RBF'"):
        bk.GPRegressor("rbf").fit(X, Y)


def test_after_bayes_rule_an_exact_model_keeps_to_it():
    kernel = bk.kernels.RBF() + bk.kernels.Linear()
    model = bk.GPRegressor(kernel, max_steps=0).fit(X[:20], Y[:20])
    assert len(model.condition_on(X[25:], Y[25:]).predict_components(X)) == 2
    by_rule = model.condition_on(X[20:25], Y[20:25], noise_variance=0.01)
    with pytest.raises(ValueError, match="sum of its terms"):
        by_rule.condition_on(X[25:], Y[25:]).predict_components(X)

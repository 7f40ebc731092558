"""What the manual says of new categories, and of the starts that a fit tries by itself."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import bayeskern as bk

SIZES = {"a": 30, "b": 12, "c": 6, "d": 2}
SHOPS = pd.DataFrame({"shop": np.repeat(list(SIZES), list(SIZES.values()))})
SALES = SHOPS.shop.map({"a": 0.0, "b": 3.0, "c": -2.0, "d": 5.0}) + np.random.default_rng(0).normal(
    0, 0.2, 50
)
KNOWN, NEW = pd.DataFrame({"shop": list(SIZES)}), pd.DataFrame({"shop": ["new"]})


def test_a_new_category_is_most_like_the_known_one_with_the_longest_lengthscale():
    lengthscales = np.array([0.5, 2.0, 1.0, 0.7])
    model = bk.GPRegressor(bk.kernels.RBF(lengthscales), max_steps=0).fit(SHOPS, SALES)
    correlations = model.kernel_.gram(NEW, KNOWN)[0] / model.kernel_weights_[0]
    assert_allclose(correlations, np.exp(-0.5 / lengthscales**2))


def test_with_the_starting_lengthscales_that_is_the_most_frequent_one():
    similarities = bk.MKLRegressor(["RBF"]).fit(SHOPS, SALES).kernel_.gram(NEW, KNOWN)[0]
    assert (np.diff(similarities) < 0).all()


def test_a_bayesian_model_counts_each_known_category_once():
    model = bk.GPRegressor(max_steps=20).fit(SHOPS, SALES)
    assert_allclose(model.predict(NEW), model.predict(KNOWN).mean())


def shortest_lengthscale_tried(upper_guess, max_steps=None):
    """With the fit's report. The lengthscale starts at 1, which suits the data."""
    tried = []

    class Watched(bk.Kernel):
        standardize = False

        def __init__(self):
            super().__init__()
            self.lengthscale = bk.Parameter.of(None, "lengthscale")

        def initialize(self, x):
            self.parameter("lengthscale").start_at(1.0)
            self.parameter("lengthscale").upper_guess = upper_guess

        def forward(self, x, z):
            tried.append(self.lengthscale.item())
            return torch.exp(-0.5 * ((x - z.mT) / self.lengthscale) ** 2)

    rng = np.random.default_rng(0)
    x = rng.uniform(0, 8, (60, 1))
    model = bk.GPRegressor(Watched(), max_steps=max_steps).fit(x, np.sin(x[:, 0]) + rng.normal(0, 0.3, 60))
    return min(tried), model.fit_report_


def test_shorter_lengthscales_are_tried_only_within_half_of_the_limit():
    shortest, report = shortest_lengthscale_tried(upper_guess=True)
    assert shortest == pytest.approx(1 / 256)

    shortest, report = shortest_lengthscale_tried(upper_guess=True, max_steps=2 * report.steps - 1)
    assert report.converged
    assert shortest > 1 / 4


def test_a_kernel_that_does_not_ask_for_them_gets_none():
    shortest, report = shortest_lengthscale_tried(upper_guess=False)
    assert report.converged
    assert shortest > 1 / 4

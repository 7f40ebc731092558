"""`BEMKL`."""

import numpy as np
import pytest
import torch
from scipy import integrate, stats

import bayeskern as bk
from bayeskern.kernels import RBF
from bayeskern.strategies import BEMKL
from bayeskern_mkl.bemkl.factors import Gamma

KERNELS = [RBF().on(j) for j in range(3)]
MODELS = {
    "regression": (bk.MKLRegressor, {}, lambda y: y),
    "no intercept": (bk.MKLRegressor, {"fit_intercept": False}, lambda y: y),
    "two classes": (bk.MKLClassifier, {}, lambda y: y > 0),
    "weighted classes": (bk.MKLClassifier, {"class_weight": {0: 2.5}}, lambda y: np.digitize(y, [-0.5, 0.5])),
}


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_no_sweep_lowers_the_elbo(name, sparse, wave):
    estimator, settings, target = MODELS[name]
    report = estimator(KERNELS, BEMKL(sparse), **settings).fit(wave[0], target(wave[1])).fit_report_
    assert report.converged
    assert len(report.losses) > 10
    assert np.diff(report.losses).max() < 1e-8


def test_a_precisions_part_of_the_elbo_is_its_marginal_likelihood():
    r, prior = np.array([0.3, -1.2, 0.8]), stats.gamma(2.0, scale=1 / 3.0)

    def moment(order):
        return integrate.quad(
            lambda t: t**order * prior.pdf(t) * stats.norm.pdf(r, 0, t**-0.5).prod(), 0, 50
        )[0]

    mean, part = Gamma(2.0, 3.0).fit(torch.tensor(r @ r), 3)
    assert mean == pytest.approx(moment(1) / moment(0))
    assert part - 1.5 * np.log(2 * np.pi) == pytest.approx(np.log(moment(0)))


def test_the_sparse_prior_drops_the_noise_kernel_in_any_units(wave):
    X, y = wave[0], 1e4 * wave[1] + 1e6
    model = bk.MKLRegressor(KERNELS, BEMKL(sparse=True)).fit(X[:60], y[:60])
    assert model.score(X[60:], y[60:]) > 0.75
    assert model.summary().share["kernel", model.kernel_names_[2]] < 0.05


def test_a_setting_that_it_does_not_use_gives_a_warning(wave):
    with pytest.warns(UserWarning, match="leave `ridge` out"):
        bk.MKLRegressor(KERNELS, "BEMKL", ridge=1).fit(*wave)

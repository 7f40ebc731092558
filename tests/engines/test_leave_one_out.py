import numpy as np
import pytest
import torch
from conftest import elbo
from numpy.testing import assert_allclose
from pyro import poutine
from pyro.infer import Predictive
from scipy import stats
from sklearn.datasets import load_digits

import bayeskern as bk
from bayeskern.comparison.uniform import uniform_sum
from bayeskern.kernels import RBF
from bayeskern.testing import check_engine


def test_it_is_regression_on_the_labels_with_each_row_really_left_out(rng):
    """For two even classes, symmetry leaves only the size and the noise of the labels' stand-ins."""
    X, y = rng.normal(size=(12, 2)), np.arange(12) % 2
    kernel = 2 * RBF(1.5)
    model = bk.GPClassifier(kernel, inference="leave_one_out", max_steps=0).fit(X, y)
    f, masses = np.polynomial.hermite_e.hermegauss(60)
    slopes = np.exp(stats.norm.logpdf(f) - stats.norm.logcdf(f))
    noise = masses.sum() / (masses @ (slopes * (slopes + f)))
    values = (2 * y - 1) * noise * (masses @ slopes) / masses.sum()

    def probability(rows, new):
        cross = kernel.gram(X[rows], new)
        solved = np.linalg.solve(kernel.gram(X[rows]) + noise * np.eye(len(cross)), cross)
        return stats.norm.cdf(values[rows] @ solved / np.sqrt(1 + 2 - (cross * solved).sum(0)))

    assert_allclose(model.predict_proba(X + 1)[:, 1], probability(slice(None), X + 1), atol=1e-5)
    left_out = np.concatenate([probability(np.arange(12) != i, X[[i]]) for i in range(12)])
    found = elbo(model.model_, *model.to_tensors(X, y), 12).fit.item()
    assert found == pytest.approx(stats.bernoulli(left_out).logpmf(y).sum(), abs=1e-4)

    simulated = poutine.trace(model.model_.model).get_trace(torch.tensor(X)).nodes["y"]["value"]
    assert simulated.shape == (12,) and set(simulated.tolist()) <= {0, 1}


@pytest.mark.parametrize(
    ("columns", "settings", "engine"),
    [
        (60, {}, "leave_one_out"),
        (6, {}, "sparse"),
        (60, {"n_inducing": 8}, "sparse"),
        (60, {"batch_size": 8}, "sparse"),
        (60, {"kernels": None}, "sparse"),
    ],
)
def test_auto_chooses_it_for_wide_views_and_for_their_uniform_sum(columns, settings, engine, rng):
    X, y = rng.normal(size=(20, columns)), np.arange(20) % 3
    model = bk.BayesianMKLClassifier([range(3), range(3, columns)], max_steps=1).set_params(**settings)
    assert model.fit(X, y).fit_report_.inference == engine
    assert uniform_sum(model).fit(X, y).fit_report_.inference == engine


def test_it_refuses_numbers(wave):
    with pytest.raises(ValueError, match="only classifies"):
        bk.GPRegressor(inference="leave_one_out").fit(*wave)


@pytest.mark.slow
def test_it_conforms():
    check_engine(bk.engines.LeaveOneOut())


@pytest.mark.slow
def test_it_beats_the_uniform_sum_of_digits_and_noise(rng):
    X, y = load_digits(return_X_y=True)
    X = np.c_[X, rng.normal(size=(len(X), 12))]
    views = {"top": range(32), "bottom": range(32, 64)} | {
        f"noise {n}": range(n, n + 3) for n in (64, 67, 70, 73)
    }
    model = bk.BayesianMKLClassifier(views, random_state=0)
    ours, uniform = (
        m.fit(X[::12], y[::12]).log_density(X[1::3], y[1::3]).mean() for m in (model, uniform_sum(model))
    )
    assert ours > uniform + 0.05
    found = model.summary().loc["kernel"]
    assert found.filter(like="noise", axis=0).share.max() < 0.03
    assert found.alone[["top", "bottom"]].min() > 0.5 > 0.25 > found.filter(like="noise", axis=0).alone.max()


def test_its_program_takes_minibatches_and_simulates_its_posterior(rng):
    y = np.arange(40) % 2
    X = rng.normal(size=(40, 60)) + y[:, None]
    model = bk.BayesianMKLClassifier([range(60)], max_steps=30, warm_start=True, random_state=0).fit(X, y)
    program, (x, labels), expected = model.model_, model.to_tensors(X, y), model.predict_proba(X)[:, 1]
    assert model.fit_report_.inference == "leave_one_out"
    assert elbo(program, x[:10], labels[:10], 40).loss().isfinite()
    draws = Predictive(program.model, guide=program.guide, num_samples=60)(x)["y"]
    assert np.abs(draws.double().mean(0).cpu().numpy() - expected).mean() < 0.06
    np.testing.assert_allclose(
        model.set_params(max_steps=0).fit(X, y).predict_proba(X)[:, 1], expected, atol=0.02
    )
    model.set_params(inference=bk.engines.NUTS(8, 2, max_tree_depth=1), max_steps=12, warm_start=False)
    assert isinstance(model.fit(X, y).model_, bk.engines.SparseGP)

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import bayeskern as bk
from bayeskern.comparison.uniform import uniform_sum
from bayeskern.engines import Targets
from bayeskern.engines.calibration import best_gain
from bayeskern.engines.noise_curve import best_noise_curve
from bayeskern.kernels import RBF
from bayeskern.kernels.adaptive import Adaptive, ColumnWarps
from bayeskern.likelihoods import Bernoulli


def regressor(**settings):
    return bk.BayesianMKLRegressor(random_state=0, **settings)


@pytest.mark.parametrize("seed", range(3))
def test_warps_rise_and_keep_their_scale(seed):
    rng = np.random.default_rng(seed)
    x = torch.tensor(np.c_[rng.lognormal(0, 2, 200), np.full(200, 7.0), rng.integers(5, size=200)])
    warps = ColumnWarps()
    warps.start(x)
    with torch.no_grad():
        for parameter in (warps.bend, warps.heights):
            parameter.raw.normal_(0, 2)
        u = warps(x)
        assert u.shape == (200, 2)
        np.testing.assert_allclose(u.mean(0), 0, atol=1e-12)
        assert u.square().sum(1).mean() == pytest.approx(1)
        assert (warps(torch.linspace(-5, 50, 400).double()[:, None].expand(-1, 3)).diff(dim=0) > 0).all()


def test_an_indicator_takes_a_step_of_root_two_beside_a_bent_column(rng):
    x = torch.tensor(np.c_[np.arange(100) < 3, rng.lognormal(size=100)])
    both, alone = ColumnWarps(), ColumnWarps()
    both.start(x)
    alone.start(x[:, 1:])
    u = both(x).detach() / both(x).detach()[:, 1].std(correction=0)
    assert u[0, 0] - u[-1, 0] == pytest.approx(2**0.5)
    np.testing.assert_allclose(u[:, 1:], alone(x[:, 1:]).detach())


def test_a_mixed_kernel_is_an_rbf_on_mixed_warps(rng):
    x = torch.tensor(rng.normal(size=(40, 3)))
    kernel = Adaptive(RBF(), ColumnWarps(), mixes=True)._initialised(x, {})
    with torch.no_grad():
        kernel.parameter("mixing").raw.normal_()
        u = kernel.warps(x) @ (torch.eye(3) + kernel.parameter("mixing").value)
        np.testing.assert_allclose(kernel.forward(x, x), (-(torch.cdist(u, u) ** 2) / 2).exp(), atol=1e-9)


def test_it_beats_the_uniform_sum_on_an_oblique_wave_of_skewed_columns(rng):
    z = rng.normal(size=(450, 4))
    X, y = np.exp(z), np.sin(1.5 * (z[:, 0] - z[:, 1])) + 0.1 * rng.normal(size=450)
    ours, uniform = (m.fit(X[:150], y[:150]) for m in (regressor(), uniform_sum(regressor())))
    assert ours.fit_report_.converged
    assert ours.log_density(X[150:], y[150:]).mean() > uniform.log_density(X[150:], y[150:]).mean() + 0.5
    shares = ours.summary().share["column"].to_numpy()
    assert shares[:2].min() > 0.35
    assert shares[2:].max() < 0.05


@pytest.mark.slow
def test_intervals_are_honest_on_thirty_rows(rng):
    covered = []
    for _ in range(5):
        X = rng.normal(size=(330, 8))
        y = X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * rng.normal(size=330)
        low, high = regressor().fit(X[:30], y[:30]).predict_interval(X[30:])
        covered.append(np.mean((low < y[30:]) & (y[30:] < high)))
    assert 0.9 < np.mean(covered) < 0.99


def test_noise_follows_the_level_of_the_target(rng):
    X = rng.uniform(size=(300, 1))
    y = 5 * X[:, 0] + 0.05 * 10 ** X[:, 0] * rng.normal(size=300)
    _, deviation = regressor().fit(X, y).predict([[0.15], [0.85]], return_std=True)
    np.testing.assert_allclose(deviation, 0.05 * 10 ** np.array([0.15, 0.85]), rtol=0.3)


@pytest.mark.parametrize("inference", ["exact", "sparse"])
def test_left_out_moments_match_refitting_without_the_row(inference, wave):
    X, y = (part[:25] for part in wave)
    kernel = bk.fixed(1.0) * RBF(bk.fixed(1.5))
    gp = bk.GPRegressor(kernel, inference=inference, noise_variance=bk.fixed(0.1), mean="zero").fit(X, y)
    x, targets = gp.to_tensors(X, y)
    with torch.no_grad():
        mean, variance = (moment[:, 0] for moment in gp.model_.leave_one_out(x, Targets(targets)))
    K = kernel.gram(X)
    for row in (0, 7, 24):
        rest = np.arange(25) != row
        solved = np.linalg.solve(K[rest][:, rest] + 0.1 * np.eye(24), K[rest, row])
        assert mean[row] == pytest.approx(solved @ y[rest], abs=1e-3)
        assert variance[row] == pytest.approx(1 - solved @ K[rest, row], abs=1e-3)


@pytest.mark.parametrize("gain", [0.7, 2.0])
def test_the_gain_that_made_the_labels_is_found(gain, rng):
    mean = rng.normal(size=50_000)
    y = torch.tensor(rng.random(50_000) < stats.norm.cdf(gain * mean / 2**0.5)).long()
    moments = torch.tensor(mean)[None, :, None], torch.ones(1, 50_000, 1).double()
    likelihood = Bernoulli()
    likelihood.n_classes = 2
    assert best_gain(likelihood, Targets(y), moments) == pytest.approx(gain, rel=0.08)


def test_the_noise_curve_leaves_out_the_latent_variance(rng):
    mean = torch.tensor(rng.uniform(0, 4, 20_000))
    y = mean + (0.01 * mean.exp() + 0.01).sqrt() * torch.tensor(rng.normal(size=20_000))
    curve, _ = best_noise_curve(0.1, y, (mean[None, :, None], torch.full((1, 20_000, 1), 0.01).double()))
    at = torch.tensor([0.5, 2.0, 3.5]).double()
    np.testing.assert_allclose(curve.at(at), 0.01 * at.exp(), rtol=0.15)


def test_being_missing_can_be_the_signal(rng):
    X = pd.DataFrame({"a": rng.normal(size=120), "b": pd.array(rng.integers(9, size=120), "Int64")})
    X["kind"] = rng.choice(["x", "y", None], 120)
    X.loc[::3, "b"] = pd.NA
    truth = 2.0 * X.b.isna() - X.kind.isna()
    model = regressor(max_steps=50).fit(X, truth + 0.1 * rng.normal(size=120))
    np.testing.assert_allclose(model.predict(X), truth, atol=0.2)
    assert model.summary().share["column"].idxmax() == "b is missing"
    np.testing.assert_allclose(model.predict(X.assign(a=np.nan)), truth, atol=0.2)


@pytest.mark.slow
def test_hundreds_of_columns(rng):
    X = rng.normal(size=(250, 300))
    y = 3 * X[:, 7] + 0.3 * rng.normal(size=250)
    assert regressor().fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.9


def test_a_sentinel_does_not_flatten_its_column(wave):
    X, y = wave
    spoiled = X.copy()
    spoiled[0, 0] = 999_999_999
    assert regressor().fit(spoiled[:60], y[:60]).score(X[60:], y[60:]) > 0.7


@pytest.mark.parametrize(("dtype", "widest"), [("float64", 1.0), ("float32", 5.0)])
def test_values_that_differ_by_rounding_make_no_steep_trend(dtype, widest, rng):
    """A weekly cosine has four values, each in many roundings. Its slope is 1."""
    X = np.c_[np.cos(2 * np.pi * np.arange(150, dtype=dtype) / 7), rng.normal(size=150)]
    y = X.sum(1) + 0.1 * rng.normal(size=150)
    model = bk.BayesianMKLRegressor(max_steps=20, random_state=0).fit(X, y)
    assert model.predict([[-3, 0], [3, 0]], return_std=True)[1].max() < widest


def test_a_wild_value_in_an_idle_column_leaves_counts_in_range(rng):
    X = rng.normal(size=(80, 2))
    model = regressor(likelihood="poisson", max_steps=50).fit(X, rng.poisson(np.exp(X[:, 0])))
    assert model.predict([[0, 100]]) < 100


def test_the_fitted_kernel_refuses_other_columns_and_a_warm_start_adds_no_marks(wave):
    X, y = wave
    model = regressor(max_steps=2, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="fitted on 3 columns"):
        model.kernel_.gram(np.c_[X, y])
    assert model.fit(np.where(X[0, 2] == X, np.nan, X), y).kernel_.gram(X).shape == (80, 80)

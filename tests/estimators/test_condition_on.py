import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import MODELS, small, with_slow
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import is_classifier
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF as PeerRBF

import bayeskern as bk
from bayeskern.engines import conditioned
from bayeskern.kernels import RBF, Linear, Matern


def given(noise=0.01, **options):
    kernel = bk.fixed(1.0) * RBF(bk.fixed(0.8))
    return bk.GPRegressor(kernel, noise_variance=bk.fixed(noise), mean="zero", **options)


@pytest.mark.parametrize("noise", [None, 0.3, 0.0])
def test_it_is_the_gp_of_all_the_rows(wave, noise):
    """Rows with a noise of their own cannot join the others, so they take Bayes' rule."""
    X, y = wave
    first = given().fit(X[:40], y[:40])
    before = first.predict(X[70:])
    model = first.condition_on(X[40:55], y[40:55], noise_variance=noise).condition_on(X[55:70], y[55:70])
    alpha = np.repeat([0.01, 0.01 if noise is None else noise, 0.01], [40, 15, 15])
    peer = GaussianProcessRegressor(PeerRBF(0.8), alpha=alpha, optimizer=None).fit(X[:70], y[:70])
    for option in ("return_std", "return_cov"):
        found, expected = (
            model.predict(X[70:], noise=False, **{option: True}),
            peer.predict(X[70:], **{option: True}),
        )
        assert_allclose(found[0], expected[0], atol=1e-6)
        assert_allclose(found[1], expected[1], atol=1e-6)
    assert_allclose(model.predict(X[70:]), expected[0], atol=1e-6)
    assert_allclose(first.predict(X[70:]), before, rtol=0)


def test_a_sparse_gp_follows_the_rule_for_a_normal_distribution_in_any_units(wave):
    X, y = wave[0], np.c_[wave[1], 1e4 * wave[0][:, 0]]
    model = bk.GPRegressor(inference="sparse", n_inducing=10, max_steps=5).fit(X[:60], y[:60])
    means, covariances = model.predict(X[60:], return_cov=True, noise=False)
    found = model.condition_on(X[60:70], y[60:70]).predict(X[70:], return_cov=True, noise=False)
    for target, noise in enumerate(model.noise_variance_):
        m, C = means[:, target], covariances[..., target]
        gain = np.linalg.solve(C[:10, :10] + noise * np.eye(10), C[:10, 10:]).T
        assert_allclose(found[0][:, target], m[10:] + gain @ (y[60:70, target] - m[:10]), rtol=1e-6)
        assert_allclose(found[1][..., target], C[10:, 10:] - gain @ C[:10, 10:], atol=1e-7 * C.max())


def test_the_two_ways_agree_for_every_draw_of_the_parameters(wave, monkeypatch):
    X, y = wave
    model = bk.GPRegressor().fit(X[:15], y[:15])
    assert len(model._posterior.likelihoods) > 1
    joined = model.condition_on(X[15:30], y[15:30]).predict(X[30:], return_std=True)
    monkeypatch.setattr(conditioned, "_can_join_its_rows", lambda *_: False)
    assert_allclose(
        model.condition_on(X[15:30], y[15:30]).predict(X[30:], return_std=True), joined, atol=1e-6
    )


@pytest.mark.parametrize("count", [0, 7, 100_000])
def test_a_count_gives_the_posterior_that_quadrature_does(count, rng):
    X = np.linspace(0, 3, 30)[:, None]
    model = bk.GPRegressor(bk.fixed(1.0) * RBF(bk.fixed(1.0)), likelihood="poisson", max_steps=3)
    model.fit(X, rng.poisson(3, 30))
    mean, deviation = model.predict([[6.0]], return_std=True, noise=False)
    variance = np.log1p((deviation / mean) ** 2)  # of f, since the rate is lognormal
    f = np.linspace(-8, 13, 200_001)
    log_p = stats.norm.logpdf(f, np.log(mean) - variance / 2, variance**0.5) + 3 * stats.poisson.logpmf(
        count, np.exp(f)
    )
    weights = np.exp(log_p - log_p.max())
    expected = np.average(np.exp(f), weights=weights)
    found = model.condition_on([[6.0]] * 3, [count] * 3).predict([[6.0]], return_std=True, noise=False)
    assert_allclose(found[0], expected, rtol=0.02)
    assert_allclose(found[1], np.average((np.exp(f) - expected) ** 2, weights=weights) ** 0.5, rtol=0.1)


def test_student_t_noise_shrugs_off_a_new_outlier(rng):
    X = np.linspace(0, 6, 60)[:, None]
    y = np.sin(X[:, 0]) + 0.05 * rng.standard_t(3, 60)
    model = bk.GPRegressor(likelihood="student_t", max_steps=40, n_inducing=16).fit(X[:45], y[:45])
    seen = model.condition_on(X[45:], y[45:] + 10 * (np.arange(15) == 7))
    assert_allclose(seen.predict(X[45:]), np.sin(X[45:, 0]), atol=0.15)


@pytest.mark.parametrize("name", with_slow(MODELS, set(MODELS) - {"gp-exact", "mkl-sparse", "gp-softmax"}))
def test_every_model_learns_in_any_order_and_is_saved(name, wave, tmp_path):
    (X, y), model = wave, small(name)
    y = np.where(y > 0, "up", "down") if is_classifier(model) else y
    model.fit(X[:50], y[:50])
    at_once = model.condition_on(X[50:], y[50:])
    in_turn = model.condition_on(X[65:], y[65:]).condition_on(X[50:65], y[50:65])
    density = at_once.log_density(X[50:], y[50:])
    assert density.sum() > model.log_density(X[50:], y[50:]).sum()
    assert_allclose(in_turn.log_density(X[50:], y[50:]), density, atol=0.02 if "iterative" in name else 1e-4)
    at_once.save(tmp_path / "model")
    for twin in (bk.load(tmp_path / "model"), pickle.loads(pickle.dumps(at_once))):
        assert_allclose(twin.log_density(X[50:], y[50:]), density, atol=1e-9)


@pytest.mark.parametrize("inference", ["exact", "sparse"])
def test_one_output_tells_about_another_that_it_correlates_with(inference, rng):
    X = np.linspace(0, 9, 60)[:, None]
    f = np.sin(2 * X) * [1, -20]
    y = f + rng.normal(0, [0.03, 0.6], f.shape)
    model = bk.GPRegressor(outputs="correlated", inference=inference, max_steps=40, n_inducing=40)
    model.fit(X[:40], y[:40])
    seen = model.condition_on(X[40:], y[40:] * [1, np.nan])
    assert_allclose(seen.predict(X[40:])[:, 1], f[40:, 1], atol=3)
    deviations = seen.predict(X[40:], return_std=True)[1]
    assert_allclose(seen.predict(X[40:], return_cov=True)[1].diagonal().T, deviations**2)
    assert_allclose(seen.sample_y(X[40:], 2000).std(2), deviations, rtol=0.1)


@pytest.mark.parametrize("inference", ["exact", "sparse"])
def test_a_weight_is_a_repeat(inference, wave):
    X, y = wave
    model = given(inference=inference, max_steps=0, n_inducing=16).fit(X[:60], y[:60])
    weighted, repeats = model.condition_on(X[60:63], y[60:63], sample_weight=[3, 0, 1]), [60, 60, 60, 62]
    expected = model.condition_on(X[repeats], y[repeats]).predict(X[60:], return_std=True)
    assert_allclose(weighted.predict(X[60:], return_std=True), expected, atol=1e-7)


def test_a_censored_row_gives_about_the_moments_of_a_truncated_normal():
    model, far = given(noise=1.0).fit([[0.0]], [0.0]), [[20.0]]
    y = stats.truncnorm(1 / 2**0.5, np.inf, scale=2**0.5)  # and f given y is N(y/2, 1/2)
    found = model.condition_on(far, [1.0], censored=[1]).predict(far, return_std=True, noise=False)
    assert_allclose(np.ravel(found), [y.mean() / 2, (0.5 + y.var() / 4) ** 0.5], rtol=0.02)


def test_counts_over_a_long_exposure_add_up(rng):
    X = np.linspace(0, 3, 30)[:, None]
    model = bk.GPRegressor(likelihood="poisson", max_steps=3, n_inducing=8)
    model.fit(X, rng.poisson(6, 30), exposure=2)
    long = model.condition_on([[4.0]], [40], exposure=4)
    short = model.condition_on([[4.0]] * 4, [10] * 4, exposure=1)
    with pytest.raises(ValueError, match="The fit was given exposure"):
        model.condition_on([[4.0]], [40])
    assert_allclose(long.predict(X), short.predict(X), rtol=1e-4)


def test_a_new_category_is_learned_and_a_gap_is_allowed(rng):
    frame = pd.DataFrame({"shop": list("abcd") * 20, "t": rng.normal(size=80), "u": rng.normal(size=80)})
    y = frame.t + frame.shop.map({"a": 0, "b": 1, "c": 2, "d": 3}) + rng.normal(0, 0.1, 80)
    model = bk.GPRegressor(max_steps=30).fit(frame, y)
    new = frame[:12].assign(shop="e")
    seen = model.condition_on(new[:8].assign(u=[np.nan, *new.u[1:8]]), new.t[:8] + 2.8)
    (mean, deviation), before = (each.predict(new[8:], return_std=True) for each in (seen, model))
    assert_allclose(mean, new.t[8:] + 2.8, atol=0.3)
    assert (deviation < before[1] / 3).all()


@pytest.mark.parametrize("inference", ["exact", "sparse"])
def test_new_objects_are_kept(inference, rng, tmp_path):
    words = ["".join(rng.choice(list("abc"), 6)) for _ in range(30)]
    model = bk.GPRegressor(bk.kernels.Spectrum(1), inference=inference, max_steps=10)
    model.fit(words, [word.count("a") + rng.normal(0, 0.1) for word in words])
    m, C = model.predict(new := ["ddab", "eeb", "dab", "ddeec"], return_cov=True)
    model.condition_on(new[:1], [5.0]).condition_on(new[1:2], [-2.0]).save(tmp_path / "model")
    expected = m[2:] + C[2:, :2] @ np.linalg.solve(C[:2, :2], [5, -2] - m[:2])
    assert_allclose(bk.load(tmp_path / "model").predict(new[2:]), expected, rtol=1e-6)


def test_gradients_terms_and_summaries_still_work(wave):
    X, y = wave
    model = bk.GPRegressor(inference="sparse", n_inducing=8, max_steps=3).fit(X[:60], y[:60])
    seen, x = model.condition_on(X[60:], y[60:]), torch.tensor(X[:2], requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: seen.posterior(x).mean + seen.posterior(x).variance, x)
    [(part, _)] = seen.predict_components(X).values()
    assert np.ptp(seen.predict(X) - part) < 1e-9
    assert_allclose(seen.explain(X[:1], n_evaluations=64).sum(axis=1), seen.predict(X[:1]))


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["exact", "sparse"])
def test_a_sum_of_kernels_is_summarised_and_diagnosed(inference, wave):
    X, y = wave
    model = bk.GPRegressor(Matern() + Linear(), inference=inference, max_steps=10).fit(X[:60], y[:60])
    seen = model.condition_on(X[60:70], y[60:70])
    assert_allclose(seen.summary().share.sum(), 2)
    assert str(seen.diagnose()) and str(seen.diagnose(X[70:], y[70:]))
    if inference == "sparse":
        with pytest.raises(ValueError, match="sum of its terms"):
            seen.predict_components(X)


def test_bad_rows_are_named(wave):
    X, y = wave
    model = bk.GPClassifier(max_steps=0, n_inducing=4).fit(X, y > 0)
    with pytest.raises(ValueError, match="Unknown label 'maybe'"):
        model.condition_on(X[:1], ["maybe"])
    with pytest.raises(ValueError, match="at most 2,000 rows"):
        model.condition_on(np.zeros((2001, 3)), np.ones(2001, bool))
    with pytest.raises(ValueError, match="row 1"):
        given().fit(X, y).condition_on(X[:2], [0, np.nan])

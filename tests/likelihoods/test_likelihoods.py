"""Outliers, counts, known variances and several target columns."""

import pickle

import numpy as np
import pyro
import pytest
import torch
from conftest import elbo, small
from pyro.infer import SVI, Predictive, TraceMeanField_ELBO
from scipy import stats
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.model_selection import cross_validate
from test_devices import assert_steps_on_meta

import bayeskern as bk
from bayeskern.kernels import RBF

rng = np.random.default_rng(0)
X, NEW = rng.uniform(-2, 2, (60, 1)), rng.uniform(-2, 2, (4, 1))
F = np.sin(2 * X[:, 0])
KNOWN = rng.uniform(0.05, 0.5, 60) ** 2
Y = F + KNOWN**0.5 * rng.normal(size=60)
PAIR = np.c_[1e6 * Y + 1e8, 1e-4 * (np.cos(2 * X[:, 0]) + 0.05 * rng.normal(size=60))]
COUNTS = rng.poisson(np.exp(1.5 + F))
TASKS = {
    "t": ({"likelihood": "Student-t"}, Y),
    "poisson": ({"likelihood": "poisson"}, COUNTS),
    "known": ({"noise_variance": KNOWN}, Y),
    "pair": ({}, PAIR),
    "t-known-pair": ({"likelihood": "t", "noise_variance": KNOWN[:, None] * [1e12, 1e-9]}, PAIR),
    "poisson-pair": ({"likelihood": "poisson"}, np.c_[COUNTS, rng.poisson(np.exp(12 + F / 10))]),
}
CASES = [
    *(("gp-sparse", task) for task in TASKS),
    *((name, "pair") for name in ("mkl-exact", "gp-iterative", "deep")),
    ("mkl-exact", "known"),
    ("mkl-features", "poisson"),
    ("deep", "t"),
    ("deep-inducing", "poisson-pair"),
]


@pytest.mark.parametrize(("name", "task"), CASES)
def test_the_whole_contract_holds(name, task):
    settings, y = TASKS[task]
    model = small(name).set_params(**settings, max_steps=5).fit(X, y)
    mean, deviation = model.predict(NEW, return_std=True)
    joint_mean, covariance = model.predict(NEW, return_cov=True)
    assert (mean.shape, covariance.shape) == ((4, *y.shape[1:]), (4, 4, *y.shape[1:]))
    distribution = model.predict_dist(NEW)
    np.testing.assert_allclose([model.predict(NEW), joint_mean, distribution.mean], 3 * [mean], rtol=1e-6)
    np.testing.assert_allclose([covariance.diagonal().T ** 0.5, distribution.stddev], 2 * [deviation], 1e-5)
    densities = model.log_density(NEW, y[:4])
    np.testing.assert_allclose(densities, distribution.log_prob(torch.tensor(y[:4])))
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).log_density(NEW[:1], y[:1]), densities[0])
    assert all(part.shape == mean.shape for part, _ in model.predict_components(NEW).values())
    assert distribution.sample((3,)).shape == (3, *mean.shape)

    for noise in (True, False):
        samples = model.sample_y(NEW, 4000, noise=noise)
        for bound, p in zip(model.predict_interval(NEW, 0.8, noise=noise), (0.1, 0.9), strict=True):
            assert ((samples < bound[..., None]).mean(-1) < p + 0.025).all()
            assert ((samples <= bound[..., None]).mean(-1) > p - 0.025).all()
        assert (abs(samples.mean(-1) - mean) < 0.1 * deviation).all()

    program, tensors = model.model_, model.to_tensors(X, y)
    svi = SVI(program.model, program.guide, pyro.optim.Adam({"lr": 1e-3}), TraceMeanField_ELBO())
    assert np.isfinite([svi.step(*tensors) for _ in range(2)]).all()
    assert Predictive(program.model, guide=program.guide, num_samples=2)(tensors[0])["y"].shape == (
        2,
        *y.shape,
    )
    assert np.isfinite(model.set_params(warm_start=True, max_steps=1).fit(X, y).log_density(X, y)).all()


@pytest.mark.parametrize("task", ["t-known-pair", "poisson-pair"])
def test_a_step_stays_on_the_device(task):
    settings, y = TASKS[task]
    assert_steps_on_meta(small("gp-sparse").set_params(**settings), X, y)


@pytest.mark.parametrize(
    "settings", [{}, {"inference": "iterative"}, {"inference": "sparse", "n_inducing": 60}], ids=str
)
def test_known_variances_match_scikit_learns_alpha(settings):
    peer = GaussianProcessRegressor(kernels.RBF(0.7), alpha=KNOWN, optimizer=None).fit(X, Y)
    ours = bk.GPRegressor(1.0 * RBF(0.7), mean="zero", max_steps=0, **settings).fit(
        X, Y, noise_variance=KNOWN
    )
    mean, deviation = peer.predict(NEW, return_std=True)
    np.testing.assert_allclose(ours.predict(NEW, True, noise=False), [mean, deviation], atol=1e-3)
    for given, noise in [(None, KNOWN.mean()), (KNOWN[:4], KNOWN[:4])]:
        expected = stats.norm(mean, (deviation**2 + noise) ** 0.5)
        np.testing.assert_allclose(ours.predict(NEW, True, noise_variance=given)[1], expected.std(), 1e-3)
        np.testing.assert_allclose(
            ours.log_density(NEW, mean, noise_variance=given), expected.logpdf(mean), 0.01
        )
    if not settings:
        assert ours.log_marginal_likelihood_ == pytest.approx(peer.log_marginal_likelihood_value_)


def test_known_variances_follow_their_rows():
    useless = np.arange(60) % 3 == 0
    y, known = np.where(useless, 1e4, F), np.where(useless, 1e10, 1e-3)
    model = bk.GPRegressor(inference="sparse", n_inducing=16, batch_size=16, max_steps=20, random_state=0)
    folds = cross_validate(model, X, y, cv=2, params={"noise_variance": known}, return_estimator=True)
    assert all(np.abs(fit.predict(X) - F).mean() < 0.1 for fit in folds["estimator"])

    program = model.fit(X, y, noise_variance=known).model_
    x, pairs = model.to_tensors(X, y, noise_variance=known)
    halves = [elbo(program, *batch, 60).loss() for batch in zip(x.split(30), pairs.split(30), strict=True)]
    torch.testing.assert_close(sum(halves) / 2, elbo(program, x, torch.tensor(y), 60).loss())
    with pytest.raises(ValueError, match="to_tensors"):
        program.model(x[:30], torch.tensor(y[:30]))


def test_a_warm_start_takes_a_longer_array_of_variances():
    warm = bk.GPRegressor(noise_variance=KNOWN[:40], warm_start=True).fit(X[:40], Y[:40])
    warm.set_params(noise_variance=KNOWN).fit(X, Y)
    cold = clone(warm).fit(X, Y)
    np.testing.assert_allclose(warm.predict(NEW, True), cold.predict(NEW, True), atol=1e-3)
    with pytest.raises(ValueError, match="only one of the two fits"):
        warm.set_params(noise_variance=None).fit(X, Y)
    with pytest.raises(ValueError, match="y had 1 columns"):
        cold.fit(X, PAIR)


def test_a_shared_variance_is_learned_beside_the_known_ones():
    y = Y + np.random.default_rng(1).normal(size=60)
    model = bk.GPRegressor(noise_variance=0.1).fit(X, y, noise_variance=KNOWN)
    assert model.noise_variance_ - KNOWN.mean() == pytest.approx(np.var(y - Y), rel=0.3)


@pytest.mark.parametrize("inference", ["exact", "iterative", "sparse"])
def test_columns_match_separate_fits(inference):
    noises = PAIR.var(0) * [0.2, 0.01]
    both = bk.GPRegressor(1.0 * RBF(0.7), noise_variance=noises, inference=inference, max_steps=0).fit(
        X, PAIR
    )
    each = [
        bk.GPRegressor(y.var() * RBF(0.7), noise_variance=noise, max_steps=0).fit(X, y)
        for y, noise in zip(PAIR.T, noises, strict=True)
    ]
    for call in (lambda m: m.predict(NEW, True), lambda m: next(iter(m.predict_components(NEW).values()))):
        np.testing.assert_allclose(call(both), np.stack([call(m) for m in each], -1), rtol=5e-3)
    densities = sum(m.log_density(X, y) for m, y in zip(each, PAIR.T, strict=True))
    np.testing.assert_allclose(both.log_density(X, PAIR), densities, atol=0.01)
    if inference != "sparse":
        total = sum(m.log_marginal_likelihood_ for m in each)
        assert both.log_marginal_likelihood_ == pytest.approx(total, abs=0.01)


def test_each_column_learns_its_noise_in_its_units():
    model = bk.GPRegressor().fit(X, PAIR)
    np.testing.assert_allclose(model.noise_variance_, [1e12 * KNOWN.mean(), (5e-6) ** 2], rtol=0.5)
    plain = bk.GPRegressor().fit(X, PAIR / [1e6, 1e-4])
    np.testing.assert_allclose(
        np.divide(model.predict(NEW, True), [1e6, 1e-4]), plain.predict(NEW, True), 1e-3
    )
    assert model.fit(X, Y[:, None]).predict(NEW).shape == (4,)


def test_the_guard_for_networks_takes_columns_and_known_variances():
    kernel = RBF().warp(torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2)))
    model = bk.GPRegressor(kernel, noise_variance=PAIR.var(0) / 10, max_steps=3, random_state=0)
    model.fit(X, PAIR, noise_variance=KNOWN[:, None] * [1e12, 1e-9])
    assert model.fit_report_.held_out_rows and np.isfinite(model.log_density(X, PAIR)).all()


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"likelihood": "cauchy"}, [Y], "Unknown likelihood 'cauchy'.*Poisson.*StudentT"),
        (
            {"likelihood": "student_t", "inference": "exact"},
            [Y],
            "cannot fit likelihood='StudentT'.*'sparse'",
        ),
        ({"likelihood": "poisson"}, [COUNTS - 1], "non-negative integers; y has -1.0"),
        ({"likelihood": "poisson"}, [COUNTS + 0.5], "non-negative integers.*row 0"),
        ({"likelihood": "poisson"}, [COUNTS, KNOWN], "has no noise_variance"),
        ({"noise_variance": KNOWN[1:]}, [Y], r"shape \(59,\), but X has 60 rows"),
        ({"noise_variance": KNOWN}, [Y, KNOWN], "not to both"),
        ({"noise_variance": bk.Parameter(KNOWN)}, [Y], "plain array"),
        ({}, [Y, -KNOWN], "nonnegative"),
        ({}, [Y, np.nan * KNOWN], "finite"),
        ({"inference": "sparse"}, [Y, KNOWN * (F > 0)], "noise_variance=0"),
        ({"mean": torch.nn.Linear(1, 1)}, [PAIR], "must give 2 values"),
    ],
)
def test_bad_fits(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        bk.GPRegressor(**settings).fit(X, **dict(zip(["y", "noise_variance"], arguments, strict=False)))


def test_bad_predictions():
    counts = bk.GPRegressor(likelihood="poisson", max_steps=0).fit(X, COUNTS)
    pair = bk.GPRegressor(max_steps=0).fit(X, PAIR)
    for action, message in [
        (lambda: counts.log_density(X, Y), "non-negative integers"),
        (lambda: counts.predict(X, noise_variance=1.0), "has no noise_variance"),
        (lambda: pair.log_density(X, Y), "had 2 columns"),
        (lambda: pair.predict(X, noise=KNOWN), "as noise_variance"),
        (lambda: pair.predict(X, noise=False, noise_variance=KNOWN), "noise=False"),
        (lambda: pair.predict(NEW, noise_variance=KNOWN), "X has 4 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            action()

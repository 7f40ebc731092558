import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import small
from numpy.testing import assert_allclose
from sklearn.base import is_regressor

import bayeskern as bk
from bayeskern.engines.posterior import Posterior
from bayeskern.estimators import latent, shares
from bayeskern.kernels import RBF, Categorical, Linear, Spectrum


class Known(Posterior):
    """A function, plus an error whose covariance is `spread`² x·z."""

    device, draws, width = torch.device("cpu"), 1, 1024
    model = SimpleNamespace(likelihood=bk.likelihoods.Gaussian())

    def __init__(self, function, spread=0.0):
        self.function, self.spread = function, spread

    def marginals(self, x):
        mean = torch.tensor(self.function(x.numpy().T)).reshape(-1, len(x)).T[None]
        return mean, (self.spread * x).square().sum(1, keepdim=True).expand_as(mean)

    def means(self, x):
        return self.marginals(x)[0]

    def joint(self, x):
        mean = self.means(x)[0]
        yield mean, (self.spread**2 * x @ x.T).expand(mean.shape[1], -1, -1)


def columns_of(function, X, spread=0.0, has_classes=False):
    f = latent.Latent(Known(function, spread), torch.tensor(X), has_classes)
    return pd.DataFrame(shares.of_columns(f).columns(0.95))


def economise(monkeypatch, samples):
    for constant, value in {"PATH_POINTS": 6 * samples, "JOINT_POINTS": samples, "SAMPLES": samples}.items():
        monkeypatch.setattr(shares, constant, value)
    monkeypatch.setattr(latent, "SAMPLES", samples)


def covers(found, truth):
    return (found.low - 1e-9 <= truth) & (truth <= found.high + 1e-9)


def test_ishigami_has_its_shapley_effects(rng):
    """Columns 0 and 2 each get half of their interaction."""
    first, second, both = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * 8 / 225
    truth = np.array([first + both / 2, second, both / 2, 0]) / (first + second + both)
    X = rng.uniform(-np.pi, np.pi, (512, 4))
    found = columns_of(lambda x: np.sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * np.sin(x[1]) ** 2, X)
    assert_allclose(found.share, truth, atol=0.05)
    assert covers(found, truth).all()


def test_copies_divide_a_share_and_an_offsetting_column_keeps_one(rng):
    a, b = rng.normal(size=(2, 512))
    found = columns_of(lambda x: x[:4].mean(0) + x[4], np.c_[a, a, a, a, b, np.ones(512)])
    half = np.cov(a, a + b)[0, 1] / np.var(a + b, ddof=1)
    assert_allclose(found.share, [half / 4] * 4 + [1 - half, 0], atol=0.03)
    assert found.high[5] == 0
    # βⱼ cov(xⱼ, f) is 2(2 − 0.9) and −(1.8 − 1).
    found = columns_of(lambda x: 2 * x[0] - x[1], np.c_[a, 0.9 * a + 0.19**0.5 * b])
    assert_allclose(found.share, [2.2 / 3, 0.8 / 3], atol=0.03)


def test_a_few_columns_are_found_among_hundreds(rng):
    X = rng.normal(size=(512, 400))
    X[:, 399] = np.arange(512) % 16 == 0  # rare, and scaled below to a variance of 1
    found = columns_of(lambda x: x[7] + x[399] * 16 / 15**0.5 + x[100:200].sum(0) / 10, X).share
    assert set(found.nlargest(2).index) == {7, 399}
    assert_allclose([found[7], found[399], found[100:200].sum()], 1 / 3, atol=0.1)
    assert found[200:399].max() < 1e-12


def test_uncertain_slopes_widen_intervals_and_give_no_floor(rng):
    X = rng.normal(size=(512, 3))
    found = columns_of(lambda x: x[0] + x[1], X, spread=0.25)
    squares = rng.normal([1, 1, 0], 0.25, (20_000, 3)) ** 2
    low, high = np.quantile(squares / squares.sum(1, keepdims=True), [0.025, 0.975], axis=0)
    assert_allclose(found[["low", "high"]].T, [low, high], atol=0.07)
    assert found.share[2] == found.low[2] == 0


def test_targets_count_alike_and_classes_only_by_their_differences(rng):
    X = rng.normal(size=(512, 3))
    found = columns_of(lambda x: np.stack([1e6 * x[0], 1e-6 * x[1], 0 * x[2] + 0.1]), X)
    assert_allclose(found.share, [0.5, 0.5, 0], atol=0.04)
    found = columns_of(lambda x: np.stack([2 * x[0], x[1], 0 * x[0]]) + 9 * x[2], X, has_classes=True)
    assert_allclose(found.share, [0.8, 0.2, 0], atol=0.05)


def test_intervals_cover_a_linear_model_and_narrow_with_data(rng, monkeypatch):
    economise(monkeypatch, samples=200)
    slopes, widths, covered = np.array([2.0, 1.0, 0.0]), {40: [], 320: []}, []
    kernel = Linear().on(0).named("0") + Linear().on(1).named("1") + Linear().on(2).named("2")
    for rows in [40] * 12 + [320] * 3:
        X = rng.normal(size=(rows, 3))
        model = bk.GPRegressor(kernel, noise_variance=4.0, max_steps=0)
        found = model.fit(X, X @ slopes + 2 * rng.normal(size=rows)).summary(level=0.9)
        truth = [slopes[int(name)] ** 2 / 5 for _, name in found.index]
        covered.append(covers(found, truth))
        widths[rows].append((found.high - found.low).mean())
    assert (pd.concat(covered).groupby("kind").mean() > 0.8).all()
    assert np.mean(widths[320]) < 0.5 * np.mean(widths[40]) < 0.2


def test_the_default_model_finds_friedman_s_columns(rng):
    X = rng.uniform(size=(200, 8))
    x = X.T
    y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    model = bk.BayesianMKLRegressor(max_steps=60, random_state=0).fit(X, y + rng.normal(size=200))
    found = model.summary().loc["column"].sort_index()
    variances = np.array([11.19 / 2, 11.19 / 2, 400 / 180, 100 / 12, 25 / 12])
    assert covers(found[:5], variances / variances.sum()).all()
    assert found.low[:5].min() > 0.02 > found.share[5:].sum()
    assert (found.low[5:] == 0).all()


def test_a_nearly_constant_kernel_explains_nothing_whatever_its_weight(wave):
    kernel = 100 * RBF(1e4).named("flat") + RBF(1.0).on([0, 1]).named("wave")
    found = bk.GPRegressor(kernel, max_steps=0).fit(*wave).summary()
    assert found.high["kernel", "flat"] < 0.01


def test_text_and_objects_are_columns_like_any_other(rng):
    dna = ["".join(bases) for bases in rng.choice(list("AC"), (120, 8))]
    frame = pd.DataFrame({"dna": dna, "site": rng.choice(["a", "b"], 120), "unread": [{1}] * 120})
    parts = pd.DataFrame({"dna": frame.dna.str.count("A"), "site": 2.0 * (frame.site == "a"), "unread": 0.0})
    kernel = Spectrum(1).on("dna").named("dna") + Categorical().on("site").named("site")
    found = bk.GPRegressor(kernel, noise_variance=0.01, max_steps=0).fit(frame, parts.sum(axis=1)).summary()
    truth = parts.cov().sum() / parts.sum(axis=1).var()
    assert_allclose(found.share, truth[found.index.get_level_values("name")], atol=0.03)


@pytest.mark.parametrize("name", ["gp-exact", "mkl-sparse", "deep"])
def test_a_constant_target_has_no_shares(name, wave):
    found = small(name).set_params(max_steps=5).fit(wave[0], np.full(80, 0.1)).summary()
    assert (found == 0).all(axis=None)


@pytest.mark.parametrize(
    "name", ["gp-iterative", "mkl-features", "mkl-softmax", "gp-binary", "deep", "deep-inducing"]
)
def test_every_model_finds_the_column_and_repeats_itself(name, wave, monkeypatch):
    economise(monkeypatch, samples=64)
    model, X = small(name), wave[0]
    model.fit(
        X, X[:, 1] if is_regressor(model) else np.digitize(X[:, 1], [0] if "binary" in name else [-1, 1])
    )
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    found = model.summary()
    assert found.loc["column"].index[0] == 1
    assert_allclose(found.share.groupby("kind").sum(), 1)
    assert found.share.between(found.low, found.high).all()
    pd.testing.assert_frame_equal(model.summary(), found, check_exact=True)
    assert_allclose(pickle.loads(pickle.dumps(model)).summary(), found, atol=1e-6)
    assert torch.equal(states[0], torch.get_rng_state())
    assert (states[1] == np.random.get_state()[1]).all()


@pytest.mark.filterwarnings("error")
def test_a_wide_summary_shows_what_matters_and_is_a_data_frame(rng):
    frame = pd.DataFrame(rng.normal(size=(150, 100))).add_prefix("x")
    found = bk.GPRegressor(Linear().named("line"), max_steps=0).fit(frame, frame.x50).summary()
    for shown in (str(found), found._repr_html_()):
        assert all(text in shown for text in ("line", "x50", "80 more"))
    assert found.index[:2].tolist() == [("kernel", "line"), ("column", "x50")]
    assert found.columns.tolist() == ["share", "low", "high"]
    assert found.loc["column", "share"].size == 100
    assert type(found.loc["column"]) is pd.DataFrame

    machine = bk.MKLRegressor([RBF().on("x0"), Linear().on("x50").named("line")]).fit(frame, frame.x50)
    assert machine.summary().index.names == found.index.names == ["kind", "name"]
    assert machine.summary().weight["kernel", "line"] == machine.kernel_weights_[1]
    assert "line" in str(machine.summary())

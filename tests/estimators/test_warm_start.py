import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import small, with_slow
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor

import bayeskern as bk
from bayeskern.kernels import RBF, Categorical, Linear

NEW_CATEGORY_MODELS = ["gp-exact", "gp-sparse", "mkl-exact", "deep"]


def arriving(rng, rows):
    """Two of four columns matter."""
    X = rng.normal(size=(rows, 4))
    return X, np.sin(3 * X[:, 0]) + X[:, 1] / 2 + 0.1 * rng.normal(size=rows)


@pytest.mark.parametrize(
    "estimator",
    [
        bk.GPRegressor(),
        bk.GPRegressor(inference="sparse", n_inducing=32, max_steps=200),
        bk.BayesianMKLRegressor([RBF(), Linear()], inference="sparse", n_inducing=32, max_steps=200),
        bk.DeepGPRegressor(hidden=(2,), n_features=32, max_steps=600),
    ],
    ids=["exact", "sparse", "mkl", "deep"],
)
@pytest.mark.slow
def test_a_refit_starts_far_lower_than_a_cold_fit_and_ends_as_good(estimator, rng):
    (X, y), held_out = arriving(rng, 400), arriving(rng, 1000)
    cold = clone(estimator).set_params(random_state=0).fit(X, y)
    warm = clone(cold).set_params(warm_start=True).fit(X[:200], y[:200]).fit(X, y)
    best = cold.fit_report_.losses[-10:].mean()
    assert warm.fit_report_.losses[0] - best < (cold.fit_report_.losses[0] - best) / 10
    assert warm.log_density(*held_out).mean() > cold.log_density(*held_out).mean() - 0.1


def test_no_steps_keep_what_was_learned_even_after_a_pickle(model, data):
    X, y = data
    first = model.set_params(warm_start=True, max_steps=10).fit(X[:50], y[:50])
    second = pickle.loads(pickle.dumps(first)).set_params(max_steps=0).fit(X, y)
    assert_allclose(second.kernel_.gram(X), first.kernel_.gram(X), atol=1e-12)
    if is_regressor(model):  # the default model's `noise_variance_` is then corrected on the new rows
        assert second.model_.likelihood.noise() == first.model_.likelihood.noise()
    third = second.set_params(max_steps=3).fit(X, y)
    assert not np.allclose(third.kernel_.gram(X), first.kernel_.gram(X))


def test_the_first_fit_is_a_cold_one(wave):
    cold, warm = (small("gp-sparse").set_params(warm_start=flag).fit(*wave) for flag in (False, True))
    assert_array_equal(warm.predict(wave[0]), cold.predict(wave[0]))


def test_a_column_that_was_switched_off_can_come_to_matter(rng):
    X, y = arriving(rng, 300)
    X[100:, 3] += 5
    y += np.maximum(X[:, 3] - 4, 0) / 2
    warm = bk.GPRegressor(warm_start=True).fit(X[:100], y[:100])
    assert warm.kernel_.lengthscale[3] > 100
    assert warm.fit(X, y).log_marginal_likelihood_ > bk.GPRegressor().fit(X, y).log_marginal_likelihood_ - 1


def test_auto_turns_sparse_as_the_table_grows(rng):
    X, y = arriving(rng, 3500)
    model = bk.GPRegressor(n_inducing=64, warm_start=True, random_state=0).fit(X[:200], y[:200])
    assert model.fit_report_.inference == "exact"
    model.set_params(max_steps=0).fit(X, y)
    assert model.fit_report_.inference == "sparse" and not hasattr(model, "log_marginal_likelihood_")
    assert model.score(X, y) > 0.97 > 0.9 > clone(model).fit(X, y).score(X, y)


def test_inducing_points_stay_unless_the_rows_have_drifted(rng):
    t = np.linspace(0, 30, 900)[:, None]
    y = np.sin(t[:, 0]) + 0.1 * rng.normal(size=900)
    model = bk.GPRegressor(RBF(1.5), inference="sparse", n_inducing=20, warm_start=True, random_state=0)
    model.fit(t[:300], y[:300]).set_params(max_steps=100)
    assert model.fit(t, y).score(t[600:], y[600:]) > 0.95
    points = model.model_.basis.positions.detach()
    model.set_params(max_steps=0, random_state=1).fit(t, y)
    assert_allclose(model.model_.basis.positions.detach(), points)


@pytest.fixture
def frame(rng):
    X = pd.DataFrame({"a": rng.normal(size=60), "city": rng.choice(["Oslo", "Lima"], 60), "same": 1.0})
    return X, np.where(X.a > 0, "up", "down")


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda X, y: (X, np.where(X.a > 1, "top", y)), {}, r"had the classes \['down', 'up'\], and y has"),
        (lambda X, y: (X.drop(columns="same"), y), {}, "had the columns"),
        (lambda X, y: (X[["city", "a", "same"]], y), {}, "had the columns"),
        (lambda X, y: (X.assign(city=X.a), y), {}, "'city' has changed between numbers and categories"),
        (lambda X, y: (X.assign(same=X.a), y), {}, "'same' was constant then"),
        (lambda X, y: (X, y), {"kernel": RBF()}, "argument 'kernel' has changed"),
        (lambda X, y: (X, y), {"likelihood": "softmax"}, "argument 'likelihood' has changed"),
    ],
)
@pytest.mark.parametrize("name", ["gp-binary", "deep-binary"])
def test_what_cannot_be_continued_is_refused(name, change, arguments, message, frame):
    model = small(name).set_params(warm_start=True, max_steps=2).fit(*frame)
    before = model.predict_proba(frame[0])
    with pytest.raises(ValueError, match=f"{message}.*warm_start=False"):
        model.set_params(**arguments).fit(*change(*frame))
    assert_array_equal(model.predict_proba(frame[0]), before)
    assert model.classes_.tolist() == ["down", "up"]
    model.set_params(warm_start=False).fit(*change(*frame))


@pytest.mark.parametrize("name", with_slow(NEW_CATEGORY_MODELS, NEW_CATEGORY_MODELS[1:]))
def test_a_new_category_gets_an_effect_of_its_own(name, rng):
    X = pd.DataFrame({"city": np.repeat(["Oslo", "Lima", "Pune"], 25), "a": rng.normal(size=75)})
    y = X.a + 5 * (X.city == "Pune") - 3 * (X.city == "Lima") + 0.1 * rng.normal(size=75)
    model = small(name).set_params(warm_start=True, max_steps=600 if name == "deep" else 60)
    assert model.fit(X[:50], y[:50]).fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("name", with_slow(["gp-exact", "mkl-exact"], ["mkl-exact"]))
def test_new_categories_leave_the_other_parameters_in_their_places(name, rng):
    X = pd.DataFrame({"same": 1.0, "city": np.repeat(["Oslo", "Lima", "Pune"], 20), "a": rng.normal(size=60)})
    y = np.sin(3 * X.a) + (X.city == "Lima") + 0.1 * rng.normal(size=60)

    def scales(model):
        """Of the indicators and then of `a`. The default model has one for all of a column's categories."""
        if name == "gp-exact":
            return model.kernel_.lengthscale
        return next(part for part in model.kernel_.modules() if hasattr(part, "heights")).scale.value[
            [1, 1, 0]
        ]

    model = small(name).set_params(warm_start=True).fit(X[:40], y[:40])
    *_, oslo, lima, a = scales(model).tolist()
    noise = model.likelihood_.noise().item()
    *_, new_lima, new_oslo, new_a = scales(model.set_params(max_steps=0).fit(X[::-1], y[::-1])).tolist()
    assert_allclose([new_oslo, new_lima, new_a], [oslo, lima, a])
    assert model.likelihood_.noise().item() == pytest.approx(noise, rel=1e-4)


def test_changed_layers_and_networks_are_refused(wave):
    deep = small("deep").set_params(warm_start=True, max_steps=2).fit(*wave)
    with pytest.raises(ValueError, match="argument 'hidden' has changed"):
        deep.set_params(hidden=(3,)).fit(*wave)
    model = bk.GPRegressor(RBF().warp(torch.nn.Linear(3, 2)), warm_start=True, max_steps=2)
    model.fit(*wave).fit(*wave)
    with pytest.raises(ValueError, match="argument 'kernel' has changed"):
        model.set_params(kernel=RBF().warp(torch.nn.Linear(3, 2))).fit(*wave)
    model.set_params(kernel=RBF().warp(torch.nn.Linear(3, 20)), warm_start=False).fit(*wave)
    with pytest.raises(ValueError, match="needs held-out rows"):
        model.set_params(warm_start=True).fit(*wave)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (lambda x: x.sin(), lambda x: x.tanh()),
        (lambda x: x**2, lambda x: x**3),
        (torch.nn.Sequential(torch.nn.Tanh()), torch.nn.Sequential(torch.nn.Sigmoid())),
    ],
)
def test_a_warp_that_changes_under_the_same_name_is_refused(old, new, wave):
    model = bk.GPRegressor(RBF().warp(old), warm_start=True, max_steps=2).fit(*wave).fit(*wave)
    with pytest.raises(ValueError, match="argument 'kernel' has changed"):
        model.set_params(kernel=RBF().warp(new)).fit(*wave)


def test_an_interrupted_refit_changes_nothing(wave, monkeypatch):
    model = small("mkl-sparse").set_params(warm_start=True).fit(*wave)
    before = copy.deepcopy(model.model_.state_dict())

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("bayeskern.training.run.Run.record", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*wave)
    torch.testing.assert_close(model.model_.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("inference", ["exact", "sparse"])
def test_kernels_on_codes_and_strings_take_new_ones(inference, rng):
    words = ["".join(rng.choice(list("abc"), 12)) for _ in range(120)]
    X = pd.DataFrame({"word": words, "city": np.repeat(["Oslo", "Lima", "Pune"], 40)})
    y = X.word.str.count("ab") + 5 * (X.city == "Pune") + 0.1 * rng.normal(size=120)
    kernel = bk.kernels.Spectrum(2).on("word") + Categorical().on("city")
    model = bk.GPRegressor(kernel, inference=inference, n_inducing=40, max_steps=60, warm_start=True)
    assert model.set_params(random_state=0).fit(X[:80], y[:80]).fit(X, y).score(X, y) > 0.95


@pytest.mark.cuda
@pytest.mark.slow
def test_a_refit_may_change_device(model, data):
    X, y = data
    first = model.set_params(warm_start=True, device="cpu").fit(X[:50], y[:50]).log_density(X, y).mean()
    for device in ("cuda", "cuda", "cpu"):
        assert model.set_params(device=device).fit(X, y).log_density(X, y).mean() > first - 0.2

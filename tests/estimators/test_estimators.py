import pickle
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import bayeskern as bk
from bayeskern.engines import prediction
from bayeskern.estimators import steps
from bayeskern.kernels import RBF, Categorical, Linear, Precomputed


@pytest.mark.parametrize(
    "estimator",
    [
        bk.GPRegressor(max_steps=50),
        pytest.param(bk.GPRegressor(), marks=pytest.mark.slow),
        pytest.param(bk.GPClassifier(n_inducing=12, max_steps=10), marks=pytest.mark.slow),
        pytest.param(bk.DeepGPRegressor(n_features=16, max_steps=40), marks=pytest.mark.slow),
        pytest.param(bk.DeepGPClassifier(n_features=16, max_steps=40), marks=pytest.mark.slow),
        pytest.param(bk.BayesianMKLRegressor(max_steps=10), marks=pytest.mark.slow),
        pytest.param(bk.KernelSearchRegressor(["RBF", "Linear"], max_rounds=1), marks=pytest.mark.slow),
        pytest.param(
            bk.KernelSearchClassifier(["Linear"], change_points=False, max_rounds=1, max_steps=10),
            marks=pytest.mark.slow,
        ),
        pytest.param(
            bk.BayesianMKLClassifier([RBF(), Linear()], n_inducing=12, max_steps=10), marks=pytest.mark.slow
        ),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks(estimator):
    is_stochastic = not (type(estimator) is bk.GPRegressor and estimator.max_steps)
    excused = {"check_sample_weight_equivalence_on_dense_data": "it is stochastic"} if is_stochastic else {}
    results = check_estimator(estimator, expected_failed_checks=excused)
    others = {result["check_name"] for result in results if result["status"] != "passed"}
    assert others <= {
        "check_array_api_input",
        *excused,
    }  # scikit-learn skips the first without SCIPY_ARRAY_API


def test_prediction_methods_agree(regressor, wave, rng):
    new, new_y = rng.normal(size=(5, 3)), rng.normal(size=5)
    mean, deviation = regressor.fit(*wave).predict(new, return_std=True)
    joint_mean, covariance = regressor.predict(new, return_cov=True)
    np.testing.assert_allclose([joint_mean, covariance.diagonal()], [mean, deviation**2], atol=1e-8)

    distribution = regressor.predict_dist(new)
    np.testing.assert_allclose([distribution.mean, distribution.stddev], [mean, deviation])
    np.testing.assert_allclose(regressor.log_density(new, new_y), distribution.log_prob(torch.tensor(new_y)))
    for bound, probability in zip(regressor.predict_interval(new, 0.9), (0.05, 0.95), strict=True):
        np.testing.assert_allclose(distribution.cdf(torch.tensor(bound)), probability, rtol=1e-6)

    samples = regressor.sample_y(new, 20_000)
    np.testing.assert_allclose(samples.mean(1), mean, atol=0.04 * deviation.max())
    np.testing.assert_allclose(np.cov(samples), covariance, atol=0.06 * covariance.max())
    latent = regressor.predict(new, return_std=True, noise=False)[1]
    np.testing.assert_allclose(deviation**2 - latent**2, regressor.noise_variance_)
    assert np.ptp(mean - sum(part for part, _ in regressor.predict_components(new).values())) < 1e-8


@pytest.mark.parametrize("estimator", [bk.GPClassifier, bk.DeepGPClassifier, bk.BayesianMKLClassifier])
@pytest.mark.parametrize("labels", [["no", "yes"], ["b", "a", "c"], [False, True], [-1, 7, 3]])
def test_classifiers_keep_the_users_labels(estimator, labels, wave):
    X, y = wave[0], np.array(labels)[pd.qcut(wave[1], len(labels), labels=False)]
    fitted = estimator(max_steps=10, random_state=0).fit(X, y)
    probabilities, samples = fitted.predict_proba(X[:4]), fitted.sample_y(X[:4], 10_000)
    assert fitted.classes_.tolist() == sorted(labels)
    assert fitted.predict(X).dtype == y.dtype
    np.testing.assert_allclose((samples[..., None] == fitted.classes_).mean(1), probabilities, atol=0.025)
    own = probabilities[y[:4, None] == fitted.classes_]
    np.testing.assert_allclose(fitted.log_density(X[:4], y[:4]), np.log(own))


def test_a_row_depends_on_neither_the_call_nor_the_other_rows(model, data, monkeypatch, tmp_path):
    X, y = data
    together = model.fit(X, y).log_density(X, y)
    monkeypatch.setattr(prediction, "CHUNK", 33)
    np.testing.assert_allclose(model.log_density(X[::-1], y[::-1])[::-1], together, atol=1e-9)
    np.testing.assert_allclose(model.log_density(X[5:6], y[5:6]), together[5], atol=1e-9)
    joblib.dump(model, tmp_path / "model")
    np.testing.assert_allclose(
        joblib.load(tmp_path / "model", mmap_mode="r").log_density(X, y), together, atol=1e-9
    )


def test_units_and_origins_do_not_matter(model, data):
    X, y = data
    plain = clone(model).set_params(max_steps=8, dtype="float64").fit(X, y).log_density(X, y)
    X = X * [1e6, 1e-6, 3] + [1e9, 0, -2000]
    y, stretch = (1e5 * y + 1e8, 1e5) if is_regressor(model) else (y, 1)
    moved = model.set_params(max_steps=8, dtype="float64").fit(X, y).log_density(X, y)
    np.testing.assert_allclose(moved + np.log(stretch), plain, atol=1e-3)


@pytest.mark.slow
def test_a_raw_frame_with_text_dates_and_a_constant(model, rng):
    frame = pd.DataFrame(
        {
            "price": pd.array(rng.integers(10**5, 10**6, 120), dtype="Int64"),
            "city": rng.choice(["Oslo", "Lima", "Pune"], 120),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(999, size=120), "D"),
            "new": rng.random(120) > 0.5,
            "same": 7.0,
        },
        index=rng.permutation(120),
    )
    y = frame.price.astype(float) / 1e6 + (frame.city == "Lima") + 0.05 * rng.normal(size=120)
    y = y if is_regressor(model) else y > 1.05
    model.set_params(max_steps=100).fit(frame[:90], y[:90])
    assert model.score(frame[90:], y[90:]) > 0.85
    assert np.isfinite(model.log_density(frame.assign(city="Bonn", same=8.0), y)).all()


@pytest.mark.parametrize("rows", [1, 20])
def test_a_constant_target_is_predicted(regressor, wave, rows):
    mean, deviation = regressor.fit(wave[0][:rows], np.full(rows, 5.0)).predict(wave[0], return_std=True)
    np.testing.assert_allclose(mean, 5, atol=0.05)
    assert np.isfinite(deviation).all()


def test_codes_reach_their_kernels_untouched(model, data):
    X, y = data
    name = "kernel" if "kernel" in model.get_params() else "kernels"
    frame = pd.DataFrame({"row": range(80), "side": np.where(X[:, 1] > 0, "left", "right")})
    kernel = Precomputed(RBF().gram(X[:, :1])).on("row") + Categorical().on("side")
    assert model.set_params(**{name: kernel}, max_steps=100).fit(frame, y).score(frame, y) > 0.6


def test_shared_parameters_stay_shared_and_the_given_kernel_is_unchanged(wave):
    shared = RBF(2.0)
    kernel = shared.on(0) + shared.on(1)
    before = pickle.dumps(kernel)
    fitted = clone(bk.GPRegressor(kernel)).fit(*wave)
    bk.GPRegressor(kernel).fit(*wave)
    assert fitted.kernel_[0].lengthscale == fitted.kernel_[1].lengthscale != 2.0
    assert pickle.dumps(kernel) == before


def test_a_refit_drops_the_last_fits_attributes_but_not_those_of_a_subclass(wave):
    class Centred(bk.GPRegressor):
        def fit(self, X, y):
            self.offset_ = y.mean()
            return super().fit(X, y - self.offset_)

    model = Centred(likelihood="student_t", max_steps=0).fit(*wave)
    model.set_params(likelihood="gaussian").fit(*wave)
    assert model.offset_ == wave[1].mean()
    assert not hasattr(model, "degrees_of_freedom_")


def test_grid_search_reaches_the_kernel(wave):
    grid = {"kernel__lengthscale": [0.01, 1.0, 100.0]}
    search = GridSearchCV(bk.GPRegressor(max_steps=0), grid, cv=3).fit(*wave)
    assert search.best_params_ == {"kernel__lengthscale": 1.0}
    assert search.best_estimator_.kernel_.lengthscale == 1.0


def test_a_warp_network_is_trained(wave):
    network = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Dropout(0.5))
    X, y = 1e4 * wave[0], wave[1]
    fitted = bk.GPRegressor(RBF().warp(network), max_steps=60, random_state=0).fit(X[:60], y[:60])
    frozen = bk.GPRegressor(RBF().warp(network.requires_grad_(False)), max_steps=60).fit(X[:60], y[:60])
    assert fitted.log_marginal_likelihood_ > frozen.log_marginal_likelihood_ + 5
    assert fitted.score(X[60:], y[60:]) > 0.8
    np.testing.assert_array_equal(fitted.predict(X), fitted.predict(X))


def test_the_report_says_what_stopped_the_fit(model, data):
    with warnings.catch_warnings(action="error"):  # the user set these limits
        by_steps = model.set_params(max_steps=3).fit(*data).fit_report_
        by_time = model.set_params(max_steps=None, max_time=1e-6).fit(*data).fit_report_
    assert (by_steps.converged, by_steps.stopped_by, by_steps.steps) == (False, "max_steps", 3)
    assert (by_time.converged, by_time.stopped_by) == (False, "max_time")
    assert len(by_steps.losses) >= 3


def test_a_limit_that_the_user_did_not_set_warns(wave, monkeypatch):
    monkeypatch.setattr(steps, "MAX_STEPS", 2)
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        bk.GPRegressor().fit(*wave)


@pytest.mark.parametrize(("verbose", "shown"), [("auto", False), (False, False), (True, True)])
def test_progress_is_shown_only_when_wanted(verbose, shown, wave, capsys):
    bk.GPRegressor(max_steps=2, verbose=verbose).fit(*wave)
    assert any(capsys.readouterr()) == shown

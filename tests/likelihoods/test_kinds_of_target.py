"""Counts, amounts, lifetimes, proportions, varying noise and ordered classes, against SciPy."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import with_slow
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.model_selection import cross_val_score

import bayeskern as bk
from bayeskern.kernels import RBF, Linear
from bayeskern.likelihoods import (
    Beta,
    Binomial,
    Gamma,
    Heteroscedastic,
    NegativeBinomial,
    Ordinal,
    Poisson,
    Weibull,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

# The likelihood at its true value, what is known about a row, and SciPy's distribution given f and that.
FAMILIES = {
    "poisson": (Poisson, {}, "exposure", lambda f, e: stats.poisson(e * np.exp(f))),
    "negative_binomial": (
        NegativeBinomial,
        {"dispersion": 0.5},
        "exposure",
        lambda f, e: stats.nbinom(2, 2 / (2 + e * np.exp(f))),
    ),
    "gamma": (Gamma, {"shape": 3.0}, "exposure", lambda f, e: stats.gamma(3, scale=e * np.exp(f) / 3)),
    "weibull": (
        Weibull,
        {"shape": 2.0},
        None,
        lambda f, _: stats.weibull_min(2, scale=np.exp(f) / special.gamma(1.5)),
    ),
    "beta": (
        Beta,
        {"precision": 20.0},
        None,
        lambda f, _: stats.beta(20 * special.expit(f), 20 * special.expit(-f)),
    ),
    "binomial": (Binomial, {}, "trials", lambda f, n: stats.binom(n.astype(int), special.expit(f))),
}
THRESHOLDS, GRADES = np.array([-1.5, -0.3, 1.2]), ["poor", "fair", "good", "excellent"]
ESTIMATORS = {
    "gp": lambda kind: getattr(bk, f"GP{kind}")(),
    "mkl": lambda kind: getattr(bk, f"BayesianMKL{kind}")([RBF(), Linear()]),
    "default": lambda kind: getattr(bk, f"BayesianMKL{kind}")(),
    "deep": lambda kind: getattr(bk, f"DeepGP{kind}")(),
}


def table(name, rows, seed=0):
    """X, y, what is known, and y's true distribution."""
    rng = np.random.default_rng(seed)
    X, sizes = rng.uniform(-2, 2, (rows, 1)), rng.integers(1, 12, rows).astype(float)
    f = np.sin(2 * X[:, 0])
    if name == "heteroscedastic":
        known, truth = None, stats.norm(1000 + 50 * f, 10 * np.exp(X[:, 0] / 2))
    else:
        known, truth = FAMILIES[name][2], FAMILIES[name][3](f, sizes)
    return X, truth.rvs(random_state=rng).astype(float), {known: sizes} if known else {}, truth


def log_density(truth, y):
    return truth.logpmf(y) if hasattr(truth.dist, "pmf") else truth.logpdf(y)


def as_columns(*arrays):
    return [torch.tensor(array)[:, None] for array in arrays]


def grades(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (rows, 1))
    f = 2 * np.sin(2 * X[:, 0])
    chances = np.diff(special.ndtr(THRESHOLDS - f[:, None]), prepend=0, append=1)
    return X, np.digitize(f + rng.normal(size=rows), THRESHOLDS), chances


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_each_distribution_is_scipys(name):
    X, y, known, truth = table(name, 50)
    likelihood, (f, column) = FAMILIES[name][0](**FAMILIES[name][1]), as_columns(np.sin(2 * X[:, 0]), y)
    known = {key: as_columns(value)[0] for key, value in known.items()}
    ours, before = likelihood.distribution(f, **known), y - hasattr(truth.dist, "pmf")
    for found, expected in [
        (ours.log_prob(column), log_density(truth, y)),
        (ours.cdf(column), truth.cdf(y)),
        (ours.cdf(column - 1), truth.cdf(y - 1)),
        (ours.mean, truth.mean()),
        (ours.variance, truth.var()),
        (likelihood.log_survival(column, f, **known), truth.logsf(before)),
        (likelihood.log_cdf(column, f, **known), truth.logcdf(y)),
    ]:
        assert_allclose(found[:, 0], expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("variance", [0.01, 2.0])
@torch.no_grad()
def test_integrals_over_f_match_a_fine_grid(name, variance):
    X, y, known, _ = table(name, 6)
    kind, values, _, given = FAMILIES[name]
    mean, z, likelihood = np.sin(2 * X[:, 0]), np.linspace(-8, 8, 1601), kind(**values)
    truth, weights = (
        given(mean + variance**0.5 * z[:, None], *known.values() or [0]),
        special.softmax(-z * z / 2),
    )
    column, *moments = as_columns(y, mean, np.full(6, variance))
    known = {key: as_columns(value)[0] for key, value in known.items()}
    likelihood.initialize(column, **known)
    marginal = likelihood.marginal(*(part[None] for part in moments), **known)
    assert_allclose(marginal.cdf(column[None]).flatten(), weights @ truth.cdf(y), atol=1e-4)
    assert_allclose(marginal.log_prob(column).flatten().exp(), weights @ np.exp(log_density(truth, y)), 1e-4)
    response = likelihood.response(*(part[None] for part in moments), **known)
    assert_allclose(response.mean.flatten(), weights @ truth.mean(), 1e-4)
    if variance < 1:  # far from its optimum, the objective is tempered
        expected = weights @ log_density(truth, y)
        assert_allclose(likelihood.expected_log_prob(column, *moments, **known).flatten(), expected, 1e-7)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_tail_has_the_slopes_of_scipys(name):
    X, y, known, _ = table(name, 20)
    kind, values, _, given = FAMILIES[name]
    f, sizes, likelihood = np.sin(2 * X[:, 0]), [*known.values(), 0][0], kind(**values)
    known = {key: as_columns(value)[0] for key, value in known.items()}
    column, latent = as_columns(y, f)
    likelihood.log_cdf(column, latent.requires_grad_(), **known).sum().backward()
    slopes = (given(f + 1e-5, sizes).logcdf(y) - given(f - 1e-5, sizes).logcdf(y)) / 2e-5
    assert_allclose(latent.grad[:, 0], slopes, rtol=1e-5, atol=1e-8)
    for key, value in values.items():
        up, down = (
            kind(value * np.exp(step)).log_cdf(column, latent, **known).sum() for step in (1e-5, -1e-5)
        )
        assert likelihood.parameter(key).raw.grad.item() == pytest.approx((up - down).item() / 2e-5, 1e-5)


@torch.no_grad()
def test_varying_noise_matches_a_fine_grid():
    likelihood, z = Heteroscedastic(noise_variance=4.0, noise_variation=2.0), np.linspace(-9, 9, 901)
    mean, variance = (torch.tensor([[pair]], dtype=torch.float64) for pair in ([1.0, -0.5], [0.3, 0.2]))
    noise, weights = 4 * np.exp(2 * (-0.5 + 0.2**0.5 * z)), special.softmax(-z * z / 2)
    truth, marginal = stats.norm(1, np.sqrt(0.3 + noise)), likelihood.marginal(mean, variance)
    assert marginal.variance.item() == pytest.approx(weights @ truth.var())
    for y in (-3.0, 1.2, 30.0):
        value = torch.tensor([[y]], dtype=torch.float64)
        assert marginal.log_prob(value).exp().item() == pytest.approx(weights @ truth.pdf(y), rel=1e-3)
        assert marginal.cdf(value).item() == pytest.approx(weights @ truth.cdf(y), abs=1e-5)
        given = stats.norm(1, 2 * np.exp(-0.5)).logpdf(y)
        assert likelihood.distribution(mean).log_prob(value).item() == pytest.approx(given)
        expected = weights @ (stats.norm(1, noise**0.5).logpdf(y) - 0.3 / noise / 2)
        assert likelihood.expected_log_prob(value, mean, variance).item() == pytest.approx(expected)


@pytest.mark.parametrize("name", with_slow([*FAMILIES, "heteroscedastic"], {"poisson"}))
def test_a_fit_recovers_the_truth_and_its_intervals_stay_in_the_support(name):
    X, y, known, _ = table(name, 500)
    engine = bk.engines.Sparse(n_inducing=12)
    model = bk.GPRegressor(likelihood=name, inference=engine, max_steps=60, random_state=0).fit(X, y, **known)
    for key, value in FAMILIES.get(name, [None, {}])[1].items():
        assert getattr(model, f"{key}_") == pytest.approx(value, rel=0.2)
    X, y, known, truth = table(name, 100, seed=1)
    assert np.mean(np.abs(model.predict(X, **known) - truth.mean()) / truth.std()) < 0.15
    assert model.log_density(X, y, **known).mean() > log_density(truth, y).mean() - 0.05
    first = {key: value[:3] for key, value in known.items()}
    (low, high), (least, most) = model.predict_interval([[0], [2], [50]], 0.9999, **first), truth.support()
    assert (np.resize(least, 3) <= low).all() and (low < high).all() and (high <= np.resize(most, 3)).all()


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("name", [*FAMILIES, "heteroscedastic"])
def test_every_regressor_comes_near_the_true_density(name, estimator, tmp_path):
    X, y, known, _ = table(name, 250)
    model = ESTIMATORS[estimator]("Regressor").set_params(likelihood=name, random_state=0).fit(X, y, **known)
    X, y, known, truth = table(name, 200, seed=1)
    (low, high), densities = model.predict_interval(X, 0.9, **known), model.log_density(X, y, **known)
    assert densities.mean() > log_density(truth, y).mean() - 0.1
    assert np.mean((low <= y) & (y <= high)) > 0.83 and model.fit_report_.converged
    model.save(tmp_path / "model")
    assert_allclose(bk.load(tmp_path / "model").log_density(X, y, **known), densities)


@pytest.mark.parametrize("name", with_slow([*FAMILIES, "heteroscedastic"], FAMILIES))
def test_two_columns_have_every_prediction(name):
    (X, y, known, _), other = table(name, 40), table(name, 40)[1][::-1]
    Y, new = np.c_[y, np.minimum(other, known.get("trials", np.inf))], {k: v[:3] for k, v in known.items()}
    model = bk.GPRegressor(likelihood=name, max_steps=10, random_state=0).fit(X, Y, **known)
    for noise in (True, False):
        mean, deviation = model.predict(X[:3], return_std=True, noise=noise, **new)
        samples = model.sample_y(X[:3], 4000, noise=noise, **new)
        assert (abs(samples.mean(-1) - mean) < 0.1 * deviation).all()
        covariance = model.predict(X[:3], return_cov=True, noise=noise, **new)[1]
        assert_allclose(covariance.diagonal().T ** 0.5, deviation, 1e-5)
        for bound, p in zip(model.predict_interval(X[:3], 0.8, noise=noise, **new), (0.1, 0.9), strict=True):
            assert ((samples < bound[..., None]).mean(-1) < p + 0.025).all()
            assert ((samples <= bound[..., None]).mean(-1) > p - 0.025).all()


@pytest.mark.parametrize(
    "name", with_slow(["weibull", "gamma", "negative_binomial"], {"gamma", "negative_binomial"})
)
def test_censoring_biases_nothing(name):
    X, y, known, truth = table(name, 600)
    limits = np.ceil(np.random.default_rng(1).uniform(0.01, 2, 600) * np.mean(y) * 100) / 100
    limits = np.ceil(limits) if name == "negative_binomial" else limits
    model = bk.GPRegressor(likelihood=name, inference=bk.engines.Sparse(12), max_steps=80, random_state=0)
    model.fit(X, np.minimum(y, limits), censored=y >= limits, **known)
    for key, value in FAMILIES[name][1].items():
        assert getattr(model, f"{key}_") == pytest.approx(value, rel=0.25)
    assert np.mean(model.predict(X, **known) / truth.mean()) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", ["gamma", "weibull", "heteroscedastic"])
def test_units_do_not_matter(name):
    X, y, *_ = table(name, 30)
    model = bk.GPRegressor(likelihood=name, max_steps=5, random_state=0)
    small, large = (np.divide(model.fit(X, unit * y).predict(X, True), unit) for unit in (1e-9, 1e9))
    assert_allclose(small, large, 1e-5)


def test_an_exposure_may_be_in_any_unit():
    X, y, known, _ = table("negative_binomial", 30)
    model = bk.GPRegressor(likelihood="negative_binomial", max_steps=5, random_state=0)
    rates = [unit * model.fit(X, y, exposure=unit * known["exposure"]).predict(X) for unit in (1, 3e7)]
    assert_allclose(*rates, 1e-5)


@pytest.mark.parametrize(
    ("name", "y", "known", "message"),
    [
        ("negative_binomial", [1, 2.5, 3], {}, "integers; y has 2.5 at row 1.*exposure"),
        ("gamma", [1, 2, 0], {}, "positive numbers; y has 0.0 at row 2.*censored=-1"),
        ("weibull", [1, -2, 3], {}, "positive times; y has -2.0 at row 1"),
        ("weibull", [1, 2, 3], {"exposure": 2}, "has no exposure"),
        ("beta", [0.1, 40, 0.3], {}, "y has 40.0 at row 1. Divide"),
        ("beta", [0.1, 0.2, 1], {}, "y has 1.0 at row 2.*'binomial'"),
        ("binomial", [0, 0.5, 1], {"trials": 4}, "y has 0.5 at row 1. Multiply"),
        ("binomial", [0, 1, 3], {}, "y has 3.0 at row 2.*trials="),
        ("binomial", [0, 5, 3], {"trials": [4, 4, 9]}, "y has 5.0 at row 1. Correct"),
        (Gamma([1.0, 2.0]), [1, 2, 3], {}, r"shape has the shape \(2,\), but y has 1 column"),
    ],
)
def test_a_target_outside_the_support_is_refused(name, y, known, message):
    with pytest.raises(ValueError, match=message):
        bk.GPRegressor(likelihood=name).fit([[0], [1], [2]], y, **known)


def test_ordinal_recovers_its_thresholds_from_text_in_any_order():
    X, ranks, chances = grades(600)
    labels, settings = np.array(GRADES)[ranks], {"inference": bk.engines.Sparse(12), "max_steps": 60}
    model = bk.GPClassifier(likelihood=Ordinal(GRADES), random_state=0, **settings).fit(X, labels)
    assert_allclose(np.diff(model.thresholds_), np.diff(THRESHOLDS), rtol=0.2)
    assert model.classes_.tolist() == sorted(GRADES)
    probabilities = pd.DataFrame(model.predict_proba(X), columns=model.classes_)[GRADES]
    assert np.abs(probabilities - chances).to_numpy().mean() < 0.03

    latent = model.posterior(X[:5])
    below = stats.norm(latent.mean, (1 + latent.variance) ** 0.5).cdf(model.thresholds_[:, None])
    assert_allclose(probabilities[:5].to_numpy().cumsum(1)[:, :-1], below.T, 1e-7)


def test_every_way_to_give_an_order_agrees():
    X, ranks, _ = grades(30)
    labels, unused = np.array(GRADES)[ranks], ["awful", *GRADES]
    found = []
    for likelihood, y, names in [
        ("ordinal", 10 * ranks - 10, [-10, 0, 10, 20]),
        (Ordinal(np.array(unused)), labels, GRADES),
        ("ordinal", pd.Series(pd.Categorical(labels, unused, ordered=True)), GRADES),
        ("ordinal", pd.Categorical(3 - ranks, [3, 2, 1, 0], ordered=True), [3, 2, 1, 0]),
    ]:
        model = bk.GPClassifier(likelihood=likelihood, max_steps=3, random_state=0).fit(X, y)
        found.append(pd.DataFrame(model.predict_proba(X), columns=model.classes_)[names].to_numpy())
    assert_allclose(found, 4 * found[:1], 1e-6)


def test_text_is_never_ordered_by_the_alphabet():
    X, labels = [[0], [1], [2]], ["poor", "fair", "good"]
    for likelihood, y, message in [
        ("ordinal", labels, "cannot tell the order"),
        ("ordinal", pd.Categorical(labels), "cannot tell the order"),
        (Ordinal(["poor", "good"]), labels, "'fair', which is not in the order"),
    ]:
        with pytest.raises(ValueError, match=message):
            bk.GPClassifier(likelihood=likelihood).fit(X, y)
    for order in ("abc", {"a", "b"}, ["a", "b", "a"]):
        with pytest.raises(ValueError, match="each label once"):
            Ordinal(order)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_classifier_is_ordinal(estimator, tmp_path):
    X, ranks, chances = grades(500)
    y = pd.Series(pd.Categorical.from_codes(ranks, GRADES, ordered=True))
    model = ESTIMATORS[estimator]("Classifier").set_params(likelihood="ordinal", random_state=0)
    densities = model.fit(X[:250], y[:250]).log_density(X[250:], y[250:])
    assert densities.mean() > np.log(chances[range(500), ranks])[250:].mean() - 0.05
    model.save(tmp_path / "model")
    loaded = bk.load(tmp_path / "model")
    assert_allclose(loaded.log_density(X[250:], y[250:]), densities)
    assert str(loaded.diagnose()) and set(loaded.sample_y(X[:9], 50).flat) == set(GRADES)
    assert (cross_val_score(model.set_params(max_steps=20), X, y, cv=2, scoring="neg_log_loss") > -1.3).all()

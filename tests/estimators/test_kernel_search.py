import time

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats
from sklearn.base import clone

import bayeskern as bk
from bayeskern.data.reader import view_table
from bayeskern.engines.averaged import apportioned
from bayeskern.estimators import steps
from bayeskern.kernels import RBF, Categorical, Linear, Periodic
from bayeskern.search import exploration
from bayeskern.search.clues import Cycles
from bayeskern.search.evidence import Evaluation, improved
from bayeskern.search.factors import Factors
from bayeskern.search.observations import Observations
from bayeskern.search.structure import Part, Structure, Term

MONTHS = pd.DataFrame({"month": pd.date_range("2010-01-01", periods=96, freq="MS")})
T = np.arange(96.0)
TRUTH = T / 8 + (1 + T / 30) * np.sin(2 * np.pi * T / 12)


@pytest.fixture(scope="module")
def sales():
    y = TRUTH + 0.2 * np.random.default_rng(0).normal(size=96)
    return bk.KernelSearchRegressor(max_rounds=5).fit(MONTHS[:72], y[:72]), y


def prepared(estimator, X, y, *products):
    """Its observations, and a sum of these products of kernels on the first column."""
    with steps.running(estimator, 0) as run, torch.no_grad():
        data = steps.read(estimator, estimator._family(), X, y, {})
        task = steps.initialise(estimator, estimator._family(), data, run)
        seen, terms = Observations.of(task, torch.arange(len(y))), []
        for kernels in products:
            factors = Factors(kernels, data.table.columns, task.x, False).on((0,))
            terms.append(Term(-1.0, tuple(Part(factor, factor.centre - 0.3) for factor in factors)))
    return seen, Structure(tuple(terms), seen.coordinates.centre, seen.first_sites())


def test_the_density_and_its_gradient(rng):
    X, y = T[:30, None], TRUTH[:30] + rng.normal(size=30)
    seen, structure = prepared(bk.KernelSearchRegressor(), X, y, [Periodic(), Linear()], [RBF()])
    fit, theta = Evaluation(structure, seen), structure.theta
    K = sum(
        weight * term.product().gram(X) for weight, term in zip(fit.weights, structure.terms, strict=True)
    )
    density = stats.multivariate_normal(np.full(30, y.mean()), K + 0.1 * y.var() * np.eye(30)).logpdf(y)
    centre, spread = structure.prior(seen)
    assert fit.log_joint == pytest.approx(density - np.sum(((theta - centre) / spread) ** 2) / 2)

    def joint(step):
        return Evaluation(structure.at(theta + step), seen).log_joint

    slopes = [(joint(step) - joint(-step)) / 2e-4 for step in 1e-4 * np.eye(len(theta))]
    np.testing.assert_allclose(fit.gradient_and_information()[0], slopes, rtol=1e-3)


def test_the_evidence_is_near_the_integral_over_the_parameters(rng):
    X = T[:40, None]
    y = X[:, 0] / 10 + rng.normal(size=40)
    seen, structure = prepared(bk.KernelSearchRegressor(), X, y, [Linear()])
    line = structure.terms[0].parts[0].factor
    structure = structure._replace(terms=(Term(0.0, (Part(line, line.centre),)),))
    # Noise, mean and weight are drawn from their priors. The line is an eigenvector of every covariance.
    noise, mean, weight = 2.5 * rng.normal(size=(3, 200_000))
    noise, weight = 0.1 * y.var() * np.exp(noise), 40 * y.var() / 3 * np.exp(weight)
    along = (y @ (u := X[:, 0] - X.mean()) / np.linalg.norm(u)) ** 2
    across = 40 * y.var() * (1 + mean**2) - along
    twice = across / noise + along / (noise + weight) + 39 * np.log(noise) + np.log(noise + weight)
    integral = special.logsumexp(-twice / 2) - np.log(200_000) - 20 * np.log(2 * np.pi)
    assert improved(structure, seen, 20).log_evidence == pytest.approx(integral, abs=0.7)


def test_a_classifiers_bound_is_near_its_marginal_likelihood(rng):
    X = rng.normal(size=(60, 1))
    y = X[:, 0] + rng.normal(size=60) > 0
    seen, structure = prepared(bk.KernelSearchClassifier(), X, y, [Linear()])
    best = improved(structure, seen, 30)
    fit, (centre, spread) = Evaluation(best, seen), best.prior(seen)
    line = fit.weights[0] ** 0.5 * best.terms[0].product().features(torch.tensor(X)).detach().numpy()
    slopes = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    f = float(seen.coordinates.at(best.own)[1](seen.x)[0]) + line * slopes
    exact = special.logsumexp(stats.norm.logcdf(np.where(y[:, None], f, -f)).sum(0)) - np.log(2000)
    assert exact - 0.2 < fit.log_joint + np.sum(((best.theta - centre) / spread) ** 2) / 2 < exact + 1e-3


def test_it_finds_a_trend_and_a_growing_season(sales):
    model, _ = sales
    lines = model.describe().splitlines()
    assert lines[0].startswith("A rising linear trend; ")
    assert lines[1].startswith("A cycle of 12.0 months whose amplitude grows; ")
    assert lines[2].startswith("The rest is noise, with a deviation of 0.1")
    season = (TRUTH - T / 8)[:72]
    share = np.cov(season, TRUTH[:72])[0, 1] / np.var(TRUTH[:72], ddof=1)
    assert float(lines[1].split("; ")[1].split()[0]) == pytest.approx(100 * share, abs=3)
    assert np.abs(model.predict(MONTHS[72:]) - TRUTH[72:]).max() < 0.6


def test_predictions_are_the_weighted_average_of_the_structures(sales):
    model, y = sales
    assert len(model.structures_) > 1
    first, means = model._posterior.model, []
    for kernel, own in zip(model.structures_, [first, *first.rivals], strict=True):
        K, mean = kernel.gram(MONTHS, MONTHS[:72]), float(own.mean.constant.value)
        noise = float(own.likelihood.noise()) * np.eye(72)
        means.append(mean + K @ np.linalg.solve(K[:72] + noise, y[:72] - mean))
    np.testing.assert_allclose(model.predict(MONTHS), model.structure_weights_ @ means, atol=1e-6)
    parts = model.predict_components(MONTHS)
    assert list(parts) == model.kernel_names_ == model.kernel_.names
    assert np.ptp(model.predict(MONTHS) - sum(mean for mean, _ in parts.values())) < 1e-8
    assert apportioned(np.array([0.6, 0.27, 0.1, 0.03]), 8) == [5, 2, 1, 0]


def test_it_is_a_bayesian_estimator_like_the_rest(sales, tmp_path):
    model, y = sales
    low, high = model.predict_interval(MONTHS[72:])
    assert ((low < y[72:]) & (y[72:] < high)).mean() > 0.8
    assert model.summary().loc["kernel"].index.tolist() == model.kernel_names_
    np.testing.assert_allclose(model.explain(MONTHS[:2]).sum(axis=1), model.predict(MONTHS[:2]))
    assert not model.diagnose().signs
    later = model.condition_on(MONTHS[72:], y[72:]).predict(MONTHS[-1:], return_std=True)[1]
    assert later < model.predict(MONTHS[-1:], return_std=True)[1]
    assert bk.GPRegressor(model.kernel_, max_steps=5).fit(MONTHS, y).score(MONTHS, TRUTH) > 0.99
    model.save(tmp_path / "model")
    loaded = bk.load(tmp_path / "model")
    assert (loaded.predict(MONTHS) == model.predict(MONTHS)).all()
    assert (loaded.describe(), repr(loaded.kernel_)) == (model.describe(), repr(model.kernel_))


def test_on_noise_it_finds_nothing_and_says_so(rng):
    y = rng.normal(size=60)
    model = bk.KernelSearchRegressor().fit(MONTHS[:60], y)
    assert model.describe().startswith("No pattern was found")
    assert model.fit_report_.converged
    np.testing.assert_allclose(model.predict(MONTHS[60:]), y.mean(), atol=1e-3)


def test_it_dates_a_step_unless_told_not_to(rng):
    model, y = bk.KernelSearchRegressor("Linear", max_rounds=1), 0.2 * rng.normal(size=96) - (T >= 60)
    assert model.fit(MONTHS, y).describe().startswith("A step down at 2014-12-")
    assert model.set_params(change_points=False).fit(MONTHS, y).kernel_names_ == ["Linear"]


def test_a_classifier_chooses_among_columns_and_categories(rng):
    table = pd.DataFrame({name: rng.normal(size=80) for name in "abcde"} | {"city": ["Oslo", "Lima"] * 40})
    y = np.where(table.d + 2 * (table.city == "Lima") + 0.3 * rng.normal(size=80) > 1, "yes", "no")
    model = bk.KernelSearchClassifier(
        ["Linear"], change_points=False, max_rounds=2, max_steps=20, random_state=0
    )
    assert sorted(model.fit(table, y).kernel_names_) == ["Categorical[city]", "Linear[d]"]
    assert "A level for each city" in model.describe()
    assert model.score(table, y) > 0.85


def test_any_kernel_can_take_part(rng):
    class Parity(bk.Kernel):
        standardize = False

        def forward(self, x, z):
            return (x % 2 == (z % 2).mT).double()

    X = np.c_[rng.normal(size=40), rng.integers(99, size=40)]
    y = X[:, 1] % 2 + 0.1 * rng.normal(size=40)
    model = bk.KernelSearchRegressor(["RationalQuadratic", Parity()], max_rounds=1).fit(X, y)
    assert model.describe().startswith("A pattern in column 1 that follows the kernel Parity; 9")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernels": []}, "kernels is empty"),
        ({"kernels": ["Nonesuch"]}, "Nonesuch"),
        ({"kernels": [RBF().on("year")]}, "can read no column.*Unknown column 'year'"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"max_rounds": 0}, "max_rounds"),
        ({"inference": "exact", "likelihood": "student_t"}, "needs Gaussian noise"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        bk.KernelSearchRegressor(**settings).fit(MONTHS, TRUTH)


def test_max_time(rng):
    X = rng.normal(size=(600, 4))
    begun = time.perf_counter()
    model = bk.KernelSearchRegressor(max_time=1).fit(X, np.sin(X).sum(1))
    assert time.perf_counter() - begun < 4
    assert model.fit_report_.stopped_by == "max_time"
    assert np.isfinite(model.predict(X[:5])).all()


def test_short_of_time_only_dates_are_scanned_for_cycles():
    table = view_table(MONTHS.assign(a=T % 5, b=T % 7), False)
    cycles = Cycles(Factors([Periodic()], table.columns, table.values, False), torch.tensor(TRUTH))
    assert cycles.scanned(deadline=0.0) == [0]
    assert cycles.scanned(deadline=np.inf) == [0, 1, 2]


@pytest.mark.parametrize(
    ("step", "zone", "place"), [("s", None, "at 2024-01-01 00:00:29;"), ("h", "Asia/Tokyo", " UTC;")]
)
def test_a_step_is_placed_as_finely_as_the_dates(step, zone, place, rng):
    dates, y = (
        pd.date_range("2024", periods=60, freq=step, tz=zone),
        20.0 * (T[:60] >= 30) + rng.normal(size=60),
    )
    assert place in bk.KernelSearchRegressor(["Linear"], max_rounds=1).fit(dates, y).describe()


def test_a_named_categorical_reads_numbers_that_repeat_wherever_it_stands():
    table = view_table(pd.DataFrame({"code": T % 3, "shop": ["x", "y"] * 48}), False)
    for bases, count in ([Linear(), Categorical()], 2), ([Categorical(), Linear()], 2), ([Linear()], 1):
        assert len(Factors(bases, table.columns, table.values, False).on((0,))) == count


@pytest.mark.slow
def test_processes_and_units_change_nothing(sales, monkeypatch):
    model, y = sales
    monkeypatch.setattr(exploration, "ALONE_FOR", 0.0)
    shared = clone(model).set_params(n_jobs=2).fit(MONTHS[:72], 1000 * y[:72] + 5e4)
    np.testing.assert_allclose((shared.predict(MONTHS) - 5e4) / 1000, model.predict(MONTHS), atol=1e-3)


@pytest.mark.slow
def test_a_table_with_text_dates_and_gaps(rng):
    table = pd.DataFrame({name: rng.normal(size=150) for name in "abc"})
    table["shop"], table["day"] = (
        rng.choice(["x", "y", "z"], 150),
        pd.date_range("2020", periods=150).astype(str),
    )
    y = (
        np.sin(2 * table.a)
        + table.b
        + table.shop.map({"x": 0, "y": 1, "z": -1})
        + np.sin(table.index / 7 * 2 * np.pi)
    )
    table.loc[::11, "b"] = np.nan
    model = bk.KernelSearchRegressor().fit(table, y + 0.2 * rng.normal(size=150))
    for words in ("cycle of 7.0 days in day;", "rising linear trend in b;", "level for each shop;", " a"):
        assert words in model.describe()
    assert model.summary().share["column", "c"] < 0.01
    assert np.isfinite(model.predict(table.assign(shop="new"))).all()


@pytest.mark.slow
def test_a_large_table_is_searched_on_some_rows(rng):
    X = rng.uniform(0, 10, (4000, 2))
    f = np.sin(X[:, 0]) + X[:, 1] / 3
    model = bk.KernelSearchRegressor(["RBF", "Linear"], max_rounds=2, max_steps=100, random_state=0)
    assert model.fit(X, f + 0.3 * rng.normal(size=4000)).score(X, f) > 0.99
    assert model.fit_report_.search_rows == 400


@pytest.mark.slow
def test_counts_and_a_column_of_strings(rng):
    dna = ["".join(rng.choice(list("ACGT"), 12)) for _ in range(80)]
    counts = rng.poisson(np.exp([0.5 * text.count("A") for text in dna]))
    table = pd.DataFrame({"dna": dna, "age": rng.normal(size=80)})
    model = bk.KernelSearchRegressor(
        [bk.kernels.Spectrum(1), "RBF"], likelihood="poisson", max_rounds=2, random_state=0
    )
    assert model.fit(table, counts).kernel_names_ == ["Spectrum[dna]"]
    many, few = model.predict(pd.DataFrame({"dna": ["AAAAAACGTCGT", "ACGTCGTCGTCG"], "age": 0.0}))
    assert many > 5 * few

"""`compare`, against scikit-learn's cross-validation and the formula of its interval."""

import warnings

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy import sparse, stats
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import bayeskern as bk
from bayeskern.comparison.intervals import corrected_interval, counting_variance
from bayeskern.kernels import RBF, Linear, Precomputed

FOLDS = KFold(4, shuffle=True, random_state=0)
PEERS = ["RBF machine", "gradient boosting"]
MODELS = {
    "GP": make_pipeline(StandardScaler(), bk.GPRegressor(RBF() + Linear())),
    "<b>line</b>": GridSearchCV(BayesianRidge(), {"alpha_1": [1e-6, 1.0]}, cv=2),
    "mean": DummyRegressor(),
}


def machine(kind=bk.MKLRegressor, kernels=None, **settings):
    return kind(kernels or [RBF(), Linear()], "Alignment", **settings)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 5))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.05 * rng.normal(size=100)


@pytest.fixture(scope="module")
def result(table):
    return bk.compare(MODELS, *table, cv=FOLDS, level=0.9)


shares_result = pytest.mark.xdist_group("comparison")  # so that only one worker computes it


@shares_result
def test_scores_are_those_of_cross_validate(result, table):
    def scoring(search, X, y):
        mean, deviation = search.best_estimator_.predict(X, return_std=True)
        z = (y - mean) / deviation
        return {
            "error": np.sqrt(np.mean((y - mean) ** 2)),
            "log_density": np.mean(-(z**2) / 2 - np.log(deviation * np.sqrt(2 * np.pi))),
            "coverage": np.mean(np.abs(z) < 1.6448536),
        }

    expected = cross_validate(MODELS["<b>line</b>"], *table, cv=FOLDS, scoring=scoring)
    for score in ("error", "log_density", "coverage"):
        np.testing.assert_allclose(result.scores.loc["<b>line</b>", score], expected[f"test_{score}"])
    trees = HistGradientBoostingRegressor()
    errors = cross_validate(trees, *table, cv=FOLDS, scoring="neg_root_mean_squared_error")["test_score"]
    assert result.to_frame().loc["gradient boosting", "error"] == pytest.approx(-errors.mean())


@shares_result
def test_the_interval_is_nadeau_and_bengios_shared_among_the_claims(result):
    d = result.scores.loc["GP", "log_density"] - result.scores.loc["uniform sum", "log_density"]
    expected = stats.t.interval(1 - 0.1 / 3, 3, d.mean(), d.std() * np.sqrt(1 / 4 + 25 / 75))
    row = result.to_frame().loc["GP"]
    np.testing.assert_allclose([row.log_density_low, row.log_density_high], expected)


@shares_result
def test_verdicts_rest_on_density_only_where_there_is_one(result):
    frame = result.to_frame()
    assert list(frame.index) == [*MODELS, "uniform sum", *PEERS]
    assert (result.verdicts["GP"], result.verdicts["mean"]) == ("better", "worse")
    assert list(frame["judged_on"][:3]) == ["log_density", "log_density", "error"]
    assert frame.loc[["mean", *PEERS], ["log_density", "coverage"]].isna().all(axis=None)
    assert not result.notes
    assert not hasattr(MODELS["mean"], "constant_")


@shares_result
def test_it_prints_and_escapes(result):
    assert str(result).endswith("mean: worse than the uniform sum, by RMSE.")
    assert max(map(len, str(result).splitlines())) <= 100
    assert "nan" not in str(result).lower()
    assert "<b>line" not in result._repr_html_()
    assert result._repr_html_().count("&lt;b&gt;line") == 3


def test_folds_that_agree_by_chance_are_no_evidence():
    one_row_each, half_of_them = np.full(5, 1 / 20), np.full(5, 1 / 2)
    assert corrected_interval(one_row_each, 1 / 4, 0.95, counting_variance(one_row_each, 20)).low < 0
    assert corrected_interval(half_of_them, 1 / 4, 0.95, counting_variance(half_of_them, 20)).low > 0


def test_each_set_of_kernels_has_one_uniform_sum(table):
    uniform = bk.MKLRegressor([RBF(), Linear()], "Uniform")
    models = {"a": machine(), "same": uniform, "b": machine(kernels=[Linear()]), "ridge": Ridge()}
    result = bk.compare(models, sparse.csr_array(table[0]), table[1], cv=TimeSeriesSplit(2))
    frame = result.to_frame()
    assert list(frame["versus"][:4].str[-3:]) == ["(a)", "(a)", "(b)", "(a)"]
    assert frame.loc["same", "error_difference"] == 0
    assert result.verdicts["same"] == "no evidence"


class Noisy(Ridge):
    def fit(self, X, y):
        for step in range(50):
            warnings.warn(f"step {step} was slow", RuntimeWarning, stacklevel=1)
        return super().fit(X, y)


class Certain(Ridge):
    def predict(self, X, return_std=False):
        return (super().predict(X), np.arange(len(X))) if return_std else super().predict(X)


def test_failures_and_warnings_are_reported_once(table, capsys):
    models = [Noisy(), Ridge(alpha=-1), Certain(), machine(kernels=[RBF().on("absent")]), machine()]
    with pytest.warns(UserWarning, match="step 0 was slow") as caught:
        result = bk.compare(models, *table, cv=2, verbose=True)
    assert len(caught) == 1
    assert "compare" in capsys.readouterr().err
    assert result.notes["Noisy"] == ["Warned in 2 of 2 folds: RuntimeWarning: step 0 was slow"]
    assert result.verdicts["Ridge"] == result.verdicts["MKLRegressor"] == "failed"
    assert "Ridge: Failed in 2 of 2 folds: InvalidParameterError" in str(result)
    certain = result.to_frame().loc["Certain"]
    assert (certain.judged_on, certain.versus) == ("error", "uniform sum (MKLRegressor 2)")


def test_text_labels_and_a_class_that_a_fold_lacks(table):
    X, y = table
    labels = np.where(y > 0, "up", "down").astype(object)
    labels[0] = "alone"
    models = {"MKL": machine(bk.MKLClassifier, C=1.0), "logistic": LogisticRegression()}
    with pytest.warns(UserWarning, match="1 of 2 folds.*class that the training rows lack"):
        result = bk.compare(models, X, pd.Series(labels, dtype="category"), cv=KFold(2))
    fitted = LogisticRegression().fit(X[50:], labels[50:])
    chances = fitted.predict_proba(X[1:50])[np.arange(49), (labels[1:50] == "up").astype(int)]
    expected = (np.log(chances).sum() + np.log(2.0**-52)) / 50
    scores = result.scores.loc["logistic", 0]
    assert scores.log_density == pytest.approx(expected)
    assert scores.error == pytest.approx(1 - fitted.score(X[:50], labels[:50]))
    assert result.to_frame()["error"].notna().all()
    assert "coverage" not in str(result)


def test_baselines_read_a_raw_table(rng):
    colour = rng.choice(["red", "blue", None], 120)
    frame = pd.DataFrame(
        {
            "x": pd.array([None, *rng.normal(size=119)], dtype="Float64"),
            "rare": [1.0, *[np.nan] * 119],
            "colour": colour,
            "day": pd.date_range("2020", periods=120),
            "id": [f"row {i}" for i in range(120)],
            "bag": [{i} for i in range(120)],
        },
        index=rng.permutation(120),
    )
    with pytest.warns(UserWarning):
        result = bk.compare(DummyRegressor(), frame, (colour == "red") + 0.01 * rng.normal(size=120), cv=2)
    assert (result.to_frame().loc[PEERS, "error"] < 0.25).all()
    assert result.notes["RBF machine"] == ["Leaves out the columns that it cannot read: ['id', 'bag']."]
    assert result.verdicts == {"DummyRegressor": "no baseline"}
    assert "its uniform sum failed" in result._repr_html_()


def test_baselines_that_cannot_apply_say_so(table):
    X, y = table
    texts = ["ab" * (1 + i % 7) + "c" * i for i in range(30)]
    strings = bk.compare(machine(kernels=[bk.kernels.Spectrum(2)]), texts, y[:30], cv=2)
    numbered = bk.compare(machine(kernels=[Precomputed(X @ X.T)]), np.arange(100)[:, None], y, cv=2)
    for result in (strings, numbered):
        assert all(result.notes[name][0].startswith("Does not apply") for name in PEERS)
        assert list(result.verdicts.values()) == ["no evidence"]


class Stranger(DummyRegressor):
    def fit(self, X, y):
        self.seen_ = set(X[:, 0])
        return super().fit(X, y)

    def predict(self, X):
        assert not self.seen_ & set(X[:, 0])
        return super().predict(X)


def test_groups_stay_together_in_inner_searches_too(table):
    groups = np.arange(100) % 10
    search = GridSearchCV(Stranger(), {}, cv=GroupKFold(2), error_score="raise")
    models = [Stranger(), make_pipeline(StandardScaler(), search), machine()]
    result = bk.compare(models, np.c_[groups, table[0]], table[1], cv=2, groups=groups)
    assert not result.notes


def test_a_seed_gives_the_same_scores_in_parallel(table):
    models = [ExtraTreesRegressor(3), machine()]
    alone = bk.compare(models, *table, cv=2)
    with parallel_config("threading"):
        shared = bk.compare(models, *table, cv=2, n_jobs=2)
    pd.testing.assert_series_equal(alone.scores["error"], shared.scores["error"])
    assert models[0].random_state is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": {}}, "models is empty"),
        ({"models": Ridge}, r"Call it: Ridge\(\)"),
        ({"models": [RBF()]}, "found RBF"),
        ({"models": StandardScaler()}, "neither a regressor nor a classifier"),
        ({"models": [Ridge(), SVC()]}, "'SVC' classifies but 'Ridge' regresses"),
        ({"models": {"uniform sum": Ridge()}}, "Rename"),
        ({"models": SVR(kernel="precomputed")}, "Precomputed"),
        ({"models": SVC()}, "continuous"),
        ({"X": "table.csv"}, "X must be a data frame"),
        ({"y": "target"}, "a value for each row"),
        ({"y": np.ones((100, 2))}, "a column at a time"),
        ({"y": np.ones(99)}, "100 rows, but y has 99"),
        ({"y": np.ones(100)}, "nothing to predict"),
        ({"y": np.full(100, np.nan)}, "missing value"),
        ({"y": ["a", "b"] * 50}, "numeric target"),
        ({"cv": 1}, "at least 2"),
        ({"cv": GroupKFold()}, "Pass groups="),
        ({"groups": [0, 1] * 50}, "at least 5 groups"),
        ({"cv": [([0, 1], [2])] * 3}, "two different folds"),
        ({"cv": [([0, 1], [1])]}, "share none"),
        ({"level": 95}, "between 0 and 1"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_input_names_its_cause(change, message, table):
    with pytest.raises((TypeError, ValueError), match=message):
        bk.compare(**{"models": Ridge(), "X": table[0], "y": table[1]} | change)

"""Tables as people keep them give the clean table's result, in every kind of estimator."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier

import bayeskern as bk
from bayeskern.kernels import RBF, Periodic

_rng = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "count": _rng.integers(100, size=30).astype(float),
        "flag": _rng.integers(2, size=30).astype(float),
        "size": _rng.integers(64, size=30) / 8,
        "city": pd.Series(["Oslo", "Lima", "Pune"] * 10, dtype=object),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(_rng.permutation(30), "D"),
    }
)
NUMBERS = CLEAN.iloc[:, :3].to_numpy()
y = (CLEAN["count"] / 32 + CLEAN.flag + (CLEAN.city == "Lima")).to_numpy()
NARROW = CLEAN.astype({"count": "uint8", "flag": bool, "size": "float32", "city": "category"})
BRIEF = {"max_steps": 2, "random_state": 0}
ESTIMATORS = [
    bk.GPRegressor(**BRIEF),
    bk.BayesianMKLClassifier(**BRIEF),
    bk.DeepGPRegressor(n_features=8, **BRIEF),
    bk.MKLClassifier(strategy="Uniform", C=1.0),
    bk.RVMRegressor(cv=None),
    bk.RandomFeatures(n_features=8, random_state=0),
]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)


def read_only(array):
    return np.broadcast_to(array, array.shape)


FRAMES = {
    "narrow": NARROW,
    "nullable": NARROW.convert_dtypes(),
    "arrow-backed": NARROW.astype({"city": str}).convert_dtypes(dtype_backend="pyarrow"),
    "arrow dictionary": pa.table(NARROW).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow table": pa.table(NARROW),
    "polars": pl.from_pandas(NARROW),
    "polars dates": pl.from_pandas(CLEAN).with_columns(pl.col("day").dt.date()),
    "objects": CLEAN.astype(object),
    "dates": CLEAN.assign(day=CLEAN.day.dt.date),
    "periods": CLEAN.assign(day=CLEAN.day.dt.to_period("D")),
    "unused category": NARROW.assign(city=NARROW.city.cat.add_categories("Bonn")),
    "repeated index": CLEAN.set_axis(["x", "y"] * 15),
    "two-level index": CLEAN.set_index([CLEAN.city, CLEAN.day]),
}
ARRAYS = {
    "list": NUMBERS.tolist(),
    "tensor": torch.tensor(NUMBERS, dtype=torch.float32, requires_grad=True),
    "read-only": read_only(NUMBERS),
    "big-endian": NUMBERS.astype(">f4"),
    "objects": NUMBERS.astype(object),
}


def fit(estimator, X, target=y):
    return clone(estimator).fit(X, np.asarray(y > 2) if is_classifier(estimator) else target)


def result(model, X):
    return next(getattr(model, m) for m in ("predict_proba", "predict", "transform") if hasattr(model, m))(X)


@each_estimator
@pytest.mark.parametrize(("clean", "forms"), [(CLEAN, FRAMES), (NUMBERS, ARRAYS)], ids=["frames", "arrays"])
def test_every_form_of_a_table(estimator, clean, forms):
    model = fit(estimator, clean)
    expected = result(model, clean)
    for name, table in forms.items():
        assert_allclose(result(model, table), expected, atol=1e-7, err_msg=name)
        assert_allclose(result(fit(estimator, table), table), expected, atol=1e-5, err_msg=name)


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize("estimator", [ESTIMATORS[0], bk.MKLRegressor(), ESTIMATORS[4]], ids=repr)
def test_every_form_of_a_target(estimator):
    expected, series = fit(estimator, CLEAN).predict(CLEAN), pd.Series(y, range(100, 130))
    forms = [y[:, None], y.tolist(), read_only(y), torch.tensor(y).float(), series, series.to_frame()]
    forms += [
        series.astype("Float32"),
        series.astype("double[pyarrow]"),
        pl.Series(y),
        pl.DataFrame(y),
        pa.array(y),
    ]
    for target in forms:
        assert_allclose(fit(estimator, CLEAN, target).predict(CLEAN), expected, err_msg=type(target))


@pytest.mark.parametrize("estimator", [ESTIMATORS[1], ESTIMATORS[3], bk.KernelLDA()], ids=repr)
def test_every_form_of_labels(estimator):
    text, expected = pd.Series(np.where(y > 2, "yes", "no")), fit(estimator, CLEAN).predict(CLEAN)
    for labels in (
        text.astype("category"),
        text.astype("string[pyarrow]"),
        text.tolist(),
        pl.from_pandas(text),
    ):
        assert ((clone(estimator).fit(CLEAN, labels).predict(CLEAN) == "yes") == expected).all()
    for labels in (pd.array(y > 2, "boolean"), pl.Series(y > 2), torch.tensor(y > 2), (y > 2).astype(object)):
        assert clone(estimator).fit(CLEAN, labels).predict(CLEAN).tolist() == expected.tolist()


@each_estimator
@pytest.mark.parametrize("names", [CLEAN.columns, [2019, 2020, 2021, 2022, 2023]], ids=["text", "years"])
def test_columns_are_matched_by_name_or_refused_by_name(estimator, names):
    frame = CLEAN.set_axis(names, axis=1)
    model = fit(estimator, frame)
    assert_allclose(result(model, frame.iloc[:, ::-1]), result(model, frame))
    with pytest.raises(ValueError, match=str(names[2])):
        result(model, frame.rename(columns={names[2]: names[2] * 2}))


@each_estimator
@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([f"{i},5" for i in range(3)] * 10, "'size' holds numbers as text"),
        (["$1,200", "$950", "$15"] * 10, "'size' holds numbers as text"),
        ([*map(str, range(10)), "?"] * 2 + ["1"] * 8, "'size' holds numbers as text"),
        ([f"id-{i}" for i in range(30)], "'size' has 30 different texts"),
    ],
)
def test_false_categories_are_refused(estimator, column, message):
    leaves_it_out = "different texts" in message and type(estimator).__name__.startswith("BayesianMKL")
    with pytest.warns(match=message) if leaves_it_out else pytest.raises(ValueError, match=message):
        fit(estimator, CLEAN.assign(size=column))


@pytest.mark.parametrize("name", ["nullable", "arrow-backed", "objects", "dates"])
@pytest.mark.parametrize("column", CLEAN.columns)
def test_a_gap_is_named_with_its_cure_or_used(name, column):
    frame = FRAMES[name].assign(**{column: FRAMES[name][column].mask(np.arange(30) == 4)})
    for table in (frame, pl.from_pandas(frame)):
        with pytest.raises(ValueError, match=f"missing value.*'{column}'.*row 4.*SimpleImputer"):
            bk.MKLRegressor().fit(table, y)
    assert np.isfinite(bk.BayesianMKLRegressor(max_steps=0).fit(frame, y).predict(frame)).all()


def test_an_unseen_category_is_like_none_of_the_seen_ones():
    model = bk.GPRegressor(RBF(bk.fixed(1.0)), max_steps=0).fit(CLEAN[["city"]], y)
    new = pd.DataFrame({"city": ["Bonn", "Rome"]})
    assert_allclose(model.kernel_.gram(new, CLEAN[["city"]]), model.kernel_weights_[0] * np.exp(-0.5))
    with pytest.warns(UserWarning, match="' oslo', which is not read as 'Oslo'"):
        model.predict(pd.DataFrame({"city": [" oslo"]}))


@pytest.mark.parametrize("week", [pd.Timedelta(days=7), datetime.timedelta(weeks=1), np.timedelta64(7, "D")])
def test_a_period_may_be_a_duration(week):
    days, numbers = pd.date_range("2020-01-01", periods=60), np.arange(60.0)[:, None]
    sales = np.sin(2 * np.pi * numbers[:, 0] / 7) + np.random.default_rng(0).normal(0, 0.1, 60)
    expected = bk.GPRegressor(Periodic(7.0)).fit(numbers[:50], sales[:50]).predict(numbers[50:])
    for dates in (days, days.to_series(), days.to_numpy(), days.to_frame()):
        model = bk.GPRegressor(Periodic(week)).fit(dates[:50], sales[:50])
        assert_allclose(model.predict(dates[50:]), expected, atol=1e-4)
    with pytest.raises(ValueError, match="would be in seconds"):
        bk.GPRegressor(Periodic(7.0)).fit(days, sales)
    with pytest.raises(ValueError, match="period is a duration"):
        bk.GPRegressor(Periodic(week)).fit(numbers, sales)
    with pytest.raises(ValueError, match="held dates at the fit, but holds numbers"):
        bk.GPRegressor(max_steps=0).fit(days.to_numpy(), sales).predict(numbers)


def test_names_stay_text_in_html():
    name = "<script>&</script>"
    frame = CLEAN[["size"]].set_axis([name], axis=1)
    model = bk.GPRegressor(RBF().named(name) + RBF().on(name), max_steps=0).fit(frame, y)
    for shown in (model, model.summary(), bk.compare({name: model}, frame, y, cv=2)):
        assert name not in shown._repr_html_()
        assert "&lt;script&gt;" in shown._repr_html_()


def test_time_zones_are_honoured_and_never_mixed_with_none():
    tokyo = CLEAN.day.dt.tz_localize("Asia/Tokyo")
    model = bk.GPRegressor(max_steps=0).fit(tokyo, y)
    assert_allclose(model.predict(tokyo.dt.tz_convert("UTC")), model.predict(tokyo))
    assert_allclose(model.predict(tokyo), bk.GPRegressor(max_steps=0).fit(CLEAN.day, y).predict(CLEAN.day))
    with pytest.raises(ValueError, match="held dates with a time zone at the fit, but holds dates now"):
        model.predict(CLEAN.day)


def test_dates_are_not_taken_for_something_else():
    for action, message in [
        (lambda: bk.GPRegressor(RBF(5.0)).fit(CLEAN.day, y), r"lengthscale=5.0 would be in seconds"),
        (lambda: RBF().gram(CLEAN.day, pd.Series(["x"], name="day")), "dates in X, but text in Z"),
    ]:
        with pytest.raises(ValueError, match=message):
            action()


def test_masked_cells_are_gaps():
    with pytest.raises(ValueError, match="X contains a missing value"):
        bk.MKLRegressor().fit(np.ma.masked_equal(NUMBERS.astype(int), 1), y)
    with pytest.raises(ValueError, match="y has a missing value"):
        bk.GPRegressor().fit(NUMBERS, np.ma.masked_greater(y, 2))


@pytest.mark.parametrize(
    "estimator", [bk.GPRegressor(max_steps=5), bk.MKLRegressor(), ESTIMATORS[4]], ids=repr
)
def test_a_fitted_kernel_follows_its_columns_by_name(estimator):
    kernel, shuffled = fit(estimator, CLEAN).kernel_, CLEAN.iloc[:, ::-1]
    assert_allclose(kernel.gram(shuffled), kernel.gram(CLEAN))
    first, second = (bk.GPRegressor(kernel + RBF(), max_steps=0).fit(X, y) for X in (CLEAN, shuffled))
    assert_allclose(second.predict(CLEAN), first.predict(CLEAN))

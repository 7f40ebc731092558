"""A table from a plain `read_csv` gives the clean one's result, or a message with column and cure."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone

import bayeskern as bk
from bayeskern.data.schema import Schema
from bayeskern.data.table import Column, Table
from bayeskern.kernels import RBF, Categorical, Precomputed
from bayeskern_structured import Spectrum

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

_rng = np.random.default_rng(0)
X = pd.DataFrame({"size": _rng.normal(size=60), "day": pd.date_range("2023-02-05", periods=20).repeat(3)})
y = X["size"].to_numpy() + np.arange(60) / 20
LATER = pd.DataFrame({"size": [0.5], "day": [pd.Timestamp("2023-03-02")]})
GP = bk.GPRegressor(max_steps=0, random_state=0)


def fit(X, y=y, kernel=None):
    return clone(GP).set_params(kernel=kernel).fit(X, y)


def spelled(frame, format):
    return frame.assign(day=frame.day.dt.strftime(format))


def csv(frame, index=False, **options):
    return pd.read_csv(io.StringIO(frame.to_csv(index=index, **options)))


def read(column, name="a"):
    """The training table that an estimator gets for this column, beside a sound one."""
    frame = pd.DataFrame({name: column, "sound": np.sin(np.arange(len(column)))})
    return Schema.of(bk.GPRegressor(), frame)[1]


@pytest.mark.parametrize(
    "estimator",
    [
        bk.BayesianMKLRegressor(max_steps=0, random_state=0),
        bk.DeepGPRegressor(n_features=8, max_steps=0, random_state=0),
        bk.MKLRegressor(strategy="Uniform"),
        bk.RVMRegressor(cv=None),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_estimator_reads_repeated_dates_as_dates(estimator):
    clean, messy = (clone(estimator).fit(table, y) for table in (X, csv(X)))
    assert_allclose(messy.predict(csv(LATER)), clean.predict(LATER))


@pytest.mark.parametrize(
    ("format", "step"),
    [
        *((f, "D") for f in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%Y/%m/%d"]),
        *((f, "MS") for f in ["%Y-%m", "%m/%Y", "%b-%y", "%b %Y"]),
        *((f, "25h") for f in ["%Y-%m-%dT%H:%M:%S", "%m/%d/%Y %I:%M %p"]),
    ],
)
def test_usual_spellings_of_dates(format, step):
    dates = pd.date_range("2023-01-01", periods=30, freq=step)
    assert read(dates.strftime(format)).values.equal(read(dates).values)


def test_quarters_zones_and_gaps():
    quarters = pd.period_range("2020Q1", periods=8, freq="Q")
    assert read(quarters.astype(str)).values.equal(read(quarters).values)
    over_summer_time = pd.date_range("2023-03-20", periods=12, tz="Europe/Oslo")
    text, real = read(over_summer_time.astype(str)), read(over_summer_time)
    assert text.values.equal(real.values) and text.columns == real.columns
    gappy = X.assign(day=X.day.mask(X.index == 4))
    assert_allclose(fit(csv(gappy)).predict(LATER), fit(gappy).predict(LATER))


@pytest.mark.parametrize("format", ["%d/%m/%Y", "%m/%d/%Y"])
def test_new_dates_follow_the_fit(format, tmp_path):
    expected = fit(X).predict(LATER)
    fit(spelled(X, format)).save(tmp_path / "model")
    model = bk.load(tmp_path / "model")
    for row in (spelled(LATER, format), csv(LATER), LATER):
        assert_allclose(model.predict(row), expected)
    with pytest.raises(ValueError, match=r"'day'.*'13/13/2023' is not written as the fit's"):
        model.predict(LATER.assign(day="13/13/2023"))
    early = spelled(X[:21], format)  # no day passes 12
    assert_allclose(
        model.set_params(warm_start=True).fit(early, y[:21]).to_tensors(early, y[:21])[0],
        X[:21].assign(day=X.day[:21].map(pd.Timestamp.timestamp)),
    )


def test_text_follows_a_fit_on_real_dates_unless_it_is_ambiguous():
    model = fit(X)
    assert_allclose(model.predict(spelled(LATER, "%d-%b-%y")), model.predict(LATER))
    with pytest.raises(ValueError, match=r"'day'.*02 March 2023 or 03 February 2023"):
        model.predict(spelled(LATER, "%d/%m/%Y"))


@pytest.mark.parametrize(
    "texts",
    [
        [f"{day:02}/02/2023" for day in range(1, 13)],
        [f"23/02/{day:02}" for day in range(1, 29)],
        [f"01-Jan-{year}" for year in range(50, 99)],
    ],
    ids=["day or month", "day or year", "century"],
)
def test_ambiguous_dates_are_refused(texts):
    with pytest.raises(ValueError, match=r"'day' holds dates as text.* may be .*pd.to_datetime"):
        fit(X.assign(day=np.resize(texts, 60)))


@pytest.mark.parametrize(
    ("days", "kernel", "cause"),
    [
        (["25/02/2023", "26/02/2023", "soon"], None, "'soon' is not written"),
        (["25/02/2023", "02/26/2023", "2023-02-27"], None, "is not written"),
        (["2023-W05", "2023-W06"], None, "is not written"),
        (["Feb-2018", "Mar-2018"], RBF(1.0), "would be in seconds"),
        (["Feb-2018", "Mar-2018"], RBF() + Categorical().on("day"), "converted copy"),
    ],
)
def test_dates_never_become_categories_silently(days, kernel, cause):
    frame = X.assign(day=np.resize(days, 60))
    with pytest.warns(UserWarning, match=f"'day' holds dates as text.*{cause}.*read as categories"):
        model = fit(frame, kernel=kernel)
    assert_allclose(
        model.predict(frame), fit(frame.astype({"day": "category"}), kernel=kernel).predict(frame)
    )


@pytest.mark.parametrize(
    "kernel", [Categorical().on("day"), Spectrum(2).on("day"), RBF().on("size")], ids=repr
)
@pytest.mark.parametrize("format", ["%d-%b-%y", "01/%m/%Y", "%d kg"])
def test_kernels_on_text_and_kernels_on_other_columns_get_the_text(kernel, format):
    frame = spelled(X, format)
    declared = fit(frame.astype({"day": "category"}), kernel=kernel)
    assert_allclose(fit(frame, kernel=kernel).predict(frame), declared.predict(frame))


@pytest.mark.parametrize(
    "texts",
    [
        ["January", "May", "Mon", "Sat"],
        ["A1", "B2", "Q1", "T2000"],
        ["1st", "2nd", *(f"{n}th" for n in range(4, 20))],
        [f"{n}A" for n in range(20)],
        ["10x12", "12x14", "S", "2XL"],
        ["36 months", "60 months"],
        ["1.2.3", "1.10.0", "3.10.12", "2.0.1", "10.2.3", "1.1.1"],
        ["SW1A 1AA", "1000-001", "1234-5", "10115-1234"],
        [f"{1000 + n} A{letter}" for n, letter in enumerate("ABCDEFGHJKLM")],
        ["10-20", "20-30", "30-40"],
        ["09:30", "12:30"],
        ["Market 2019", "Mayor 2020"],
    ],
    ids=lambda texts: texts[0],
)
def test_labels_stay_categories(texts):
    for column in (texts * 4, pd.Categorical(["2023-01-01", "2023-01-02"])):
        read_column = read(column).columns[0]
        assert set(read_column.spellings) == set(column) and not read_column.refusal


def test_numbers_with_one_unit_are_numbers():
    clean = X.assign(day=3000 + 25 * (np.arange(60) % 15))
    model, new = fit(clean.assign(day=clean.day.astype(str) + " kg")), LATER.assign(day=3431)
    for row in (new, new.assign(day="3431 kg"), new.assign(day="3431kg")):
        assert_allclose(model.predict(row), fit(clean).predict(new))
    with pytest.raises(ValueError, match=r"'day'.*'7 lb' is not a plain number of 'kg'"):
        model.predict(new.assign(day="7 lb"))
    with pytest.warns(UserWarning, match=r"'a'.*'500 g'.*one unit"):
        read([*(f"{n} kg" for n in range(12)), "500 g"] * 4)


@pytest.mark.parametrize("labels", [[1, 2, "4+"], ["1", "2", "4+"], [1, 2, "4+", "1", "2", "4+"]], ids=repr)
def test_a_category_is_the_same_as_a_number_and_as_text(labels):
    model = fit(X.assign(day=pd.Series(labels * 20, dtype=object)[:60]))
    words = fit(X.assign(day=["one", "two", "more"] * 20))
    new = X[:3].assign(day=["1", "2", "4+"])
    expected = words.predict(new.assign(day=["one", "two", "more"]))
    assert_allclose(model.predict(new), expected)
    assert_allclose(model.predict(csv(new[:2])), expected[:2])  # without "4+" the column holds integers


@pytest.mark.parametrize("classifier", [bk.GPClassifier(max_steps=0), bk.KernelLDA()], ids=repr)
def test_respelled_labels_are_named(classifier):
    with pytest.warns(UserWarning, match=r"labels 'Yes' and 'yes'.*str.strip\(\).str.lower\(\)"):
        classifier.fit(X, ["Yes", "yes", "Yes ", "No"] * 15)


def test_a_semicolon_file_is_named():
    joined = csv(X, sep=";")
    with pytest.raises(ValueError, match=r"'size;day' holds several columns.*sep=';'"):
        fit(joined)
    with pytest.raises(ValueError, match="`sep`"):
        fit(joined.iloc[:, :-1], joined.iloc[:, -1])


def test_row_numbers_are_named_where_a_kernel_reads_them():
    numbered = csv(X, index=True).sample(frac=1, random_state=0)
    with pytest.warns(UserWarning, match=r"'Unnamed: 0' looks like row numbers.*index_col=0"):
        bk.GPClassifier(max_steps=0).fit(numbered, numbered.index > 30)
    with pytest.warns(UserWarning, match="'PassengerId' looks like row numbers"):
        read(np.arange(60), "PassengerId")
    fit(numbered, kernel=RBF().on("size"))
    fit(numbered[["Unnamed: 0"]])  # alone, it is a series' time
    fit(numbered.iloc[:, :2], kernel=Precomputed(np.eye(60)).on("Unnamed: 0") + RBF().on("size"))
    for name, column in {"time": np.arange(60), "shop_id": np.arange(60) // 2, "acid": np.arange(60)}.items():
        read(column, name)


@pytest.mark.parametrize(
    ("stray", "centre", "scale"), [(-99999, 0, 1), (-999, 1e5, 1e4), (99, 3, 1), (7e4, 0, 1)]
)
def test_a_stray_cell_is_named(stray, centre, scale, rng):
    table = rng.normal(centre, scale, size=(300, 3))
    table[17, 1] = stray
    message = f"Column 1 holds {stray:g} at row 17, while.*replace it with NaN"
    with pytest.warns(UserWarning, match=message) as caught:
        fit(table, table[:, 0])
    assert len(caught) == 1
    fit(table, table[:, 0], RBF().on([0, 2]))


def test_a_stray_cell_is_found_beyond_the_sample_and_beside_its_opposite(rng):
    table = rng.normal(size=(300_000, 2)).astype("f4")
    table[[200_001, 7], 1] = -999.9, 999.9
    with pytest.warns(UserWarning, match="Column 1 holds 999.9 at row 7,"):
        Schema.of(bk.GPRegressor(), table)


@pytest.mark.parametrize("regressor", [GP, bk.MKLRegressor(strategy="Uniform")], ids=repr)
def test_stray_targets_are_named(regressor):
    with pytest.warns(UserWarning, match=r"target y holds -999 at row 5 and 2 more.*drop those rows"):
        clone(regressor).fit(X, np.where(np.isin(X.index, [5, 9, 40]), -999, y))


def test_skewed_columns_are_sound(rng):
    gains = np.where(rng.random(300) < 0.9, 0, rng.integers(100, 20_000, 300))
    for column in (
        rng.lognormal(0, 2, 300),
        [*gains, 99_999],
        [0] * 99 + [5000],
        np.arange(1000),
        10.0 ** np.arange(30),
    ):
        read(column)


def test_a_sample_spans_the_rows_where_default_integers_have_32_bits(monkeypatch):
    arange = np.arange
    monkeypatch.setattr(np, "arange", lambda stop, dtype=np.int32: arange(stop, dtype=dtype))
    rows = Table(torch.zeros(200_000, 1), (Column(0),)).sample(np.random.default_rng(0))
    assert set((rows // 4).tolist()) == set(range(50_000))


@pytest.mark.parametrize(("step", "format"), [("MS", "%y-%m-%d"), ("D", "%y-%m-%d"), ("D", "%b %d")])
def test_a_short_year_that_may_be_a_day_is_refused(step, format):
    days = pd.date_range("2020-01-01", periods=36 if step == "MS" else 12, freq=step).strftime(format)
    with pytest.raises(ValueError, match="may be"):
        bk.GPRegressor(max_steps=0).fit(pd.DataFrame({"day": days}), np.arange(len(days)))


@pytest.mark.parametrize("format", ["%m/%y", "%d-%b", "%b'%y", "%d/%m/%Y %I %p", "%Y年%m月%d日"])
def test_dates_that_no_format_reads_are_named(format):
    days = pd.date_range("2020-01-01", periods=15, freq="32D").strftime(format).repeat(3)
    with pytest.warns(UserWarning, match="'day'"):
        bk.GPRegressor(max_steps=0).fit(pd.DataFrame({"day": days}), np.arange(len(days)))

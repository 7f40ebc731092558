import numpy as np
import pandas as pd
import pytest
import torch

import bayeskern as bk
from bayeskern.kernels import RBF, Stationary

FRAME = pd.DataFrame({"age": np.arange(30.0), "city": ["Oslo", "Lima", "Pune"] * 10})
y = np.sin(FRAME.age.to_numpy())


def spoiled(values, value):
    return np.where(np.arange(30) == 4, value, values)


@pytest.mark.parametrize("estimator", [bk.GPRegressor, bk.DeepGPRegressor, bk.GPClassifier])
@pytest.mark.parametrize(
    ("X", "target", "message"),
    [
        (FRAME, None, "target y is None"),
        (FRAME, spoiled(y, np.nan), "y has a missing value.*row 4"),
        (FRAME, pd.array(spoiled(y, None), dtype="Float64"), "y has a missing value.*row 4"),
        (FRAME, spoiled(y, np.inf), "y contains infinity"),
        (FRAME, y[:-1], "30 rows, but y has 29"),
        (FRAME, np.zeros((30, 2, 2)), "1d array|dim 3"),
        (FRAME.assign(age=spoiled(y, -np.inf)), y, "infinity in column 'age', first at row 4"),
        (FRAME.assign(age=[f"{i},5" for i in range(30)]), y, "'age' holds numbers as text"),
        (FRAME.assign(city=[f"id{i}" for i in range(30)]), y, "'city' has 30 different texts"),
        (FRAME[:0], y[:0], "at least one row"),
        (y, y, "Reshape your data"),
        (np.zeros((30, 2, 2)), y, r"shape \(2, 2\) at row 0"),
    ],
)
def test_bad_tables(estimator, X, target, message):
    if estimator is bk.GPClassifier and target is y:
        target = y > 0  # so that the table is the only fault
    with pytest.raises(ValueError, match=message):
        estimator().fit(X, target)


class Indefinite(Stationary):
    def profile(self, r2):
        return (r2 < 1).double()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (bk.GPRegressor(RBF().on("weight")), r"Unknown column 'weight'.*\['age', 'city'\]"),
        (bk.GPRegressor(RBF().on(2)), "Column 2 is out of range"),
        (bk.GPRegressor("Mattern"), "Did you mean 'Matern'"),
        (bk.BayesianMKLRegressor(["RBF", "Line"]), "Did you mean 'Linear'"),
        (bk.GPRegressor(RBF), r"Call it: RBF\(\)"),
        (bk.GPRegressor(RBF([1.0, 2.0]).on("age")), "lengthscale has shape"),
        (bk.GPRegressor((shared := RBF()).on("age") + shared.on("city")), "cannot be shared"),
        (bk.GPRegressor(Indefinite()), "not positive semi-definite"),
        (bk.DeepGPRegressor(Indefinite()), "not positive semi-definite"),
        (bk.GPRegressor(inference="fast"), "Unknown engine 'fast'.*Exact.*Sparse"),
        (bk.GPRegressor(noise_variance=-1), "noise_variance must be nonnegative"),
        (bk.GPRegressor(noise_variance=0, inference="sparse"), "noise_variance=0"),
        (bk.DeepGPRegressor(noise_variance=0, batch_size=8), "noise_variance=0"),
        (bk.GPRegressor(mean="linear"), "Unknown mean"),
        (bk.GPRegressor(max_steps=-1), "max_steps must be"),
        (bk.GPRegressor(max_time=0), "max_time must be"),
        (bk.GPRegressor(device="cuda:99"), "no such CUDA device"),
        (bk.GPRegressor(dtype=torch.float16), "Unknown dtype"),
        (bk.DeepGPRegressor(hidden=(8, 0)), "width in hidden"),
        (bk.DeepGPRegressor(frequencies="fixed"), "'prior-fixed'"),
        (bk.BayesianMKLRegressor([]), "kernels is empty"),
        (bk.BayesianMKLRegressor(prior="flat"), "'horseshoe'"),
        (bk.GPClassifier(), "continuous"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings(estimator, message):
    with pytest.raises((ValueError, TypeError, torch.linalg.LinAlgError), match=message):
        estimator.fit(FRAME, y)


def test_bad_labels():
    with pytest.raises(ValueError, match="only one class"):
        bk.GPClassifier().fit(FRAME, ["a"] * 30)
    with pytest.raises(ValueError, match="numeric target"):
        bk.GPRegressor().fit(FRAME, FRAME.city)
    with pytest.raises(ValueError, match="cannot classify"):
        bk.GPClassifier(inference="exact").fit(FRAME, y > 0)
    with pytest.raises(ValueError, match="Unknown label 'maybe'"):
        bk.GPClassifier(max_steps=0).fit(FRAME, FRAME.city).log_density(FRAME[:1], ["maybe"])


def test_bad_rows_at_prediction_and_a_failed_fit_lose_nothing():
    fitted = bk.GPRegressor(max_steps=3).fit(FRAME, y)
    before = fitted.predict(FRAME)
    for action, message in [
        (lambda: fitted.predict(FRAME[["age"]]), "city"),
        (lambda: fitted.predict(FRAME.assign(city=1)), "'city' held text"),
        (lambda: fitted.predict(FRAME.assign(age=np.inf)), "infinity.*'age'"),
        (lambda: fitted.predict_interval(FRAME, 95), "such as 0.95"),
        (lambda: fitted.sample_y(FRAME.sample(10_001, replace=True)), "limit is 10,000"),
        (lambda: fitted.fit(FRAME[["age"]], spoiled(y, np.inf)), "infinity"),
    ]:
        with pytest.raises(ValueError, match=message):
            action()
    np.testing.assert_array_equal(fitted.predict(FRAME), before)


def test_dates_read_alike_in_every_container():
    days = np.arange("2020-01-01", "2020-01-31", dtype="datetime64[D]")[:, None]
    week = RBF(7 * 86400.0)
    expected = RBF(7.0).gram(np.arange(30.0)[:, None])
    for dates in (days, days.astype("datetime64[ns]"), days.tolist(), pd.DataFrame(days)):
        np.testing.assert_allclose(week.gram(dates), expected, atol=1e-9)


def test_integer_labels_are_never_taken_for_positions(rng):
    frame = pd.DataFrame(rng.normal(size=(30, 3)), columns=[1, 2, 3])
    with pytest.raises(ValueError, match=r"position or a label.*'1'"):
        bk.GPRegressor(RBF().on(1)).fit(frame, y)
    np.testing.assert_allclose(RBF().on("1").gram(frame), RBF().gram(frame[[1]]))
    shares = bk.MKLRegressor().fit(frame, frame[1] ** 2).summary().share["kernel"]
    assert shares.idxmax() == "RBF[1]"


def test_long_identifiers_stay_distinct():
    ids = pd.DataFrame({"id": pd.Categorical([2**60, 2**60 + 1])})
    np.testing.assert_array_equal(bk.kernels.Categorical().gram(ids), np.eye(2))


def test_a_mean_module_may_not_read_text():
    with pytest.raises(ValueError, match="reads the text column 'city'"):
        bk.GPRegressor(mean=torch.nn.Linear(2, 1)).fit(FRAME, y)


def test_a_row_outside_a_warps_domain_is_named():
    model = bk.GPRegressor(RBF().warp(torch.log)).fit(np.arange(1.0, 31)[:, None], y)
    with pytest.raises(ValueError, match="row 1 is NaN"):
        model.predict([[2.0], [-2.0]])


def test_common_mix_ups_are_named():
    with pytest.raises(ValueError, match="holds intervals"):
        bk.GPClassifier().fit(FRAME, pd.cut(pd.Series(y), 3))
    with pytest.raises(ValueError, match="as distances do"):
        bk.kernels.Precomputed(np.abs(y[:, None] - y))
    with pytest.raises(ValueError, match=r"write \['age'\]"):
        bk.MKLRegressor({"view": "age"}).fit(FRAME, y)
    with pytest.raises(TypeError, match="Precomputed"):
        bk.MKLRegressor(np.stack([np.eye(30)] * 2)).fit(FRAME, y)

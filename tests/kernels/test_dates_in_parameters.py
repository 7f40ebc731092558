"""A centre or an origin on a column of dates prints as a date, and can be given as one."""

import numpy as np
import pandas as pd
import pytest

import bayeskern as bk
from bayeskern.kernels import RBF, ChangePoint, Linear, RandomWalk

TABLE = pd.DataFrame({"day": pd.date_range("2021-03-01", periods=10), "size": np.arange(10.0) ** 2})
Y = np.sin(np.arange(10.0))


def fitted(kernel, table):
    return bk.GPRegressor(kernel, max_steps=0, random_state=0).fit(table, Y)


@pytest.mark.parametrize(("kernel", "name"), [(Linear, "centre"), (RandomWalk, "origin")])
def test_the_mean_date_prints_as_a_date_that_can_be_given_back(kernel, name, tmp_path):
    model = fitted(kernel(), TABLE)
    shown = repr(model.kernel_)
    assert f"{name}=fixed(['2021-03-05 12:00:00', 28.5])" in shown
    again = eval(shown, vars(bk.kernels) | {"fixed": bk.fixed})
    np.testing.assert_allclose(again.gram(TABLE), model.kernel_.gram(TABLE), rtol=1e-3, atol=1e-6)
    model.save(tmp_path / "model")
    assert repr(bk.load(tmp_path / "model").kernel_) == shown


def test_a_centre_on_durations_prints_as_a_duration():
    ages = pd.DataFrame({"age": pd.to_timedelta(np.arange(10), unit="D")})
    assert "centre=fixed(['4.5 days'])" in repr(fitted(Linear(), ages).kernel_)


@pytest.mark.parametrize(
    "origin", ["2021-03-01", np.datetime64("2021-03-01"), pd.Timestamp("2021-03-01 01:00", tz="Europe/Oslo")]
)
def test_a_walk_from_a_given_date_gains_a_unit_of_variance_in_each_day(origin):
    kernel = RandomWalk(origin, "1 day")
    np.testing.assert_allclose(kernel.diag(TABLE[["day"]]), np.arange(10.0))
    assert "origin=fixed('2021-03-01')" in repr(kernel)


def test_a_given_date_suits_dates_that_are_text():
    texts = TABLE[["day"]].astype(str)
    as_text, as_dates = (fitted(Linear(centre="2021-03-01"), t).predict(t) for t in (texts, TABLE[["day"]]))
    np.testing.assert_allclose(as_text, as_dates)


def test_a_change_point_can_be_fixed_at_a_date():
    kernel = ChangePoint(location=bk.fixed("2021-03-04"))
    assert "location=fixed('2021-03-04')" in repr(kernel)
    assert "location=fixed('2021-03-04')" in repr(fitted(kernel, TABLE[["day"]]).kernel_)


def test_a_date_is_refused_where_it_has_no_meaning():
    with pytest.raises(TypeError, match="lengthscale must be a number or a duration"):
        RBF("2021-03-01")
    with pytest.raises(ValueError, match="is a date, but column 'size' holds numbers"):
        fitted(Linear(centre="2021-03-01"), TABLE[["size"]])

"""A row without its date, a kernel without its arguments, and a warm start with other facts about rows."""

import numpy as np
import pandas as pd
import pytest

import bayeskern as bk


@pytest.mark.parametrize("estimator", [bk.BayesianMKLRegressor, bk.GPRegressor])
def test_one_undated_training_row_does_not_place_new_undated_rows(estimator):
    dates = pd.Series(pd.date_range("2000", periods=48, freq="MS"))
    y = np.arange(48.0) + np.random.default_rng(0).normal(0, 0.3, 48)
    model = estimator(max_steps=5, random_state=0).fit(dates.mask(dates.index == 2).to_frame("date"), y)
    (low,), (high,) = model.predict_interval(pd.DataFrame({"date": [pd.NaT]}))
    assert np.mean((low <= y) & (y <= high)) >= 0.9  # such a row could be from any time


@pytest.mark.parametrize("estimator", [bk.KernelSearchRegressor, bk.MKLRegressor])
def test_a_kernel_that_needs_arguments_cannot_be_given_by_name(estimator):
    with pytest.raises(TypeError, match=r"'gram'.*Give an instance: bayeskern.kernels.Precomputed\("):
        estimator(["Precomputed"]).fit(np.arange(10)[:, None], np.arange(10.0))


@pytest.mark.parametrize(("likelihood", "name"), [("poisson", "exposure"), ("binomial", "trials")])
def test_a_warm_start_with_a_new_category_refuses_new_facts_about_the_rows(likelihood, name):
    X, y = pd.DataFrame({"shop": list("ababababcc"), "size": np.arange(10.0)}), np.arange(10) % 3 % 2
    model = bk.GPRegressor(likelihood=likelihood, warm_start=True, max_steps=1).fit(X[:8], y[:8])
    with pytest.raises(ValueError, match=f"only one of the two fits was given {name}"):
        model.fit(X, y, **{name: 3})

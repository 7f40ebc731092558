"""`python -m bayeskern.demo`: the three models on the diabetes table, beside scikit-learn's GP."""

import time
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.datasets import load_diabetes
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayeskern as bk
from bayeskern.kernels import RBF

MAX_TIME = 35  # seconds for each model, so that a slow machine still ends within two minutes


def main(max_time: float | None = MAX_TIME) -> None:
    frame, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X, new, y, new_y = train_test_split(frame, progression, random_state=0)
    print("Diabetes progression a year on (Efron et al. 2004), from 10 raw columns.")
    print(f"Training on {len(X)} patients and holding out {len(new)}.\n")

    sources = {
        "age and sex": RBF().on(["age", "sex"]),
        "body mass": RBF().on("bmi"),
        "blood pressure": RBF().on("bp"),
        "blood serum": RBF().on(["s1", "s2", "s3", "s4", "s5", "s6"]),
    }
    mkl = bk.BayesianMKLRegressor(sources, max_time=max_time, random_state=0)
    peer = GaussianProcessRegressor(1.0 * kernels.RBF() + kernels.WhiteKernel(), normalize_y=True)
    models = {
        "GP": bk.GPRegressor(max_time=max_time, random_state=0),
        "deep GP": bk.DeepGPRegressor(max_time=max_time, random_state=0),
        "Bayesian MKL": mkl,
        "scikit-learn GP": make_pipeline(StandardScaler(), peer),
    }
    scores = {}
    for name, model in models.items():
        start = time.perf_counter()
        model.fit(X, y)
        scores[name] = _held_out(model, new, new_y) | {"seconds": time.perf_counter() - start}
        if hasattr(model, "fit_report_"):
            print(f"{name}: {model.fit_report_}", flush=True)

    print("\nOn the held-out patients:")
    print(pd.DataFrame(scores).T.to_string(float_format="{:.2f}".format))
    print("\nShares of the variance that Bayesian MKL explains, with 95% intervals:")
    print(mkl.summary()[["share", "low", "high"]].round(3))


def _held_out(model: Any, X: pd.DataFrame, y: pd.Series) -> dict[str, float]:
    mean, deviation = model.predict(X, return_std=True)
    ours = hasattr(model, "predict_interval")
    low, high = model.predict_interval(X) if ours else stats.norm.interval(0.95, mean, deviation)
    return {
        "RMSE": float(np.sqrt(np.mean((mean - y) ** 2))),
        "inside the 95% interval": float(np.mean((low <= y) & (y <= high))),
        "interval width": float(np.mean(high - low)),
    }


if __name__ == "__main__":
    main()

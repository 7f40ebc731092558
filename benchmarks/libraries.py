"""The default model beside scikit-learn, GPyTorch and CatBoost, on tables that played no part in its design.

Each table is split three times and fitted on 1,000 rows, which an exact GP can hold. A fit has one thread.
"""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from scipy import stats
from sklearn import gaussian_process
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import common
import peers
import real_tables
from real_tables import CLASSIFICATION, CUT, LEVELS, SET_ASIDE
from rivals import GPyTorchRegressor

SEEDS = 1, 2, 3  # `real_tables.py` splits with 0
MOST_CATEGORIES = 10
INDUCING_POINTS, VARIATIONAL_STEPS, LEARNING_RATE = 128, 200, 0.05


class GPyTorchClassifier(ClassifierMixin, BaseEstimator):
    """ARD Matérn 5/2 on inducing points, by Adam and natural gradients on all the rows."""

    def fit(self, X, y):
        self.classes_, codes = np.unique(y, return_inverse=True)
        x, y = torch.tensor(X), torch.tensor(codes, dtype=torch.float64)
        torch.manual_seed(0)
        self.model_ = peers.Sparse(x, peers.matern(x.shape[1]), INDUCING_POINTS, classify=True, natural=True)
        self.model_.kernel.base_kernel.lengthscale = x.shape[1] ** 0.5
        step = peers.stepper(self.model_, len(x), LEARNING_RATE)
        for _ in range(VARIATIONAL_STEPS):
            step(x, y)
        return self

    def predict_proba(self, X):
        with torch.no_grad():
            p = self.model_.eval().likelihood(self.model_(torch.tensor(X))).probs.numpy()
        return np.column_stack([1 - p, p])


def prepared(model):
    """The peers' GPs need numbers: gaps get the median, and the commonest categories get indicators."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    text = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=MOST_CATEGORIES, sparse_output=False
    )
    columns = make_column_transformer((numbers, make_column_selector(dtype_include="number")), remainder=text)
    return make_pipeline(columns, model)


def of_gp(model, X, y, new, truth, classifies):
    model = prepared(model)
    scores = {"seconds": real_tables.timed_fit(model, X, y)}
    if classifies:
        return scores | {"error": log_loss(truth, model.predict_proba(new))}
    mean, deviation = model.predict(new, return_std=True)
    quantiles = stats.norm.ppf(LEVELS, mean[:, None], deviation[:, None])
    scores["error"] = real_tables.rmse(mean, truth) / y.std()
    return scores | real_tables.of_intervals(quantiles, truth, y.std())


def scikit_learn(X, y, new, truth, classifies):
    """One lengthscale, since its gradient holds a matrix for each."""
    kernel = 1.0 * Matern(X.shape[1] ** 0.5, nu=2.5)
    classifier = gaussian_process.GaussianProcessClassifier(kernel)
    regressor = gaussian_process.GaussianProcessRegressor(kernel + WhiteKernel(0.1), normalize_y=True)
    return of_gp(classifier if classifies else regressor, X, y, new, truth, classifies)


def gpytorch_gp(X, y, new, truth, classifies):
    return of_gp(GPyTorchClassifier() if classifies else GPyTorchRegressor(), X, y, new, truth, classifies)


def catboost(X, y, new, truth, classifies):
    intervals = {} if classifies else real_tables.catboost_intervals(X, y, new, truth, classifies)
    return real_tables.catboost(X, y, new, truth, classifies) | intervals


LIBRARIES = {
    "bayeskern": real_tables.ours,
    "scikit-learn": scikit_learn,
    "GPyTorch": gpytorch_gp,
    "CatBoost": catboost,
}


def measure(folder, library, table, seed):
    real_tables.warm_up()
    with warnings.catch_warnings(action="ignore"):
        return LIBRARIES[library](*real_tables.split(folder, table, CUT, seed), table in CLASSIFICATION)


if __name__ == "__main__":
    arguments = common.parser(__doc__, threads=2)
    arguments.add_argument("--data", required=True)
    options = arguments.parse_args()
    common.start(options, "scikit-learn", "gpytorch", "catboost")
    jobs = list(product(LIBRARIES, SET_ASIDE, SEEDS))
    scores = Parallel(options.threads, batch_size=1)(delayed(measure)(options.data, *job) for job in jobs)
    scores = pd.DataFrame(scores, pd.MultiIndex.from_tuples(jobs, names=["library", "table", "seed"]))
    for name, column in scores.items():
        means = column.groupby(["library", "table"], sort=False).mean().unstack(sort=False).dropna(axis=1)
        print(f"\n{name}\n{means.round(3).to_string()}")

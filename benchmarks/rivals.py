"""What the default model is measured against. Those that need it get standardised inputs."""

import copy
from contextlib import suppress

import gpytorch
import numpy as np
import torch
from catboost import CatBoostClassifier, CatBoostRegressor
from linear_operator.utils.errors import NanError, NotPSDError
from sklearn import ensemble
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import bayeskern as bk
import peers
from bayeskern.estimators.default_model import DefaultModel
from bayeskern.parameters import fixed

CATBOOST = {"verbose": 0, "random_seed": 0, "thread_count": 1, "allow_writing_files": False}


class GPyTorchRegressor(RegressorMixin, BaseEstimator):
    """ARD Matérn 5/2 by L-BFGS, with Cholesky factors. If a step diverges, it keeps its best point."""

    def fit(self, X, y):
        self.centre_, self.scale_ = y.mean(), y.std()
        x, y = torch.tensor(X), torch.tensor((y - self.centre_) / self.scale_)
        self.model_ = model = peers.Exact(x, y, peers.matern(x.shape[1]))
        model.kernel.base_kernel.lengthscale = x.shape[1] ** 0.5
        model.likelihood.noise = 0.1
        evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        optimiser = torch.optim.LBFGS(model.parameters(), max_iter=100, line_search_fn="strong_wolfe")
        states = {}

        def loss():
            optimiser.zero_grad()
            value = -evidence(model(x), y)
            value.backward()
            states[np.nan_to_num(value.item(), nan=np.inf)] = copy.deepcopy(model.state_dict())
            return value

        with gpytorch.settings.max_cholesky_size(10**6), suppress(NanError, NotPSDError):
            optimiser.step(loss)
        model.load_state_dict(states[min(states)])
        return self

    def predict(self, X, return_std=False):
        with torch.no_grad(), gpytorch.settings.max_cholesky_size(10**6):
            f = self.model_.eval().likelihood(self.model_(torch.tensor(X)))
            mean, deviation = self.centre_ + self.scale_ * f.mean.numpy(), self.scale_ * f.stddev.numpy()
        return (mean, deviation) if return_std else mean


class AtTheMode(DefaultModel):
    """The priors' spreads are fixed, or they would collapse."""

    def weight_posterior(self, task):
        posterior = super().weight_posterior(task)
        for part in (posterior, posterior.hierarchy):
            part.log_scale.requires_grad_(False).fill_(-10.0)
        posterior.coupling.requires_grad_(False)
        posterior.hierarchy.spreads = fixed(posterior.hierarchy.spreads.value)
        return posterior


class PointEstimate(bk.BayesianMKLRegressor):
    """The default model at its posterior's mode."""

    def _family(self):
        return AtTheMode(self.prior)


def regressors(columns):
    grid = {"C": [1, 10, 100], "gamma": np.array([0.1, 0.3, 1, 3]) / columns}
    machine = TransformedTargetRegressor(GridSearchCV(SVR(), grid, cv=3), transformer=StandardScaler())
    return {
        "GPyTorch": make_pipeline(StandardScaler(), GPyTorchRegressor()),
        "GPRegressor": bk.GPRegressor(random_state=0, device="cpu"),
        "SVR": make_pipeline(StandardScaler(), machine),
        "CatBoost": CatBoostRegressor(**CATBOOST),
        "boosting": ensemble.HistGradientBoostingRegressor(random_state=0),
        "extra trees": ensemble.ExtraTreesRegressor(300, random_state=0),
    }


def classifiers(columns):
    grid = {"C": [0.1, 1, 10, 100], "gamma": np.array([0.03, 0.1, 0.3, 1, 3]) / columns}
    return {
        "SVC": make_pipeline(StandardScaler(), GridSearchCV(SVC(), grid)),
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "forest": ensemble.RandomForestClassifier(300, random_state=0),
        "CatBoost": CatBoostClassifier(**CATBOOST),
    }

"""Ong et al.: the harmonic ARD hyperkernel, error %.

Ten random 60/40 splits. The hyperkernel runs with its defaults on the raw table. The SVM has an RBF kernel on
standardised columns, with its width and C chosen by five-fold cross-validation on the training rows.
"""

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import bayeskern as bk
from tables import Row, splits

PUBLISHED = {  # the mean and deviation for each method
    "pima": [(23.5, 2.0), (24.1, 2.1)],
    "ionosphere": [(6.6, 1.8), (6.1, 1.8)],
    "wdbc": [(3.3, 1.2), (5.2, 1.4)],
    "heart": [(19.7, 3.3), (23.2, 3.7)],
    "thyroid_binary": [(7.2, 3.2), (5.2, 2.2)],
    "sonar": [(14.8, 3.7), (15.3, 4.1)],
    "credit_australian": [(14.6, 1.8), (15.3, 2.0)],
    "glass_binary": [(6.0, 2.4), (7.2, 2.7)],
}


def hyperkernel_svm(X, y):
    strategy = bk.strategies.HyperkernelLearning("HarmonicARD")
    return bk.MKLClassifier(strategy=strategy, random_state=0, verbose=False).fit(X, y)


def cross_validated_svm(X, y):
    grid = {"C": 4.0 ** np.arange(-1, 5), "gamma": 3.0 ** np.arange(-3, 3) / X.shape[1]}
    return make_pipeline(StandardScaler(), GridSearchCV(SVC(), grid, cv=5)).fit(X, y)


METHODS = {"hyperkernel C-SVM": hyperkernel_svm, "cross-validated SVM": cross_validated_svm}


def rows(data):
    for name, figures in PUBLISHED.items():
        for (method, fit), figure in zip(METHODS.items(), figures, strict=True):
            scores = [fit(X, y).score(X_test, y_test) for X, X_test, y, y_test in splits(data, name, 0.6)]
            yield Row(name, method, [100 * (1 - score) for score in scores], *figure)

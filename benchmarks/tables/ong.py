"""Ong et al. (2005): test error %, with the harmonic ARD hyperkernel

Ten random 60/40 splits. The hyperkernel runs with its defaults on the raw table.
"""

import bayeskern as bk
from tables import Row, cross_validated_svm, splits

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


def hyperkernel_svm(columns):
    strategy = bk.strategies.HyperkernelLearning("HarmonicARD")
    return bk.MKLClassifier(strategy=strategy, random_state=0, verbose=False)


METHODS = {"hyperkernel C-SVM": hyperkernel_svm, "cross-validated SVM": cross_validated_svm}


def rows(data):
    for name, figures in PUBLISHED.items():
        for (method, model), figure in zip(METHODS.items(), figures, strict=True):
            errors = [
                100 * (1 - model(X.shape[1]).fit(X, y).score(X_test, y_test))
                for X, X_test, y, y_test in splits(data, name, 0.6)
            ]
            yield Row(name, method, errors, *figure)

"""Bach (2008): 100 × test MSE / variance, with hierarchical kernel learning

Half the rows train: ten splits of boston, and three of each larger set. HKL runs with its defaults.
"""

import bayeskern as bk
from tables import Row, splits

PUBLISHED = {  # the mean and deviation for each decomposition
    "abalone": [(43.3, 1.0), (43.0, 1.1)],
    "boston": [(18.1, 3.8), (17.1, 4.7)],
    "bank32nh": [(43.6, 1.1), (43.5, 1.0)],
    "bank32nm": [(16.8, 0.6), (16.4, 0.6)],
    "pumadyn32nm": [(5.5, 0.1), (7.2, 0.1)],
}


def rows(data):
    for name, figures in PUBLISHED.items():
        for decomposition, figure in zip(["polynomial", "hermite"], figures, strict=True):
            model = bk.MKLRegressor(strategy=bk.strategies.HKL(decomposition), random_state=0, verbose=False)
            errors = [
                100 * (1 - model.fit(X, y).score(X_test, y_test))
                for X, X_test, y, y_test in splits(data, name, 0.5)
            ]
            yield Row(name, decomposition, errors, *figure)

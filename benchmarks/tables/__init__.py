"""The published tables. Each module has `rows(data)`, which yields a `Row` for each figure."""

from typing import NamedTuple

import numpy as np
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from common import load


class Row(NamedTuple):
    case: str
    method: str
    values: list  # ours, one for each split
    published: float | None = None
    deviation: float | None = None
    higher_is_better: bool = False
    allowance: float = 2.0  # where no deviation is published

    @property
    def within(self):
        shortfall = (np.mean(self.values) - self.published) * (-1 if self.higher_is_better else 1)
        return shortfall <= (self.deviation or self.allowance)


def splits(data, name, train_size, count=None):
    """(X, X_test, y, y_test) for seeded random splits: by default 10, or 3 for a set of over 4,000 rows."""
    X, y = load(data, name)
    for seed in range(count or (3 if len(X) > 4000 else 10)):
        yield train_test_split(X, y, train_size=train_size, random_state=seed)


def cross_validated_svm(columns):
    """An RBF SVM on standardised columns, with its width and C chosen on five folds of the training rows."""
    grid = {"C": 4.0 ** np.arange(-1, 5), "gamma": 3.0 ** np.arange(-4, 3) / columns}
    return make_pipeline(StandardScaler(), GridSearchCV(SVC(), grid))

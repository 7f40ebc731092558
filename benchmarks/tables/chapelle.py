"""Chapelle et al. (2002): test error %, choosing an RBF width and C

Ten random splits, with the published numbers of training rows. The baseline searches a grid by five-fold
cross-validation. The two strategies run with their defaults.
"""

import bayeskern as bk
from tables import Row, cross_validated_svm, splits

METHODS = ["cross-validation", "RadiusMargin", "SpanBound"]
PUBLISHED = {  # training rows, then each method's mean and deviation
    "breast_cancer": (200, (26.04, 4.74), (26.84, 4.71), (25.59, 4.18)),
    "pima": (468, (23.53, 1.73), (23.25, 1.70), (23.19, 1.67)),
    "heart": (170, (15.95, 3.26), (15.92, 3.18), (16.13, 3.11)),
    "thyroid_binary": (140, (4.80, 2.19), (4.62, 2.03), (4.56, 1.97)),
    "titanic": (150, (22.42, 1.02), (22.88, 1.23), (22.50, 0.88)),
}


def model(method, columns):
    if method == "cross-validation":
        return cross_validated_svm(columns)
    return bk.MKLClassifier(strategy=method, random_state=0, verbose=False)


def rows(data):
    for name, (size, *figures) in PUBLISHED.items():
        for method, figure in zip(METHODS, figures, strict=True):
            errors = [
                100 * (1 - model(method, X.shape[1]).fit(X, y).score(X_test, y_test))
                for X, X_test, y, y_test in splits(data, name, size)
            ]
            yield Row(name, method, errors, *figure)

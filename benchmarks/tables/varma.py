"""Varma & Babu (2009): accuracy % on ionosphere, with a product or a sum of one RBF kernel per column

Twenty splits with 246 training rows. GMKL learns the product, and SimpleMKL the sum. For a set number of
features, a method's heaviest columns are kept and it is fitted again on them. C is cross-validated.
"""

import pandas as pd

import bayeskern as bk
from bayeskern.kernels import RBF
from tables import Row, splits

PUBLISHED = {  # the product's mean and deviation, then the sum's
    5: [(90.9, 1.9), (85.1, 3.2)],
    10: [(93.7, 2.1), (87.8, 2.4)],
    None: [(94.4, None), (88.1, None)],
}
FEATURES = [16.9, 29.3]
UNIFORM = [(94.6, 2.0), (89.9, 2.5)]


def product(X, y, learn=True):
    model = bk.MKLClassifier(*((None, "GMKL") if learn else ([RBF()], "Uniform")), verbose=False).fit(X, y)
    return model, model.fit_report_.column_weights if learn else None


def total(X, y, learn=True):
    kernels = {column: [column] for column in X}
    model = bk.MKLClassifier(kernels, "SimpleMKL" if learn else "Uniform", verbose=False).fit(X, y)
    return model, pd.Series(model.kernel_weights_, model.kernel_names_)


def rows(data):
    for place, (method, fit) in enumerate({"GMKL": product, "SimpleMKL": total}.items()):
        scores, counts, uniform = {size: [] for size in PUBLISHED}, [], []
        for X, X_test, y, y_test in splits(data, "ionosphere", 246, 20):
            model, weights = fit(X, y)
            counts.append((weights > 0).sum())
            scores[None].append(100 * model.score(X_test, y_test))
            uniform.append(100 * fit(X, y, learn=False)[0].score(X_test, y_test))
            for size in filter(None, PUBLISHED):
                kept = weights.nlargest(size).index
                scores[size].append(100 * fit(X[kept], y)[0].score(X_test[kept], y_test))
        for size, figures in PUBLISHED.items():
            yield Row(f"{size or 'any number of'} features", method, scores[size], *figures[place], True)
        yield Row("features kept", method, counts, FEATURES[place])
        yield Row("uniform weights", fit.__name__.replace("total", "sum"), uniform, *UNIFORM[place], True)

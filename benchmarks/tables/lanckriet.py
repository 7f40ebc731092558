"""Lanckriet et al. (2004): accuracy % on heart, and 100 × ROC area on mfeat

Heart: 100 splits of 80/20, standardised columns, kernels with a unit diagonal, and C = 1. The Gaussian is
exp(−δ²/2σ). The weights sum to three, so the combination has the trace of the plain sum.

Mfeat stands in for their protein data: ten 80/20 splits, odd digits against even, an RBF kernel on each of
the six views, and C = 1. A random kernel is a linear one on 100 columns of Gaussian noise.
"""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayeskern as bk
from bayeskern.kernels import RBF, Linear, Polynomial
from bayeskern.strategies import QCQP, SDP
from tables import Row, cross_validated_svm, splits

KERNELS = {
    "quadratic": Polynomial(2, 1.0, offset=1.0, centre=0.0).normalize(),
    "Gaussian": RBF(0.5**0.5),
    "linear": Linear(1.0, centre=0.0).normalize(),
}
VIEWS = ["fou", "fac", "kar", "pix", "zer", "mor"]
RANDOM_KERNELS, NOISE_COLUMNS = 12, 100


def svm(kernels, strategy="Uniform"):
    return make_pipeline(StandardScaler(), bk.MKLClassifier(kernels, strategy, C=1, verbose=False))


def heart(data):
    trace = 3 * 216
    models = {
        "quadratic": (svm([KERNELS["quadratic"]]), 79.3),
        "Gaussian, σ = 0.5": (svm([KERNELS["Gaussian"]]), 59.5),
        "linear": (svm([KERNELS["linear"]]), 84.3),
        "SDP": (svm(KERNELS, SDP(trace)), 84.8),
        "QCQP": (svm(KERNELS, QCQP(trace)), 84.6),
        "cross-validated SVM": (cross_validated_svm(13), 83.9),
    }
    for method, (model, published) in models.items():
        scores = [
            model.fit(X, y).score(X_test, y_test) for X, X_test, y, y_test in splits(data, "heart", 0.8, 100)
        ]
        yield Row("heart", method, 100 * np.array(scores), published, higher_is_better=True)


def with_noise(X, rng):
    names = [f"noise{k}_{j}" for k in range(RANDOM_KERNELS) for j in range(NOISE_COLUMNS)]
    return X.join(pd.DataFrame(rng.normal(size=(len(X), len(names))), X.index, names))


def mfeat(data):
    everything = VIEWS + [f"noise{k}" for k in range(RANDOM_KERNELS)]
    for case, names, strategy, published in [
        ("mfeat", VIEWS, "Uniform", 99.1),
        ("mfeat", VIEWS, "SimpleMKL", 99.3),
        ("mfeat + 12 random", everything, "Uniform", 96.2),
        ("mfeat + 12 random", everything, "SimpleMKL", 99.3),
    ]:
        rng, areas = np.random.default_rng(0), []
        for X, X_test, y, y_test in splits(data, "mfeat", 0.8):
            X, X_test = with_noise(X, rng), with_noise(X_test, rng)
            views = [
                (RBF() if name in VIEWS else Linear()).on(X.filter(regex=f"^{name}_").columns)
                for name in names
            ]
            model = bk.MKLClassifier(views, strategy, C=1, verbose=False).fit(X, y % 2)
            areas.append(100 * roc_auc_score(y_test % 2, model.decision_function(X_test)))
        yield Row(case, strategy, areas, published, higher_is_better=True)


def rows(data):
    yield from heart(data)
    yield from mfeat(data)

"""Small models that use every estimator, kernel, strategy and hyperkernel, and what they predict.

Run as a script, it adds to `saved/FORMAT` those that are not there yet. Never rewrite or delete a file there:
each stands for the models that users have saved.
"""

import json
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import torch
from conftest import MODELS, small
from sklearn.base import is_classifier

import bayeskern as bk
from bayeskern import kernels as k
from bayeskern.saving.file import FORMAT

FOLDER = Path(__file__).parent / "saved"
ROWS, TRAINING = 24, 20
BRIEF = {"max_steps": 3, "random_state": 0}


def scatter(*shape):
    """Irregular numbers that no generator's version can change."""
    return np.sin(np.arange(1, np.prod(shape) + 1) ** 2 * 0.7).reshape(shape)


NUMBERS = pd.DataFrame(scatter(ROWS, 2), columns=["a", "b"])
TARGET = np.sin(2 * NUMBERS.a.to_numpy()) + NUMBERS.b.to_numpy() + scatter(ROWS) / 10
LABELS = np.where(np.median(TARGET) < TARGET, "up", "down")
MIXED = NUMBERS.assign(
    city=["Oslo", "Lima", "Pune"] * 8,
    day=pd.date_range("2020-01-01", periods=ROWS, freq="3D"),
    row=range(ROWS),
)
OBJECTS = pd.DataFrame(
    {
        "dna": ["".join("ACGT"[int(2 + 2 * v)] for v in row) for row in scatter(ROWS, 6)],
        "text": [f"a {['good', 'poor', 'fair'][i % 3]} pan{' lid' * (i % 5)}" for i in range(ROWS)],
        "tree": [f"(S (N {['cat', 'dog'][i % 2]}) (V v{i % 7}))" for i in range(ROWS)],
        "graph": pd.Series([nx.lollipop_graph(2 + i % 3, i // 3) for i in range(ROWS)]),
        "curve": pd.Series(list(scatter(ROWS, 5))),
        "image": pd.Series(list(scatter(ROWS, 4, 4))),
    }
)


class Network(torch.nn.Module):
    def __init__(self, outputs=2):
        super().__init__()
        self.layer = torch.nn.Linear(2, outputs, dtype=torch.float64)

    def forward(self, x):
        return self.layer(x).tanh()


def softsign(x):
    return x / (1 + x.abs())


def modules():
    return [Network(), Network(1), softsign]


def basic():
    shared = k.RBF(bk.Parameter(1.0, prior=torch.distributions.LogNormal(0.0, 1.0)))
    return (
        (shared.on("a") + shared.on("b")).named("shared")
        + (k.Matern(1.5) * k.RationalQuadratic()).on(["a", "city"])
        + k.Periodic(bk.fixed(pd.Timedelta(days=14))).on("day")
        + ((k.ArcCosine(1) @ k.RBF()) + k.Polynomial(2) ** 2 + k.ArcCosine(0).iterate(2))
        .normalize()
        .on([0, 1])
        + k.Categorical().on("city")
        + k.Precomputed(np.eye(ROWS) + 1).on("row")
        + 2 * k.Constant()
    )


def from_networks():
    names = ["ArcCosineLimit", "Expectation", "HierarchicalGaussian", "NNGP", "NTK", "StochasticNetwork"]
    wide = k.WideArcCosine(steps=2, units=4)
    return sum(getattr(k, name)() for name in names) + k.SpectralMixture(2) + wide


def on_objects():
    return (
        (k.Spectrum(2) + k.WeightedDegree(2)).on("dna")
        + (k.NGram() + k.Phrase("good")).on("text")
        + k.SubsetTree().on("tree")
        + (k.WeisfeilerLehman(1) + k.ShortestPath()).normalize().on("graph")
        + k.Functional().on("curve")
        + k.ConvolutionalKernelNetwork(2).on("image")
    )


def with_own_code():
    kernel = k.RBF().warp(Network()) + k.Linear().warp(softsign) + k.Expectation(softsign)
    return bk.GPRegressor(kernel, mean=Network(1), **BRIEF)


def cases():
    """Name → an unfitted estimator, its table and its target."""
    sizes = {"n_inducing": 4, "n_features": 8, "max_steps": 3, "hidden": (2,)}
    plain = {name: small(name) for name in MODELS}
    for model in plain.values():
        model.set_params(**{name: size for name, size in sizes.items() if name in model.get_params()})
    for name in bk.available("strategies"):
        strategy = getattr(bk.strategies, name)
        if strategy.__module__.startswith(("bayeskern_mkl", "bayeskern_deep")):
            estimator = bk.MKLRegressor if "regression" in strategy.tasks else bk.MKLClassifier
            plain[name] = estimator(strategy=strategy(), random_state=0)
    for name in ("Gaussian", "Harmonic", "HarmonicARD"):
        learning = bk.strategies.HyperkernelLearning(getattr(bk.hyperkernels, name)(), n_pairs=4)
        plain[name] = bk.MKLClassifier(strategy=learning, random_state=0)
    for machine in (bk.RVMRegressor, bk.RVMClassifier, bk.KernelLDA, bk.KernelCCA, bk.KernelICA):
        plain[machine.__name__] = machine()
    plain |= {
        "RandomFeatures": bk.RandomFeatures(k.RBF() * k.Periodic() + k.ArcCosine(), n_features=8),
        "networks": bk.GPRegressor(from_networks(), **BRIEF),
        "networks-features": bk.GPRegressor(from_networks(), inference="features", n_features=16, **BRIEF),
        "own-code": with_own_code(),
        "student": bk.GPRegressor(likelihood="student_t", n_inducing=4, **BRIEF),
        "known-noise": bk.GPRegressor(noise_variance=np.linspace(0.01, 0.1, TRAINING), **BRIEF),
    }
    counts = (3 * TARGET**2).round()
    return {name: (m, NUMBERS, LABELS if is_classifier(m) else TARGET) for name, m in plain.items()} | {
        "poisson": (bk.GPRegressor(likelihood="poisson", n_inducing=4, **BRIEF), NUMBERS, counts),
        "targets": (bk.GPRegressor(**BRIEF), NUMBERS.to_numpy(), np.c_[TARGET, counts]),
        "gaps": (bk.BayesianMKLRegressor(**BRIEF), MIXED.mask(scatter(ROWS, 5) > 0.9), TARGET),
        "basic": (bk.GPRegressor(basic(), **BRIEF), MIXED, TARGET),
        "basic-deep": (bk.DeepGPRegressor(basic(), hidden=(2,), n_features=16, **BRIEF), MIXED, TARGET),
        "objects": (bk.BayesianMKLRegressor(on_objects(), **BRIEF), OBJECTS, TARGET),
        "objects-svm": (bk.MKLClassifier(on_objects()), OBJECTS, LABELS),
    }


def fitted(model, X, y):
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X[:TRAINING], y[:TRAINING])


def outputs(model, X):
    """All that it says about rows that it has not seen."""
    new, results = X[TRAINING:], {}
    for method in ("predict_proba", "decision_function", "transform", "predict_interval", "predict"):
        if hasattr(model, method) and not (method == "predict" and is_classifier(model)):
            results[method] = np.ravel(getattr(model, method)(new)).tolist()
    if hasattr(model, "predict_components"):
        results["components"] = np.ravel(list(model.predict_components(new).values())).tolist()
    return results | {"weights": np.ravel(getattr(model, "kernel_weights_", [])).tolist()}


if __name__ == "__main__":
    folder = FOLDER / str(FORMAT)
    folder.mkdir(parents=True, exist_ok=True)
    for name, (model, X, y) in cases().items():
        if not (path := folder / f"{name}.safetensors").exists():
            fitted(model, X, y).save(path)
            path.with_suffix(".json").write_text(json.dumps(outputs(model, X)) + "\n")

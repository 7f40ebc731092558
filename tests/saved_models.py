"""Small models that use every estimator, kernel, strategy and hyperkernel, and what they predict.

Run as a script, it adds to `saved/FORMAT` those that no format has yet, and those with a class or a field
that the folder lacks. Never rewrite or delete a file there: each stands for the models that users have saved.
"""

import json
import shutil
import tempfile
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import saved_plugin
import torch
from conftest import MODELS, all_features, small
from pyro.infer.autoguide import AutoNormal
from sklearn import config_context
from sklearn.base import is_classifier

import bayeskern as bk
from bayeskern import kernels as k
from bayeskern.saving import file

FOLDER = Path(__file__).parent / "saved"
ROWS, TRAINING = 24, 20
BRIEF = {"max_steps": 3, "random_state": 0}

# So that a few rows get all that the default model has for a long table.
AS_IF_LONG = {
    "estimators.default_model": {"EXACT_ROWS": 10, "FEWEST_STEPS": 0, "FEW_CATEGORIES": 2},
    "estimators.corrections": {"FEWEST_ROWS": 10, "LEAST_WEIGHT": -1.0},
    "estimators.boosting": {"FEWEST_IN_LEAF": 2, "FEWEST_ROUNDS": 3},
    "engines.noise_curve": {"ROWS_FOR_EACH_KNOT": 5, "FALSE_ALARMS": 10.0},
}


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


def with_pyro_objects():
    optimizer, loss = pyro.optim.ClippedAdam({"lr": 0.05}), pyro.infer.Trace_ELBO(num_particles=2)
    engine = bk.engines.Sparse(4, guide=AutoNormal, optimizer=optimizer, loss=loss)
    prior, likelihood = torch.distributions.Gamma(0.5, 1.0), bk.likelihoods.Gaussian(bk.fixed(0.1))
    return bk.BayesianMKLRegressor([k.RBF()], prior=prior, inference=engine, likelihood=likelihood, **BRIEF)


def with_a_plugin():
    kernel = saved_plugin.Blend([k.RBF().on("a")], {"city": saved_plugin.Overlap().on("city")})
    return bk.GPRegressor(kernel, likelihood=saved_plugin.Laplace(), n_inducing=4, **BRIEF)


def with_a_request():
    with config_context(enable_metadata_routing=True):
        return bk.GPRegressor(**BRIEF).set_fit_request(noise_variance=True)


def with_known_rows():
    """Cases with further likelihoods and kernels, and with more than a target for each row."""
    counts, amounts, rows = (3 * TARGET**2).round(), np.exp(TARGET), np.arange(ROWS)
    ranks, weights = pd.Series(pd.qcut(TARGET, 3, labels=["low", "middle", "high"])), 0.5 + rows % 2
    targets = {
        "negative_binomial": {"y": counts, "exposure": 1.0 + rows % 3},
        "binomial": {"y": counts, "trials": counts + 2},
        "weibull": {"y": amounts, "censored": rows % 3 == 0, "sample_weight": weights},
        "gamma": amounts,
        "beta": amounts / (1 + amounts),
        "heteroscedastic": TARGET,
    }
    small = BRIEF | {"n_inducing": 4}
    gappy = np.c_[TARGET, np.where(rows % 4, -TARGET, np.nan)]
    places = (
        (k.GreatCircle() + k.Rotated()).on(["a", "b"]) + k.ChangePoint().on("a") + k.Tanimoto().on("count")
    )
    return {name: (bk.GPRegressor(likelihood=name, **small), NUMBERS, y) for name, y in targets.items()} | {
        "ordinal": (bk.GPClassifier(likelihood="ordinal", **small), NUMBERS, ranks),
        "mkl-weights": (bk.BayesianMKLClassifier(["RBF"], class_weight="balanced", **small), NUMBERS, LABELS),
        "deep-weights": (
            bk.DeepGPClassifier(hidden=(2,), n_features=4, **small),
            NUMBERS,
            {"y": LABELS, "sample_weight": weights},
        ),
        "correlated": (bk.GPRegressor(outputs="correlated", **BRIEF), NUMBERS, gappy),
        "deep-correlated": (
            bk.DeepGPRegressor(hidden=(2,), n_features=4, outputs="correlated", **BRIEF),
            NUMBERS,
            gappy,
        ),
        "conditioned": (
            bk.GPRegressor(inference="sparse", **small),
            NUMBERS,
            {"y": TARGET, "later": -TARGET},
        ),
        "places": (bk.GPRegressor(places, **BRIEF), NUMBERS.assign(count=counts), TARGET),
    }


def cases():
    """Name → an unfitted estimator, its table and its target, which may be a dict for `fitted`."""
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
        "multiscale": bk.GPRegressor(k.MultiscaleMatern(), inference=bk.engines.Vecchia(3), **BRIEF),
        "own-code": with_own_code(),
        "student": bk.GPRegressor(likelihood="student_t", n_inducing=4, **BRIEF),
        "known-noise": bk.GPRegressor(noise_variance=np.linspace(0.01, 0.1, TRAINING), **BRIEF),
        "pyro-objects": with_pyro_objects(),
        "nuts": bk.GPRegressor(
            inference=bk.engines.NUTS(8, 2, max_tree_depth=2), max_steps=12, random_state=0
        ),
        "deep-layers": bk.DeepGPRegressor(
            [k.RBF(), k.Linear() * k.ArcCosine()],
            hidden=(2,),
            inference=all_features(),
            n_features=4,
            **BRIEF,
        ),
        "deep-remote": bk.DeepGPRegressor(
            inference=bk.engines.Features(4, last_layer="features"), hidden=(2,), **BRIEF
        ),
        "deep-sparse": plain["deep-binary"],
        "deep-no-hidden": bk.DeepGPRegressor(hidden=(), **BRIEF),
        "few-rows": bk.GPRegressor(max_steps=100),
        "requests": with_a_request(),
        "plugin-engine": bk.GPRegressor(inference=saved_plugin.Dense(), **BRIEF),
        "plugin-engine-few-rows": bk.GPRegressor(
            inference=saved_plugin.Dense(), max_steps=100, random_state=0
        ),
    }
    counts = (3 * TARGET**2).round()
    return {name: (m, NUMBERS, LABELS if is_classifier(m) else TARGET) for name, m in plain.items()} | {
        "poisson": (bk.GPRegressor(likelihood="poisson", n_inducing=4, **BRIEF), NUMBERS, counts),
        "targets": (bk.GPRegressor(**BRIEF), NUMBERS.to_numpy(), np.c_[TARGET, counts]),
        "wide": (bk.BayesianMKLRegressor(**BRIEF), scatter(ROWS, 110), TARGET),
        "text-dates": (bk.GPRegressor(**BRIEF), MIXED.assign(day=MIXED.day.dt.strftime("%d-%b-%Y")), TARGET),
        "gaps": (bk.BayesianMKLRegressor(**BRIEF), MIXED.mask(scatter(ROWS, 5) > 0.9), TARGET),
        "lacking-view": (
            bk.BayesianMKLClassifier([["a"], ["b"]], inference="leave_one_out", **BRIEF),
            NUMBERS.assign(b=NUMBERS.b.mask(np.arange(ROWS) % 7 == 0)),
            LABELS,
        ),
        "search": (
            bk.KernelSearchRegressor(max_rounds=2, **BRIEF),
            MIXED[["day", "b"]],
            TARGET + MIXED.row / 4,
        ),
        "search-binary": (bk.KernelSearchClassifier(["Linear"], max_rounds=1, **BRIEF), NUMBERS, LABELS),
        "long-table": (
            bk.BayesianMKLRegressor(inference="exact", **BRIEF),
            MIXED[["a", "b", "city"]],
            {"y": TARGET, "constants": AS_IF_LONG},
        ),
        "series": (bk.BayesianMKLRegressor(**BRIEF), MIXED[["day"]], np.exp(TARGET)),
        "series-and-table": (bk.BayesianMKLRegressor(**BRIEF), MIXED[["day", "b"]], TARGET),
        "seasonal": (bk.GPRegressor(k.Seasonal("15 days").on("day"), **BRIEF), MIXED, TARGET),
        "basic": (bk.GPRegressor(basic(), **BRIEF), MIXED, TARGET),
        "basic-deep": (bk.DeepGPRegressor(basic(), hidden=(2,), n_features=16, **BRIEF), MIXED, TARGET),
        "plugin": (with_a_plugin(), MIXED, TARGET),
        "objects": (bk.BayesianMKLRegressor(on_objects(), **BRIEF), OBJECTS, TARGET),
        "objects-svm": (bk.MKLClassifier(on_objects()), OBJECTS, LABELS),
        **with_known_rows(),
    }


def fitted(model, X, y):
    """A dict holds the arguments of `fit`, any `later` targets for `condition_on`, and other `constants`."""
    given = dict(y) if isinstance(y, dict) else {"y": y}
    constants = given.pop("constants", {})
    given = {name: part[:TRAINING] for name, part in given.items()}
    later = given.pop("later", None)
    with warnings.catch_warnings(action="ignore"), ExitStack() as patches:
        for module, values in constants.items():
            patches.enter_context(mock.patch.multiple(f"bayeskern.{module}", **values))
        model.fit(X[:TRAINING], **given)
        return model if later is None else model.condition_on(X[:3], later[:3])


def outputs(model, X):
    """All that it says about rows that it has not seen."""
    new, results = X[TRAINING:], {}
    for method in ("predict_proba", "decision_function", "transform", "predict_interval", "predict"):
        if hasattr(model, method) and not (method == "predict" and is_classifier(model)):
            results[method] = np.ravel(getattr(model, method)(new)).tolist()
    if hasattr(model, "predict_components"):
        results["components"] = np.ravel(list(model.predict_components(new).values())).tolist()
    return results | {"weights": np.ravel(getattr(model, "kernel_weights_", [])).tolist()}


def fields_in(path):
    """Pairs of a class's name and each of its fields, and of the name and nothing. Torch's are left out."""
    nodes, pairs = file.read(path)[0], set()
    for _, name, _, (fields,), *_ in (node for node in nodes if node[0] == "object"):
        if not name.startswith("torch:"):
            pairs |= {(name, field) for field in ["", *nodes[fields][1::2]]}
    return pairs


def keep(folder, scratch):
    """Few files should cover it all. A registered class with no fields needs a file in one format only."""
    needs = {}
    for name, (fresh, X, y) in cases().items():
        if not (folder / f"{name}.safetensors").exists():
            (model := fitted(fresh, X, y)).save(path := scratch / f"{name}.safetensors")
            path.with_suffix(".json").write_text(json.dumps(outputs(model, X)) + "\n")
            needs[path] = {(cls, field) for cls, field in fields_in(path) if field or ":" not in cls}
            needs[path] |= set() if any(FOLDER.glob(f"*/{path.name}")) else {name}
    kept = {pair for path in folder.glob("*.safetensors") for pair in fields_in(path)}
    while needs := {path: own - kept for path, own in needs.items() if own - kept}:
        best = max(needs, key=lambda path: len(needs[path]))
        kept |= needs[best]
        for path in (best, best.with_suffix(".json")):
            shutil.copy(path, folder)


if __name__ == "__main__":
    bk.register(saved_plugin)
    (folder := FOLDER / str(file.FORMAT)).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        keep(folder, Path(scratch))

"""Kernels on sequences, graphs and text: accuracy, and Gram matrices beside GraKeL's and a plain count."""

import json
import time
from collections import Counter
from pathlib import Path

import grakel
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import RepeatedStratifiedKFold, ShuffleSplit, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import bayeskern as bk
import common
from bayeskern.kernels import NGram, ShortestPath, Spectrum, WeightedDegree, WeisfeilerLehman


def scored(title, model, X, y, splits):
    begun = time.perf_counter()
    result = cross_validate(model, X, y, cv=splits, return_estimator=True, error_score="raise")
    scores = 100 * result["test_score"]
    print(f"{title}: {scores.mean():.2f} ± {scores.std():.2f} % correct, {time.perf_counter() - begun:.0f} s")
    return result["estimator"]


def read_graphs(folder):
    records = [json.loads(line) for line in (Path(folder) / "mutag.jsonl").read_text().splitlines()]
    graphs = [nx.Graph() for _ in records]
    for graph, record in zip(graphs, records, strict=True):
        graph.add_nodes_from((node, {"label": label}) for node, label in enumerate(record["node_labels"]))
        graph.add_edges_from(record["edges"])
    return graphs, np.array([record["target"] for record in records])


def splice(options):
    X, y = common.load(options.data, "splice")
    sequences, splits = X["sequence"], ShuffleSplit(5, test_size=0.2, random_state=0)
    settings = {"device": options.device, "random_state": 0}
    whole = bk.MKLClassifier([WeightedDegree(8)], "Uniform", **settings)
    scored("splice, WeightedDegree(8)", whole, sequences, y, splits)
    learned = bk.MKLClassifier(WeightedDegree(8).split(sequences), cache_size=2048, **settings)
    fits = scored("splice, a learned weight for each position", learned, sequences, y, splits)
    weights = np.array([fit.summary().share["kernel"][fit.kernel_names_] for fit in fits])
    print("largest weight at position", *weights.argmax(1), "(the junction lies between 29 and 30)")

    figure, axes = plt.subplots(figsize=(6.4, 2.8), layout="constrained")
    axes.bar(range(weights.shape[1]), weights.mean(0))
    axes.axvline(29.5, color="black", linewidth=1, linestyle="--", label="junction")
    axes.set(xlabel="position where a substring starts", ylabel="share of the kernel")
    axes.legend(frameon=False)
    figure.savefig(options.plots / "splice.png")


def mutag(options):
    graphs, y = read_graphs(options.data)
    splits = RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0)
    for kernel in (WeisfeilerLehman(3).normalize(), WeisfeilerLehman(3), ShortestPath()):
        model = bk.MKLClassifier([kernel], "Uniform", device=options.device, random_state=0)
        scored(f"mutag, {kernel!r}", model, graphs, y, splits)


def reuters(options):
    X, y = common.load(options.data, "reuters_r8")
    split = [tuple(np.flatnonzero(X["split"] == part) for part in ("train", "test"))]
    ours = bk.MKLClassifier([NGram(1, "log").normalize()], "Uniform", device=options.device, random_state=0)
    scored("reuters_r8, NGram", ours, X["text"], y, split)
    scored(
        "reuters_r8, tf-idf and LinearSVC", make_pipeline(TfidfVectorizer(), LinearSVC()), X["text"], y, split
    )


def grams(options):
    graphs = read_graphs(options.data)[0]
    peers = {
        WeisfeilerLehman(3): lambda: grakel.WeisfeilerLehman(n_iter=3),
        ShortestPath(): grakel.ShortestPath,
    }
    for ours, peer in peers.items():
        for some in (graphs, [graph.copy() for graph in graphs * 10]):
            converted = list(grakel.graph_from_networkx(some, node_labels_tag="label"))  # not timed
            work = {
                "ours": lambda ours=ours, some=some: ours.gram(some),
                "peer": lambda peer=peer, converted=converted: peer().fit_transform(converted),
            }
            np.testing.assert_array_equal(work["ours"](), work["peer"]())
            mine, theirs = common.median_seconds(work, repeats=5).values()
            print(
                f"{ours!r}, {len(some)} graphs: equal to GraKeL's; {1e3 * mine:.0f} ms against "
                f"{1e3 * theirs:.0f} ms, {theirs / mine:.1f} times as fast"
            )

    sequences = list(common.load(options.data, "splice")[0]["sequence"])
    for ours, features in {
        Spectrum(5): lambda s: Counter(s[i : i + 5] for i in range(len(s) - 4)),
        WeightedDegree(8): lambda s: Counter(
            {(i, s[i : i + j]): ((9 - j) / 36) ** 0.5 for j in range(1, 9) for i in range(len(s) - j + 1)}
        ),
    }.items():
        counts = [features(sequence) for sequence in sequences[::40]]
        plain = [[sum(value * b[key] for key, value in a.items()) for b in counts] for a in counts]
        np.testing.assert_allclose(ours.gram(sequences)[::40, ::40], plain, rtol=1e-12)
        (seconds,) = common.median_seconds({"ours": lambda ours=ours: ours.gram(sequences)}, 3).values()
        print(f"{ours!r}, {len(sequences)} sequences: equal to a plain count; {1e3 * seconds:.0f} ms")


if __name__ == "__main__":
    parts = {"grams": grams, "splice": splice, "mutag": mutag, "reuters": reuters}
    parser = common.parser(__doc__, threads=2)
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--plots", type=Path, default=common.PLOTS, metavar="DIR")
    options = parser.parse_args()
    common.start(options, "GraKeL")
    for name in options.parts:
        parts[name](options)

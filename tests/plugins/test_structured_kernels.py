"""Each kernel on objects, against a count made one pair at a time."""

import math
from collections import Counter
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

import bayeskern as bk
from bayeskern.kernels import (
    RBF,
    Functional,
    Linear,
    NGram,
    ShortestPath,
    Spectrum,
    SubsetTree,
    WeightedDegree,
    WeisfeilerLehman,
)

sequences = st.lists(st.text("ACé🧬", max_size=9), min_size=1, max_size=6)
TEXTS = ["The cat sat on the mat.", "", "THE CAT, the cat!", "On the mat", "Café cafe\u0301 a"]


def pairwise(function, objects):
    return np.array([[function(a, b) for b in objects] for a in objects], dtype=float)


def by_counts(features, objects):
    return pairwise(
        lambda a, b: sum(n * b[key] for key, n in a.items()), [Counter(features(o)) for o in objects]
    )


@given(sequences, st.integers(1, 4))
def test_spectrum(strings, k):
    expected = by_counts(lambda s: [s[i : i + k] for i in range(len(s) - k + 1)], strings)
    np.testing.assert_array_equal(Spectrum(k).gram(strings), expected)


@given(sequences, st.integers(1, 5))
def test_weighted_degree_and_its_positions(strings, D):
    def value(s, t):
        return sum(
            2 * (D - j + 1) / (D * (D + 1)) * (s[i : i + j] == t[i : i + j])
            for j in range(1, D + 1)
            for i in range(min(len(s), len(t)) - j + 1)
        )

    expected = pairwise(value, strings)
    np.testing.assert_allclose(WeightedDegree(D).gram(strings), expected)
    np.testing.assert_allclose(sum(k.gram(strings) for k in WeightedDegree(D).split(strings)), expected)


def test_common_and_rare_substrings_add_up(rng):
    strings = ["".join(rng.choice(list("ACGT"), 12, p=[0.7, 0.1, 0.1, 0.1])) for _ in range(80)]
    expected = by_counts(lambda s: [s[i : i + 4] for i in range(9)], strings)
    np.testing.assert_array_equal(Spectrum(4).gram(strings[:50], strings[20:]), expected[:50, 20:])


@pytest.mark.parametrize("n", [1, 2])
@pytest.mark.parametrize(("weighting", "of"), [("count", np.abs), ("log", np.log1p), ("binary", np.sign)])
def test_ngrams_and_their_rank_one_parts(n, weighting, of):
    counter = CountVectorizer(token_pattern=r"\w+", ngram_range=(n, n), strip_accents="unicode")
    features = of(counter.fit_transform(TEXTS).toarray())
    kernel = NGram(n, weighting)
    np.testing.assert_allclose(kernel.gram(TEXTS), features @ features.T)
    parts = [part.gram(TEXTS) for part in kernel.split(TEXTS, None)]
    assert {np.linalg.matrix_rank(part) for part in parts} == {1}
    np.testing.assert_allclose(sum(parts), features @ features.T)


def test_the_commonest_ngrams_come_first():
    assert [part.name for part in NGram().split(TEXTS, 2)] == ["the", "cat"]
    assert NGram(9).split(TEXTS) == []


def fragments(tree):
    """All that are rooted at this node, each with its number of rules."""
    label, *children = tree
    options = [[(c, 0)] if isinstance(c, str) else [((c[0],), 0), *fragments(c)] for c in children]
    return [((label, *(f for f, _ in pick)), 1 + sum(n for _, n in pick)) for pick in product(*options)]


def all_fragments(tree):
    return fragments(tree) + [
        f for child in tree[1:] if not isinstance(child, str) for f in all_fragments(child)
    ]


def in_brackets(tree):
    return tree if isinstance(tree, str) else f"({' '.join(map(in_brackets, tree))})"


def branches(children):
    return st.builds(
        lambda head, rest: (head, *rest), st.sampled_from("AB"), st.lists(children, min_size=1, max_size=2)
    )


@given(
    st.lists(branches(st.recursive(st.sampled_from("Ax"), branches, max_leaves=4)), min_size=1, max_size=4)
)
def test_subset_trees(trees):
    expected = pairwise(
        lambda a, b: sum(0.6**rules * count * b[fragment, rules] for (fragment, rules), count in a.items()),
        [Counter(all_fragments(tree)) for tree in trees],
    )
    for column in (pd.Series(trees), [f"( {in_brackets(tree)} )" for tree in trees]):
        np.testing.assert_allclose(SubsetTree(0.6).gram(column), expected)
        np.testing.assert_allclose(SubsetTree(0.6).diag(column).detach(), expected.diagonal())


@pytest.fixture(params=[False, True], ids=["undirected", "directed"])
def graphs(request, rng):
    graphs = [nx.gnp_random_graph(n, 0.25, seed=n, directed=request.param) for n in range(0, 26, 2)]
    for graph in graphs:
        nx.set_node_attributes(graph, {node: str(rng.choice(list("CNO"))) for node in graph}, "label")
    return graphs


def test_weisfeiler_lehman(graphs):
    def patterns(graph):
        labels = dict(graph.nodes(data="label"))
        for _ in range(3):
            yield from labels.values()
            labels = {node: (labels[node], *sorted(labels[n] for n in graph[node])) for node in graph}

    np.testing.assert_array_equal(WeisfeilerLehman(2).gram(graphs), by_counts(patterns, graphs))


def test_shortest_paths(graphs):
    def paths(graph):
        labels = graph.nodes(data="label")
        for source, lengths in nx.all_pairs_shortest_path_length(graph):
            yield from ((labels[source], labels[target], n) for target, n in lengths.items() if n)

    np.testing.assert_array_equal(ShortestPath().gram(graphs), by_counts(paths, graphs))


@pytest.mark.parametrize("kernel", [WeisfeilerLehman(), ShortestPath()], ids=repr)
def test_graphs_read_alike_whatever_their_nodes_are_called(kernel):
    graph, other = nx.Graph(), nx.Graph()
    graph.add_nodes_from((node, {"label": node % 2}) for node in range(5))
    other.add_nodes_from((f"n{node}", {"label": np.float32(node % 2)}) for node in reversed(range(5)))
    nx.add_path(graph, range(5))
    nx.add_path(other, [f"n{node}" for node in range(5)])
    assert len(np.unique(kernel.gram([graph, other]))) == 1


def test_curves_are_integrated_on_their_grid():
    t = np.linspace(0, 1, 400) ** 2 * math.pi
    curves = [np.sin(t), np.cos(t), np.sin(t) + 5]
    integrals = Functional(Linear(), grid=t).gram(curves[:2])
    np.testing.assert_allclose(integrals, math.pi / 2 * np.eye(2), atol=1e-4)
    slopes = Functional(RBF(2.0), grid=t, derivative=1).gram(pd.Series(curves))
    np.testing.assert_allclose(slopes[0], [1, math.exp(-math.pi / 8), 1], atol=1e-4)


@pytest.mark.parametrize(
    ("kernel", "X", "message"),
    [
        (Spectrum(), ["ACG", 7], "row 1 holds a int"),
        (Spectrum(), ["ACG", b"ACG"], "row 1 holds a bytes"),
        (Spectrum(), ["ACG", None], "missing value.*row 1"),
        (Spectrum(), np.zeros((2, 1)), "holds numbers"),
        (Spectrum(), pd.DataFrame({"a": ["ACG"], "b": [1]}), r"Choose one with \.on"),
        (NGram(), ["a cat", ["a", "cat"]], "row 1 holds a list"),
        (SubsetTree(), ["(A b)", ""], "row 1: it is not one tree"),
        (SubsetTree(), ["(A b)", "(A (B c)"], "row 1: it leaves a bracket open"),
        (SubsetTree(), ["(A b)", "(A b))"], "row 1: it closes"),
        (SubsetTree(), ["(A b)", "((A b) c)"], "row 1: a node does not start with its label"),
        (SubsetTree(), ["(A b)", ("A", {})], "row 1: it holds a dict"),
        (WeisfeilerLehman(), [nx.path_graph(2), "C=O"], "row 1 holds a str"),
        (WeisfeilerLehman(), [nx.path_graph(2), nx.MultiGraph()], "row 1 holds a MultiGraph"),
        (WeisfeilerLehman(), [nx.path_graph(2), nx.karate_club_graph()], r"row 1.*\['club'\]"),
        (ShortestPath(), [nx.path_graph(2), nx.empty_graph(5001)], "at most 5,000 nodes.*row 1"),
        (Functional(), [[1, 2, 3], [1, 2]], "3 points, but row 1"),
        (Functional(), pd.Series([[1, 2], [1, np.nan]]), "row 1 has a missing"),
        (Functional(grid=[0, 1, 2]), np.zeros((2, 4)), "curves of 3 points"),
        (RBF(), [nx.path_graph(2)], "holds a Graph at row 0"),
        (bk.kernels.Categorical(), [nx.path_graph(2)], "holds a Graph at row 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_object_is_named(kernel, X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kernel.gram(X)


def test_graphs_of_one_size_stay_apart_in_a_category_column():
    graphs = [nx.path_graph(4), nx.star_graph(3)]
    column = pd.Series(graphs).astype("category")
    np.testing.assert_array_equal(WeisfeilerLehman().gram(column), WeisfeilerLehman().gram(graphs))


def test_vowel_signs_are_part_of_a_word():
    np.testing.assert_array_equal(NGram().gram(["काम", "कीमा", "a_b"]), np.diag([1, 1, 2]))


def test_split_does_not_take_a_frames_names_for_its_rows():
    with pytest.raises(TypeError, match=r"frame\[column\]"):
        WeightedDegree().split(pd.DataFrame({"dna": ["GATTACA"]}))


def test_a_row_of_the_second_table_is_counted_from_its_own_start():
    with pytest.raises(TypeError, match="row 1 holds"):
        Spectrum().gram(["AC", "AG", "TT"], ["AC", 3])

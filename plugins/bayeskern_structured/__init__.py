"""Kernels on sequences, text, trees, graphs and curves."""

import bayeskern as bk
from bayeskern_structured.curves import Functional
from bayeskern_structured.graphs import ShortestPath, WeisfeilerLehman
from bayeskern_structured.sequences import Spectrum, WeightedDegree
from bayeskern_structured.subset_tree import SubsetTree
from bayeskern_structured.text import NGram, Phrase


@bk.hookimpl
def bayeskern_kernels() -> list[type]:
    return [Spectrum, WeightedDegree, NGram, Phrase, SubsetTree, WeisfeilerLehman, ShortestPath, Functional]

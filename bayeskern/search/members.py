"""The best structures as kernels, likelihoods and means that an engine can fit."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from bayeskern.kernels import Constant, Kernel
from bayeskern.kernels.sum import Sum
from bayeskern.parameters import fixed
from bayeskern.search.evidence import Evaluation
from bayeskern.search.observations import Observations
from bayeskern.search.structure import Structure, Term


class Member(NamedTuple):
    """A structure to average over. `grouped` is its `kernel`, with one term for each of the best one's.

    So a component of the average is the average of the members' components.
    """

    kernel: Sum
    grouped: Sum
    likelihood: Any
    mean: Any


class Fitted(NamedTuple):
    """A term of a structure, with its weight and its centred posterior mean at the rows."""

    term: Term
    weight: float
    mean: Tensor


@torch.no_grad()
def members(structures: list[Structure], seen: Observations) -> list[Member]:
    """A member for each structure. The best structure must come first."""
    by_structure = [_fitted_terms(Evaluation(structure, seen)) for structure in structures]
    found, leading = list[Member](), by_structure[0]
    for structure, terms in zip(structures, by_structure, strict=True):
        places = [_closest(fitted, leading) for fitted in terms] if found else range(len(terms))
        groups = [[t for t, at in zip(terms, places, strict=True) if at == k] for k in range(len(leading))]
        if terms:
            kernels = _sum(terms), Sum(*zip(*map(_as_one_term, groups), strict=True))
        else:  # f is then only as uncertain as its mean
            noise = float(seen.as_normal(structure.own, structure.sites)[0].median())
            weights = [noise / len(seen.x) or seen.variance, *[fixed(0.0)] * (len(leading) - 1)]
            kernels = Sum([Constant()], weights[:1]), Sum([Constant() for _ in weights], weights)
        found.append(Member(*kernels, *seen.coordinates.copy_at(structure.own)))
    return found


def _fitted_terms(fit: Evaluation) -> list[Fitted]:
    """The structure's terms, the largest first."""
    means = [(mean - mean.mean(1, keepdim=True)).flatten() for mean in fit.term_means()]
    return sorted(map(Fitted, fit.structure.terms, fit.weights, means), key=lambda t: -float(t.mean.norm()))


def _closest(fitted: Fitted, leading: list[Fitted]) -> int:
    """The leading term whose posterior mean is most alike, among any that have the same factors."""

    def likeness(at: int) -> tuple[bool, float]:
        other = leading[at]
        return other.term.key == fitted.term.key, float(abs(other.mean @ fitted.mean) / other.mean.norm())

    return max(range(len(leading)), key=likeness)


def _as_one_term(group: list[Fitted]) -> tuple[Kernel, Any]:
    if len(group) == 1:
        return group[0].term.product(), group[0].weight
    return (_sum(group), 1.0) if group else (Constant(), fixed(0.0))


def _sum(terms: list[Fitted]) -> Sum:
    return Sum([fitted.term.product() for fitted in terms], [fitted.weight for fitted in terms])

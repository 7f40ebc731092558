"""The best structures as kernels, likelihoods and means that an engine can fit."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from bayeskern.kernels import Constant, Kernel
from bayeskern.kernels.sum import Sum
from bayeskern.parameters import fixed
from bayeskern.search.evidence import Evaluation
from bayeskern.search.observations import Observations
from bayeskern.search.structure import Structure


class Member(NamedTuple):
    """`grouped` is the same kernel, with one term for each of the best structure's.

    So a component of the average is the average of the members' components.
    """

    kernel: Sum
    grouped: Sum
    likelihood: Any
    mean: Any


@torch.no_grad()
def members(structures: list[Structure], seen: Observations) -> list[Member]:
    """The best comes first."""
    found, leading = [], None
    for structure in structures:
        fit = Evaluation(structure, seen)
        means = [mean - mean.mean(1, keepdim=True) for mean in fit.term_means()]
        order = sorted(range(len(means)), key=lambda term: -float(means[term].norm()))
        leading = leading if found else [(structure.terms[term].key, means[term]) for term in order]
        groups = [_closest(structure.terms[term].key, means[term], leading or []) for term in order]

        def terms(order: list[int] = order, fit: Evaluation = fit) -> list[tuple[Kernel, Any]]:
            # Without a pattern, f is only as uncertain as its mean.
            nothing = Constant(), float(fit.noise.mean()) / len(seen.x) or seen.variance
            return [(fit.structure.terms[term].product(), fit.weights[term]) for term in order] or [nothing]

        grouped = _grouped(terms(), groups or [0], len(leading or [0])) if found else _sum(terms())
        found.append(Member(_sum(terms()), grouped, *seen.coordinates.copy_at(structure.own)))
    return found


def _closest(key: object, mean: Tensor, leading: list[tuple[object, Tensor]]) -> int:
    """The leading term whose posterior mean is most alike, among any that have the same factors."""
    same = [index for index, (other, _) in enumerate(leading) if other == key] or range(len(leading))
    likeness = torch.nn.functional.cosine_similarity
    return max(
        same, key=lambda at: abs(float(likeness(mean.flatten(), leading[at][1].flatten(), 0, 0))), default=0
    )


def _grouped(terms: list[tuple[Kernel, Any]], groups: list[int], count: int) -> Sum:
    by_group = (
        [term for term, at in zip(terms, groups, strict=True) if at == group] for group in range(count)
    )
    return _sum(
        [(_sum(own), 1.0) if own[1:] else own[0] if own else (Constant(), fixed(0.0)) for own in by_group]
    )


def _sum(terms: list[tuple[Kernel, Any]]) -> Sum:
    return Sum(*zip(*terms, strict=True))

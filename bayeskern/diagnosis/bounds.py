"""Learned values that have run into a bound."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from bayeskern.parameters import Parameter, named_parameters
from bayeskern.training.lbfgs import REACH

NEAR = 0.005  # of the bound, or of the width of the prior's support if that is less


class Bound(NamedTuple):
    """A value on a bound: the edge of its prior if `is_of_prior`, or else the optimiser's limit."""

    name: str
    value: float
    is_of_prior: bool


def bounds_reached(model: Any) -> Iterator[Bound]:
    """The values that ended on a bound. A vanishing weight or noise, or an unused column, is no fault."""
    for name, parameter in named_parameters(model):
        if parameter.raw is None:
            continue
        values = parameter.value.detach()
        for edge, distance in _edges(parameter):
            if ((values - edge).abs() < distance).any():
                yield Bound(name, edge, is_of_prior=True)
        if parameter.relative:  # one entry that outweighs all others only says that they vanish
            continue
        is_stuck = parameter.raw.abs() > (1 - NEAR) * REACH
        is_stuck &= parameter.raw > 0 if parameter.constraint == "nonnegative" else parameter.raw < 0
        if is_stuck.any() and parameter.constraint != "real":
            yield Bound(name, float(values[is_stuck][0]), is_of_prior=False)


def _edges(parameter: Parameter) -> list[tuple[float, float]]:
    """The bounds that its prior sets, each with the distance within which a value is on it."""
    if parameter.prior is None:
        return []
    low, high = parameter.prior.low, parameter.prior.high
    edges = [edge for edge in (low, high) if math.isfinite(edge) and edge != 0]
    return [(edge, NEAR * min(abs(edge), high - low)) for edge in edges]

"""Learned values: `Parameter`, the units in which users give it, and draws from its prior."""

from bayeskern.parameters.draws import (
    Values,
    batch_shape,
    for_each_draw,
    named_parameters,
    prior_sites,
    sample_priors,
    with_values,
)
from bayeskern.parameters.parameter import Parameter, fixed, holds_given_value

__all__ = [
    "Parameter",
    "Values",
    "batch_shape",
    "fixed",
    "for_each_draw",
    "holds_given_value",
    "named_parameters",
    "prior_sites",
    "sample_priors",
    "with_values",
]

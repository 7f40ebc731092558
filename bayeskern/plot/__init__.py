"""Plots, on matplotlib. Each draws on the axes `ax`, or on a new figure, and returns the axes."""

from bayeskern.plot.checks import calibration, comparison, loss
from bayeskern.plot.explanations import explanation
from bayeskern.plot.kernels import kernel, prior_samples
from bayeskern.plot.maps import map
from bayeskern.plot.predictions import components, fit
from bayeskern.plot.relevance import effects, weights

__all__ = [
    "calibration",
    "comparison",
    "components",
    "effects",
    "explanation",
    "fit",
    "kernel",
    "loss",
    "map",
    "prior_samples",
    "weights",
]

"""Likelihoods, p(y | f). Those that plugins register appear here too, under their class names."""

from functools import partial as _partial

from bayeskern import registry as _registry
from bayeskern.likelihoods.additive import Additive, Gaussian
from bayeskern.likelihoods.base import Likelihood
from bayeskern.likelihoods.box_cox import BoxCox
from bayeskern.likelihoods.classes import Bernoulli, Softmax

__all__ = ["Additive", "Bernoulli", "BoxCox", "Gaussian", "Likelihood", "Softmax"]
__getattr__ = _partial(_registry.attribute, "likelihoods")
__dir__ = _partial(_registry.names, "likelihoods", __all__)

"""p(y | f). Latent values have shape (..., rows, outputs)."""

from bayeskern.likelihoods.additive import Additive, Gaussian, StudentT, with_known_noise
from bayeskern.likelihoods.base import Likelihood, Observed
from bayeskern.likelihoods.classes import Bernoulli, Softmax
from bayeskern.likelihoods.counts import Poisson
from bayeskern.likelihoods.regression import Regression

__all__ = [
    "Additive",
    "Bernoulli",
    "Gaussian",
    "Likelihood",
    "Observed",
    "Poisson",
    "Regression",
    "Softmax",
    "StudentT",
    "with_known_noise",
]

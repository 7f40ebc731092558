"""p(y | f). Latent values have shape (..., rows, outputs)."""

from bayeskern.models.likelihoods.additive import Additive, Gaussian, StudentT, with_known_noise
from bayeskern.models.likelihoods.base import Likelihood, Observed
from bayeskern.models.likelihoods.classes import Bernoulli, Softmax
from bayeskern.models.likelihoods.counts import Poisson
from bayeskern.models.likelihoods.regression import Regression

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

"""Likelihoods for outliers, varying noise, counts, amounts, lifetimes, proportions and ordered classes."""

import bayeskern as bk
from bayeskern_likelihoods.counts import NegativeBinomial, Poisson
from bayeskern_likelihoods.heteroscedastic import Heteroscedastic
from bayeskern_likelihoods.ordinal import Ordinal
from bayeskern_likelihoods.positive import Gamma, Weibull
from bayeskern_likelihoods.proportions import Beta, Binomial
from bayeskern_likelihoods.student_t import StudentT


@bk.hookimpl
def bayeskern_likelihoods() -> list[type]:
    return [Poisson, StudentT, NegativeBinomial, Gamma, Weibull, Beta, Binomial, Heteroscedastic, Ordinal]

"""Likelihoods for outliers and for counts."""

import bayeskern as bk
from bayeskern_likelihoods.poisson import Poisson
from bayeskern_likelihoods.student_t import StudentT


@bk.hookimpl
def bayeskern_likelihoods() -> list[type]:
    return [Poisson, StudentT]

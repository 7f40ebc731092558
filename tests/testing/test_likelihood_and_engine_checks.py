"""The kit passes every likelihood and engine that we ship, and names each planted fault."""

import pytest
import torch
from conftest import with_slow
from torch.distributions import Exponential, Normal

import bayeskern as bk
from bayeskern.testing import check_engine, check_likelihood

SLOW_LIKELIHOODS = {"Beta", "Binomial", "Gamma", "Heteroscedastic", "NegativeBinomial", "Ordinal", "Weibull"}


def shipped(kind):
    module = getattr(bk, kind)
    return [name for name in bk.available(kind) if getattr(module, name).__module__.startswith("bayeskern")]


@pytest.mark.parametrize("name", with_slow(shipped("likelihoods"), SLOW_LIKELIHOODS))
def test_every_likelihood_passes(name):
    check_likelihood(getattr(bk.likelihoods, name)())


CHEAPER = {
    "NUTS": {"n_samples": 30, "warm_up": 30, "max_tree_depth": 4},
    "Vecchia": {"n_neighbors": 12},
    "Features": {"n_features": 64},
}


@pytest.mark.parametrize("name", with_slow(shipped("engines"), set(shipped("engines")) - {"Exact"}))
def test_every_engine_passes(name):
    check_engine(getattr(bk.engines, name)(**CHEAPER.get(name, {})))


class Waiting(bk.Likelihood):
    def distribution(self, f):
        return Exponential((-f).exp())


class SumsItsRows(Waiting):
    def distribution(self, f):
        return Exponential((-f).exp().sum(-2))


class UnderratesTheVariance(Waiting):
    def expected_log_prob(self, y, mean, variance):
        return -mean - y * (variance / 8 - mean).exp()


class ClaimsToBeLinear(Waiting):
    is_linear = True


class HasAnotherMarginal(Waiting):
    def marginal(self, mean, variance):
        return Exponential((-mean - 0.1).exp())


class SamplesTheMean(Waiting):
    def sample(self, f, generator):
        return f.exp()


@pytest.mark.parametrize(
    ("faulty", "title"),
    [
        (SumsItsRows, "shapes"),
        (UnderratesTheVariance, "expectation"),
        (ClaimsToBeLinear, "prediction"),
        (HasAnotherMarginal, "prediction"),
        (SamplesTheMean, "sampling"),
    ],
)
def test_a_faulty_likelihood_is_named(faulty, title):
    with pytest.raises(AssertionError, match=f"{faulty.__name__} fails the {title} check"):
        check_likelihood(faulty())


class Spread(bk.Likelihood):
    n_latent = 2

    def distribution(self, f):
        return Normal(f[..., 0], (f[..., 1] - 1).exp())


@pytest.mark.parametrize("likelihood", [Waiting, Spread])
def test_a_likelihood_of_one_method_passes(likelihood):
    check_likelihood(likelihood())


class NeverStops(bk.engines.Exact):
    def train(self, model, x, y, run):
        pass


class Overconfident(bk.engines.Exact):
    def train(self, model, x, y, run):
        super().train(model, x, y, run)
        with torch.no_grad():
            model.likelihood.parameter("noise_variance").raw -= 12
            for weight in model.kernel._weight_parameters:
                weight.raw -= 12


@pytest.mark.parametrize(("faulty", "title"), [(NeverStops, "report"), (Overconfident, "coverage")])
def test_a_faulty_engine_is_named(faulty, title):
    with pytest.raises(AssertionError, match=f"{faulty.__name__} fails the GPRegressor {title} check"):
        check_engine(faulty())


@pytest.mark.parametrize(("check", "cls"), [(check_likelihood, Waiting), (check_engine, NeverStops)])
def test_a_class_is_not_an_instance(check, cls):
    with pytest.raises(AssertionError, match="needs an instance"):
        check(cls)

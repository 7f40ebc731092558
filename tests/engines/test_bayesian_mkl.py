import numpy as np
import pandas as pd
import pytest
import torch
from conftest import elbo
from pyro.infer import MCMC, NUTS
from scipy import special, stats

import bayeskern as bk
from bayeskern.engines.weights import PRIORS
from bayeskern.kernels import RBF, Linear

NOISE = 0.1
_rng = np.random.default_rng(1)
X = _rng.uniform(-3, 3, size=(60, 2))
KERNELS = {"first": RBF(bk.fixed(0.5)).on(0), "second": RBF(bk.fixed(0.5)).on(1)}
GRAMS = np.stack([kernel.gram(X) for kernel in KERNELS.values()])
y = _rng.multivariate_normal(np.zeros(60), GRAMS[0] + 0.3 * GRAMS[1] + NOISE * np.eye(60))
NEW = np.array([[0.0, 0.0], [3.5, -1.0], [8.0, 8.0]])


def fit(**settings):
    """Only the weights are unknown."""
    model = bk.BayesianMKLRegressor(KERNELS, noise_variance=bk.fixed(NOISE), mean="zero", random_state=0)
    return model.set_params(**settings).fit(X, y)


def first_share(fitted, level):
    """The mean and interval of the first kernel's part of the weights. Both kernels have a unit diagonal."""
    weights = fitted.model_.weight_draws(8192).numpy(force=True)
    share = weights[:, 0] / weights.sum(1)
    return share.mean(), *np.quantile(share, [(1 - level) / 2, (1 + level) / 2])


def log_prior(prior, v):
    """The density of log v, written out independently of the package."""
    if prior == "lognormal":
        return stats.norm(-np.log(2), 2).logpdf(np.log(v)).sum(1)
    if prior == "dirichlet":
        total, share = v.sum(1), v[:, 0] / v.sum(1)
        return (
            stats.norm(0, 2).logpdf(np.log(total))
            + stats.beta(0.5, 0.5).logpdf(share)
            + np.log(share - share**2)
        )
    tau = np.exp(np.linspace(-10, 10, 401))
    local = np.sqrt(v)[:, :, None] / tau
    density = (
        (stats.halfcauchy.pdf(local) * local / 2).prod(1) * stats.halfcauchy(scale=0.5**0.5).pdf(tau) * tau
    )
    return np.log(density.sum(1) * 0.05)


def quadrature(prior):
    """Grid weights, their posterior masses, and the log evidence."""
    axis, step = np.linspace(-6, 3, 70, retstep=True)
    v = np.exp(np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2))
    weights = v * np.mean(y**2)
    covariances = torch.tensor(np.einsum("gk,kij->gij", weights, GRAMS) + NOISE * np.eye(60))
    likelihood = torch.distributions.MultivariateNormal(torch.zeros(60).double(), covariances)
    log_joint = likelihood.log_prob(torch.tensor(y)).numpy() + log_prior(prior, v)
    return weights, special.softmax(log_joint), special.logsumexp(log_joint) + 2 * np.log(step)


@pytest.mark.parametrize(
    ("prior", "inference"),
    [
        *(
            pytest.param(prior, "exact", marks=[pytest.mark.slow] * (prior != "dirichlet"))
            for prior in PRIORS
        ),
        pytest.param("dirichlet", "sparse", marks=pytest.mark.slow),
    ],
)
def test_posterior_and_evidence_match_quadrature(prior, inference):
    weights, mass, log_evidence = quadrature(prior)
    fitted = fit(prior=prior, inference=inference)
    assert fitted.fit_report_.converged
    np.testing.assert_allclose(fitted.kernel_weights_, mass @ weights, rtol=0.12)

    share = weights[:, 0] / weights.sum(1)
    order = share.argsort()
    low, high = np.interp([0.05, 0.95], mass[order].cumsum(), share[order])
    found = first_share(fitted, 0.9)
    np.testing.assert_allclose(found[::2], [mass @ share, high], atol=0.025)
    assert found[1] == pytest.approx(low, abs=0.075)  # a Gaussian guide cuts a skewed tail short

    bounds = [-elbo(fitted.model_, *fitted.to_tensors(X, y), 60).loss().item() for _ in range(200)]
    assert -3 * stats.sem(bounds) < log_evidence - np.mean(bounds) < 0.3


@pytest.mark.slow
def test_predictions_average_over_the_posterior():
    weights, mass, _ = quadrature("dirichlet")
    crosses = np.einsum("gk,kij->gij", weights, [kernel.gram(X, NEW) for kernel in KERNELS.values()])
    solved = np.linalg.solve(np.einsum("gk,kij->gij", weights, GRAMS) + NOISE * np.eye(60), crosses)
    means, variances = y @ solved, weights.sum(1)[:, None] + NOISE - (crosses * solved).sum(1)
    distribution = fit().predict_dist(NEW)
    np.testing.assert_allclose(distribution.mean, mass @ means, atol=0.02)
    np.testing.assert_allclose(
        distribution.variance, mass @ (variances + means**2) - (mass @ means) ** 2, rtol=0.1
    )
    # Far from the data, uncertain weights give heavier tails than any one normal has.
    assert distribution.cdf(-3.5 * distribution.stddev)[2] > 2 * stats.norm.cdf(-3.5)


@pytest.mark.slow
def test_posterior_matches_nuts():
    fitted = fit()
    chain = MCMC(NUTS(fitted.model_.model), num_samples=500, warmup_steps=150, disable_progbar=True)
    chain.run(*fitted.to_tensors(X, y))
    shares, total = chain.get_samples()["shares"][:, 0].numpy(), chain.get_samples()["total"].numpy()
    found = first_share(fitted, 0.8)
    np.testing.assert_allclose(found, [shares.mean(), *np.quantile(shares, [0.1, 0.9])], atol=0.05)
    assert fitted.kernel_weights_.sum() == pytest.approx(total.mean() * np.mean(y**2), rel=0.12)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.slow
def test_the_generating_kernel_is_found(prior, rng):
    frame = pd.DataFrame(rng.normal(size=(100, 3)) * [1, 1000, 0.001], columns=["signal", "large", "small"])
    target = np.sin(2 * frame.signal) + 0.1 * rng.normal(size=100)
    kernels = {name: RBF().on(name) for name in frame} | {"linear": Linear()}
    fitted = bk.BayesianMKLRegressor(kernels, prior=prior, random_state=0).fit(frame, target)
    summary = fitted.summary().loc["kernel"]
    assert fitted.kernel_names_ == ["signal", "large", "small", "linear"]
    assert summary.share.sum() == pytest.approx(1)
    assert summary.share["signal"] > 2 * summary.share.drop("signal").sum()
    assert ((summary.low <= summary.share) & (summary.share <= summary.high)).all()


@pytest.mark.slow
def test_a_classifier_finds_its_column(rng):
    rows = rng.normal(size=(200, 2))
    kernels = [RBF(bk.fixed(1.0)).on(0), RBF(bk.fixed(1.0)).on(1)]
    fitted = bk.BayesianMKLClassifier(kernels, n_inducing=24, random_state=0).fit(rows, abs(rows[:, 1]) > 0.7)
    assert fitted.summary().low["kernel", "RBF[1]"] > 0.7


def test_settings_reach_into_a_list_or_a_dict():
    by_name = bk.BayesianMKLRegressor({"a": RBF(), "b": Linear()}).set_params(kernels__a__lengthscale=3.0)
    by_position = bk.BayesianMKLRegressor().set_params(kernels=[Linear(), RBF()], kernels__1__lengthscale=2.0)
    assert by_name.get_params()["kernels__a__lengthscale"] == 3.0
    assert by_position.kernels[1].lengthscale == 2.0
    with pytest.raises(ValueError, match="kernels__c__lengthscale"):
        by_name.set_params(kernels__c__lengthscale=1.0)

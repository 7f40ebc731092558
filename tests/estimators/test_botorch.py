import subprocess
import sys

import pandas as pd
import pytest
import torch
from botorch import acquisition
from botorch.acquisition.multi_objective.parego import qLogNParEGO
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models import ModelList, SingleTaskGP
from botorch.optim import optimize_acqf, optimize_acqf_mixed
from botorch.sampling import SobolQMCNormalSampler
from conftest import MODELS, small, with_slow
from gpytorch import kernels, means
from numpy.testing import assert_allclose
from sklearn.base import is_classifier

import bayeskern as bk

BOUNDS = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)


def sampler(count=64):
    return SobolQMCNormalSampler(torch.Size([count]), seed=0)


@pytest.fixture
def hill(rng):
    X = torch.tensor(rng.uniform(size=(20, 2)))
    return X, 1 - 8 * (X - 0.6).square().sum(1)


@pytest.fixture
def twins(hill):
    """The same GP in both libraries."""
    X, y = hill
    kernel = bk.fixed(1.0) * bk.kernels.RBF(bk.fixed(0.25))
    ours = bk.GPRegressor(kernel, noise_variance=bk.fixed(2**-6), mean="zero").fit(X, y)
    rbf, noise = kernels.RBFKernel().double(), torch.full_like(y, 2**-6)[:, None]
    rbf.lengthscale = 0.25
    peer = SingleTaskGP(
        X, y[:, None], noise, covar_module=rbf, mean_module=means.ZeroMean(), outcome_transform=None
    )
    return ours.to_botorch(), peer.eval()


ACQUISITIONS = {
    "LogEI": (1, lambda m, X: acquisition.LogExpectedImprovement(m, 0.9)),
    "UCB": (1, lambda m, X: acquisition.UpperConfidenceBound(m, 2.0)),
    "qLogEI": (3, lambda m, X: acquisition.qLogExpectedImprovement(m, 0.9, sampler())),
    "qLogNEI": (
        2,
        lambda m, X: acquisition.qLogNoisyExpectedImprovement(
            m, X[:6], sampler(), prune_baseline=False, cache_root=False
        ),
    ),
    "qKG": (2 + 4, lambda m, X: acquisition.qKnowledgeGradient(m, 4, sampler(4))),
    "qNIPV": (2, lambda m, X: acquisition.qNegIntegratedPosteriorVariance(m, X.flip(1))),
}


@pytest.mark.filterwarnings("ignore:Data \\(outcome observations\\) is not standardized")
@pytest.mark.parametrize("name", ACQUISITIONS)
def test_values_are_those_of_botorchs_own_gp_and_have_gradients(name, twins, hill, rng):
    q, make = ACQUISITIONS[name]
    x, direction = (torch.tensor(rng.uniform(size=(5, q, 2)), requires_grad=True) for _ in range(2))
    ours, theirs = (make(model, hill[0]) for model in twins)
    assert_allclose(ours(x).detach(), theirs(x).detach(), rtol=1e-4, atol=1e-6)
    slopes = (torch.autograd.grad(ours(x).sum(), x)[0] * direction).sum((1, 2))
    differences = (ours(x + 1e-6 * direction) - ours(x - 1e-6 * direction)) / 2e-6
    assert_allclose(slopes.detach(), differences.detach(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-3, 1e5])
def test_the_optimiser_finds_the_top_with_a_plugin_kernel_in_any_units(unit, hill):
    class Cauchy(bk.kernels.Stationary):
        def profile(self, r2):
            return 1 / (1 + r2)

    X, y = hill
    model = bk.GPRegressor(Cauchy(), max_steps=30).fit(100 * X, unit * y).to_botorch()
    top, _ = optimize_acqf(acquisition.LogExpectedImprovement(model, unit * y.max()), 100 * BOUNDS, 1, 2, 64)
    assert_allclose(top, 60, atol=3)


@pytest.mark.parametrize("name", with_slow(MODELS, set(MODELS) - {"mkl-exact", "gp-binary"}))
def test_every_model_gives_the_moments_of_its_posterior(name, wave):
    (X, y), model = wave, small(name)
    model.fit(X, y > 0 if is_classifier(model) else y)
    x = torch.tensor(X[:12]).view(2, 2, 3, 3)
    found, expected = model.to_botorch().posterior(x), model.posterior(x)
    assert_allclose(found.mean, expected.mean.view(found.mean.shape), atol=1e-6)
    assert_allclose(found.variance, expected.variance.view(found.mean.shape), rtol=1e-3)
    if found.mean.shape[-1] == 1:
        assert_allclose(found.covariance_matrix, expected.covariance_matrix, atol=1e-5)


def test_several_targets(hill):
    X, y = hill
    Y = torch.stack([y, 1e6 * X[:, 0]], 1) * (1 + torch.randn(20, 2) / 10)
    estimator = bk.GPRegressor(max_steps=10).fit(X, Y)
    model, x = estimator.to_botorch(), X[:6].flip(1)
    mean, deviation = estimator.predict(x, return_std=True)
    assert_allclose(model.posterior(x, observation_noise=True).variance, deviation**2, rtol=1e-5)
    assert_allclose(model.posterior(x, output_indices=[1]).mean, mean[:, 1:])
    total = model.posterior(x, posterior_transform=ScalarizedPosteriorTransform(torch.ones(2).double()))
    assert_allclose(total.mean[:, 0], mean.sum(1))
    seen = model.condition_on_observations(x[:3], Y[:3]).posterior(x[3:])
    assert_allclose(seen.mean, estimator.condition_on(x[:3], Y[:3]).predict(x[3:]), rtol=1e-4)
    singles = ModelList(*(bk.GPRegressor(max_steps=10).fit(X, column).to_botorch() for column in Y.mT))
    for each in (model, singles):
        assert qLogNParEGO(each, X[:5])(x.view(3, 2, 2)).isfinite().all()


def test_correlated_targets_keep_their_correlation(hill):
    X, y = hill
    Y = torch.stack([y, -50 * y], 1) * (1 + torch.randn(20, 2) / 50)
    estimator, x = bk.GPRegressor(outputs="correlated", max_steps=20).fit(X, Y), 2 * X[:3]
    found = estimator.to_botorch().posterior(x).distribution.covariance_matrix
    samples = estimator.sample_y(x, 20_000, noise=False).reshape(6, -1)
    scale = samples.std(1) * samples.std(1)[:, None]
    assert_allclose(found.numpy() / scale, torch.tensor(samples).corrcoef(), atol=0.04)
    assert found[0, 1] / scale[0, 1] < -0.5


def test_counts_are_sampled_as_rates(hill, rng):
    X, y = hill
    estimator = bk.GPRegressor(likelihood="poisson", max_steps=5).fit(X, rng.poisson((y + 1).exp()))
    model, x = estimator.to_botorch(), X[:4].flip(1).requires_grad_()
    samples, rates = sampler(1024)(model.posterior(x)).detach(), estimator.predict(x.detach())
    assert (samples > 0).all()
    assert_allclose(samples.mean(0)[:, 0], rates, rtol=0.01)
    assert_allclose(model.posterior(x).mean.detach()[:, 0], rates)
    acquisition.qLogNoisyExpectedImprovement(model, X)(x[:, None]).sum().backward()
    assert x.grad.isfinite().all() and x.grad.any()
    with pytest.raises(NotImplementedError, match="qLogNEI"):
        model.fantasize(x, sampler())


@pytest.mark.slow
def test_categories_are_searched_by_their_codes(hill):
    frame = pd.DataFrame({"x": hill[0][:, 0], "kind": ["a", "b"] * 10})
    y = (frame.kind == "b") - 4 * (frame.x - 0.5) ** 2
    model = bk.GPRegressor(max_steps=30).fit(frame, y)
    x, _ = model.to_tensors(frame, y)
    choices, bounds = [{1: code} for code in x[:2, 1].tolist()], torch.stack(x.aminmax(dim=0))
    top, _ = optimize_acqf_mixed(acquisition.PosteriorMean(model.to_botorch()), bounds, 1, 2, choices, 16)
    assert top[0, 1] == x[1, 1] and abs(top[0, 0] - 0.5) < 0.05


def test_what_it_cannot_do_is_named(hill, monkeypatch):
    with pytest.raises(ValueError, match="reads objects"):
        bk.GPRegressor(bk.kernels.Spectrum(1), max_steps=0).fit(list("abcdefghijk"), range(11)).to_botorch()
    model = bk.GPRegressor(max_steps=0).fit(*hill)
    with pytest.raises(ValueError, match=r"\(\.\.\., rows, 2\)"):
        model.to_botorch().posterior(torch.zeros(4, 3))
    monkeypatch.setitem(sys.modules, "botorch", None)
    with pytest.raises(ImportError, match=r"bayeskern\[botorch\]"):
        model.to_botorch()


@pytest.mark.slow
def test_botorch_is_imported_only_when_it_is_asked_for():
    code = "import sys, bayeskern as bk; bk.GPRegressor(); assert 'botorch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)

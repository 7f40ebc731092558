"""`posterior(X)`: one distribution, joint over the rows, batched and differentiable."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import MODELS, small, with_slow
from scipy import stats
from sklearn.base import is_classifier
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import bayeskern as bk
from bayeskern.kernels import RBF

# One of each kind of process, and of each kind of target.
QUICK = {"gp-exact", "gp-iterative", "gp-softmax", "mkl-sparse", "deep", "deep-inducing"}


@pytest.fixture(params=with_slow(MODELS, MODELS.keys() - QUICK))
def model(request):
    return small(request.param)


def test_it_is_scikit_learns_posterior(wave):
    (X, y), new = wave, np.random.default_rng(1).normal(size=(5, 3))
    ours = bk.GPRegressor(2.0 * RBF(1.5), noise_variance=0.1, mean="zero", max_steps=0).fit(X, y)
    peer = GaussianProcessRegressor(2.0 * kernels.RBF(1.5), alpha=0.1, optimizer=None).fit(X, y)
    mean, covariance = peer.predict(new, return_cov=True)
    for noise in (False, True):
        posterior, expected = ours.posterior(new, noise=noise), covariance + 0.1 * noise * np.eye(5)
        assert (posterior.batch_shape, posterior.event_shape) == ((), (5,))
        np.testing.assert_allclose(posterior.mean, mean, atol=1e-8)
        np.testing.assert_allclose(posterior.covariance_matrix, expected, atol=1e-8)
        np.testing.assert_allclose(posterior.icdf(0.9), stats.norm.ppf(0.9, mean, expected.diagonal() ** 0.5))
        values = mean + np.linspace(-0.2, 0.2, 10).reshape(2, 5)
        density = stats.multivariate_normal(mean, expected).logpdf(values)
        np.testing.assert_allclose(posterior.log_prob(torch.tensor(values)), density, rtol=1e-6)


def test_gradients_in_x_are_the_finite_differences(model, data):
    model.fit(*data)
    x = torch.tensor(data[0][:2] + 0.1, requires_grad=True)

    def statistics(x):
        torch.manual_seed(0)
        posterior = model.posterior(x)
        return torch.stack([posterior.mean, posterior.variance, posterior.rsample()])

    assert torch.autograd.gradcheck(statistics, x, eps=1e-6, atol=1e-4, rtol=1e-3, fast_mode=True)


def test_each_batch_is_predicted_as_if_alone(model, data):
    if isinstance(model.inference, bk.engines.Vecchia):  # correlations use the neighbours of all new rows
        model.set_params(inference__n_prediction_neighbors=len(data[0]))
    model.fit(*data)
    x = torch.tensor(data[0][:12] + 0.1).view(2, 3, 2, 3)
    batches, alone = model.posterior(x), model.posterior(x[1, 2])
    assert (batches.batch_shape, batches.event_shape) == ((2, 3), alone.event_shape)
    assert batches.rsample((4,)).shape == (4, 2, 3, *alone.event_shape)
    for name in ("mean", "variance", "covariance_matrix"):
        torch.testing.assert_close(getattr(batches, name)[1, 2], getattr(alone, name))
    torch.testing.assert_close(batches.icdf(0.2)[1, 2], alone.icdf(0.2))
    samples = batches.sample((4,))
    torch.testing.assert_close(batches.cdf(samples)[3, 1, 2], alone.cdf(samples[3, 1, 2]))
    torch.testing.assert_close(batches.log_prob(batches.mean)[1, 2], alone.log_prob(alone.mean))


@pytest.mark.parametrize("noise", [False, True])
def test_samples_have_its_moments(model, data, noise):
    posterior = model.fit(*data).posterior(data[0][:1] + np.array([[0.1], [0.4]]), noise=noise)
    samples = posterior.sample((20_000,))
    assert ((samples.mean(0) - posterior.mean).abs() <= 0.04 * posterior.stddev + 2e-3).all()
    if not (noise and is_classifier(model)):
        covariance = posterior.covariance_matrix.view(-1, 2, 2)[0]
        sampled = samples.view(len(samples), 2, -1)[..., 0].mT.cov()
        torch.testing.assert_close(sampled, covariance, rtol=0, atol=0.07 * float(covariance.max()))


def test_every_other_prediction_is_read_from_it(model, data):
    X = data[0][:4]
    posterior = model.fit(*data).posterior(X, noise=True)
    if is_classifier(model):
        np.testing.assert_allclose(posterior.mean, model.predict_proba(X))
        return
    np.testing.assert_allclose([posterior.mean, posterior.stddev], model.predict(X, return_std=True))
    np.testing.assert_allclose([posterior.icdf(0.025), posterior.icdf(0.975)], model.predict_interval(X))


def test_predict_dist_keeps_gradients_and_has_quantiles(regressor, wave):
    x = torch.tensor(wave[0][:2] + 0.1, requires_grad=True)
    rows = regressor.fit(*wave).predict_dist(x)
    torch.testing.assert_close(
        rows.cdf(rows.icdf(torch.tensor(0.3).double())), torch.full((2,), 0.3).double()
    )
    level = torch.tensor(0.3).double()
    assert torch.autograd.gradcheck(
        lambda x: regressor.predict_dist(x).icdf(level), x, eps=1e-4, atol=1e-3, rtol=1e-2, fast_mode=True
    )


@pytest.mark.parametrize("likelihood", ["gaussian", "student_t", "poisson"])
def test_several_columns_in_batches(likelihood, wave):
    X, y = wave
    Y = np.round(np.c_[np.exp(y), 100 * np.exp(-y)])
    model = small("gp-sparse").set_params(likelihood=likelihood).fit(X, Y)
    posterior = model.posterior(torch.tensor(X[:6]).view(3, 2, 3), noise=True)
    assert posterior.rsample((5,)).shape == (5, 3, 2, 2)
    mean, covariance = model.predict(X[4:6], return_cov=True)
    np.testing.assert_allclose(posterior.mean[2], mean)
    np.testing.assert_allclose(posterior.covariance_matrix[2].movedim(0, 2), covariance)


def test_a_table_with_text_and_missing_values_takes_tensors_of_its_codes(rng):
    frame = pd.DataFrame({"a": rng.normal(size=40), "shop": ["north", "south"] * 20})
    y = frame.a + (frame.shop == "north")
    frame.loc[3, "a"] = np.nan
    model = bk.BayesianMKLRegressor(max_steps=10, random_state=0).fit(frame, y)
    x = model.to_tensors(frame, y)[0].requires_grad_()
    torch.testing.assert_close(model.posterior(x).mean[4:], model.posterior(frame).mean[4:])
    torch.testing.assert_close(model.posterior(x.detach()).mean[4:], model.posterior(frame).mean[4:])
    with pytest.raises(ValueError, match="need float64"):
        model.posterior(x.float())
    assert torch.autograd.grad(model.posterior(x).mean.sum(), x)[0][:, 0].mean() > 0.5


def test_what_it_cannot_give_is_explained(wave):
    X, y = wave
    model = small("gp-sparse").set_params(likelihood="student_t").fit(X, y)
    with pytest.raises(NotImplementedError, match="Use log_density"):
        model.posterior(X, noise=True).log_prob(torch.tensor(y))
    with pytest.raises(ValueError, match=r"shape \(\.\.\., rows, 3\)"):
        model.posterior(torch.zeros(2, 4, 5))
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.posterior(X).icdf(95)
    with pytest.raises(ValueError, match="infinity"):
        model.posterior(torch.full((2, 4, 3), torch.inf))


@pytest.mark.parametrize("container", [np.array, torch.tensor])
def test_it_does_not_follow_later_changes_to_x(container, wave):
    model, x = small("gp-exact").fit(*wave), container(wave[0][:2])
    posterior = model.posterior(x)
    x += 1
    np.testing.assert_allclose(posterior.mean, model.predict(wave[0][:2]))


def test_a_mixture_of_normals_is_torchs_own(wave):
    rows = small("mkl-exact").fit(*wave).predict_dist(wave[0][:3])
    assert isinstance(rows, torch.distributions.MixtureSameFamily)
    assert rows.component_distribution.loc.shape[0] == 3

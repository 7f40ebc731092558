import numpy as np
import pytest
import torch
from scipy import integrate, stats

import bayeskern as bk
from bayeskern.kernels import RBF
from bayeskern.likelihoods import BoxCox
from bayeskern.likelihoods.box_cox import PowerTransform

X = np.linspace(0, 6, 60)[:, None]
NEW = np.array([[0.7], [3.1], [5.5]])
Y = 20 * np.exp(np.sin(X[:, 0]) + 0.15 * np.random.default_rng(0).normal(size=60))
CENTRE = stats.gmean(Y)


def held(likelihood, unit=1.0, **settings):
    kernel = bk.fixed(0.5 * unit**2) * RBF(bk.fixed(1.3))
    noise = bk.fixed(0.02 * unit**2)
    return bk.GPRegressor(kernel, likelihood=likelihood, noise_variance=noise, max_steps=0, **settings)


@pytest.mark.parametrize("power", [-0.5, 1e-7, 0.4, 1.0, 2.0])
def test_the_transform_is_scipys_and_has_an_inverse_and_a_slope_everywhere(power):
    g = PowerTransform(*torch.tensor([power, 3.0, 0.5, 20.0]).double())
    y = torch.linspace(-5, 40, 91).double().add(0.01).requires_grad_()
    inside = y[(y > 0.5) & (y < 20)].detach()
    np.testing.assert_allclose(g(inside), 3 + 3 * stats.boxcox(inside / 3, power), atol=1e-6)
    torch.testing.assert_close(g.inverse(g(y)), y)
    torch.testing.assert_close(torch.autograd.grad(g(y).sum(), y)[0].log(), g.log_slope(y))


@pytest.mark.parametrize("inference", ["exact", bk.engines.Sparse(60), bk.engines.Vecchia(60)], ids=str)
def test_the_power_zero_is_a_gp_on_the_logarithm(inference):
    model = held(BoxCox(bk.fixed(0.0)), CENTRE, inference=inference).fit(X, Y)
    mean, deviation = held("gaussian").fit(X, np.log(Y)).predict(NEW, return_std=True)
    truth = stats.lognorm(deviation, scale=np.exp(mean))
    np.testing.assert_allclose(model.predict(NEW, return_std=True), [truth.mean(), truth.std()], rtol=1e-3)
    np.testing.assert_allclose(model.predict_interval(NEW), truth.interval(0.95), rtol=1e-3)
    np.testing.assert_allclose(model.log_density(NEW, Y[:3]), truth.logpdf(Y[:3]), rtol=1e-3)
    expected = stats.lognorm(np.sqrt(deviation**2 - 0.02), scale=np.exp(mean + 0.01))
    np.testing.assert_allclose(model.predict_interval(NEW, noise=False), expected.interval(0.95), rtol=1e-3)
    function, at = model.predict_dist(NEW, noise=False), torch.tensor(expected.ppf(0.3))
    np.testing.assert_allclose(function.cdf(at), 0.3, rtol=1e-2)
    np.testing.assert_allclose(function.log_prob(at), expected.logpdf(at), atol=1e-2)


def test_the_evidence_and_the_joint_density_include_the_jacobian():
    weights = np.arange(60) % 3 + 1
    model = held(BoxCox(bk.fixed(0.0)), 20.0).fit(X, Y, weights)
    centre = stats.gmean(Y, weights=weights)
    logs = held("gaussian", 20.0 / centre).fit(X, np.log(Y), weights)
    jacobian = -weights @ np.log(Y)
    assert model.log_marginal_likelihood_ == pytest.approx(logs.log_marginal_likelihood_ + jacobian, abs=1e-3)
    y = torch.tensor([35.0, 22.0, 9.0]).double()
    joint = logs.posterior(NEW, noise=True).log_prob(y.log()) - y.log().sum()
    assert float(model.posterior(NEW, noise=True).log_prob(y)) == pytest.approx(float(joint), abs=1e-4)


def test_the_power_is_learned_in_any_units_and_saved(tmp_path):
    model, other = (bk.GPRegressor(likelihood="box_cox").fit(X, unit * Y) for unit in (1, 1e6))
    assert abs(model.power_) < 0.25
    np.testing.assert_allclose(other.predict(NEW), 1e6 * model.predict(NEW), rtol=1e-4)
    model.save(tmp_path / "model")
    np.testing.assert_allclose(bk.load(tmp_path / "model").predict(NEW), model.predict(NEW))


def test_a_fixed_power_outside_zero_to_one_is_taken_as_it_is():
    likelihood = held(BoxCox(bk.fixed(-2.0)), CENTRE).fit(X, Y).likelihood_
    transformed = likelihood.transformed(torch.tensor(Y)[:, None])[:, 0]
    np.testing.assert_allclose(transformed, CENTRE * (1 + stats.boxcox(Y / CENTRE, -2.0)))


def test_the_inverse_is_finite_below_a_target_that_is_nearly_zero():
    g = PowerTransform(*torch.tensor([1.0, 3.0, 1e-30, 20.0], dtype=torch.float64))
    assert g.inverse(torch.tensor(-2.0).double()) == pytest.approx(-2)


def test_later_targets_of_any_sign_have_a_density():
    model = held(BoxCox(0.3), 5 * CENTRE).fit(X, Y)
    grid = np.linspace(-200, 900, 4000)
    density = np.exp(model.log_density(np.full((len(grid), 1), 4.5), grid))
    assert integrate.trapezoid(density, grid) == pytest.approx(1, abs=5e-3)
    assert model.condition_on([[9.0]], [-1.0]).predict([[9.0]]) < model.predict([[9.0]])


def test_a_new_rows_known_noise_is_in_the_units_of_y():
    model = held(BoxCox(bk.fixed(0.0)), CENTRE).fit(X, Y)
    noisy, quiet = (model.predict(NEW, return_std=True, noise_variance=v)[1] for v in (0.25, 0.0))
    np.testing.assert_allclose(noisy**2 - quiet**2, 0.25, rtol=0.02)
    with pytest.raises(ValueError, match="for each row"):
        bk.GPRegressor(likelihood="box_cox").fit(X, Y, noise_variance=np.ones(60))


def test_targets_that_are_never_positive_are_refused():
    with pytest.raises(ValueError, match="positive targets"):
        bk.GPRegressor(likelihood="box_cox").fit(X, -Y)

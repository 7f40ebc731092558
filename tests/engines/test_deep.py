import numpy as np
import pytest
import torch
from conftest import all_features, elbo
from scipy import stats
from sklearn.datasets import load_diabetes, make_moons
from sklearn.linear_model import BayesianRidge
from sklearn.model_selection import train_test_split
from torch.distributions import Normal, kl_divergence

import bayeskern as bk
from bayeskern.engines.mean_field import Divergence, ProductMoments
from bayeskern.engines.task import FREQUENCIES
from bayeskern.kernels import RBF, ArcCosine, Linear, Matern, Periodic, Polynomial
from bayeskern.kernels.features import Projection, Waves
from bayeskern.training.isolation import isolated


def test_one_fixed_layer_is_bayesian_linear_regression(wave):
    X, y = wave
    kernel = bk.fixed(1.0) * RBF(bk.fixed(1.0))
    settings = {"noise_variance": bk.fixed(0.1), "mean": "zero", "dtype": "float64", "random_state": 0}
    engine = bk.engines.Features(12, frequencies="prior-fixed", last_layer="features")
    fitted = bk.DeepGPRegressor(kernel, hidden=(), inference=engine, **settings).fit(X, y)
    phi = fitted.model_.layers[0].forward(torch.tensor(X)).detach().numpy()
    precision = phi.T @ phi / 0.1 + np.eye(12)
    mean, deviation = fitted.predict(X, return_std=True, noise=False)
    assert fitted.fit_report_.converged
    np.testing.assert_allclose(mean, phi @ np.linalg.solve(precision, phi.T @ y / 0.1), atol=1e-2)
    ratios = deviation**2 / (phi**2 @ (1 / precision.diagonal()))
    np.testing.assert_allclose(np.sort(ratios)[:-1], 1, rtol=0.05)  # the remotest row has more

    evidence = stats.multivariate_normal(cov=phi @ phi.T + 0.1 * np.eye(80)).logpdf(y)
    mean_field_gap = (np.log(precision.diagonal()).sum() - np.linalg.slogdet(precision)[1]) / 2
    bound = -elbo(fitted.model_, *fitted.to_tensors(X, y), 80).loss().item()
    assert bound == pytest.approx(evidence - mean_field_gap, abs=0.05)


@pytest.mark.parametrize("frequencies", FREQUENCIES)
@pytest.mark.slow
def test_depth_learns_a_step(frequencies, rng):
    X = rng.uniform(-1, 1, (1500, 2))
    y = np.sign(X[:, 0] * X[:, 1]) + 0.1 * rng.normal(size=1500)
    settings = {"n_features": 48, "frequencies": frequencies, "max_steps": 700, "random_state": 0}
    shallow, deep = (
        bk.DeepGPRegressor(hidden=hidden, inference=all_features(), **settings)
        .fit(X[:1000], y[:1000])
        .score(X[1000:], y[1000:])
        for hidden in ((), (4,))
    )
    assert 1 - deep < min(0.15, 0.7 * (1 - shallow))


@pytest.mark.parametrize(
    "kernel",
    [RBF(), Matern(1.5) + Linear(), Polynomial(2), ArcCosine(2).on([0, 1]), ArcCosine() @ RBF()],
    ids=repr,
)
@pytest.mark.parametrize(
    ("last_layer", "steps"), [("kernel", 30), pytest.param("features", 250, marks=pytest.mark.slow)]
)
def test_any_kernel_is_a_layer_at_any_depth(kernel, last_layer, steps, wave):
    engine = bk.engines.Features(32, last_layer=last_layer)
    model = bk.DeepGPRegressor(kernel, hidden=(3, 2), inference=engine, max_steps=steps, random_state=0)
    assert model.fit(*wave).score(*wave) > 0.5


def test_given_lengthscales_belong_to_the_first_layer(wave):
    fitted = bk.DeepGPRegressor(RBF([1.0, 50.0]).on([0, 2]), hidden=(4,), max_steps=0).fit(*wave)
    assert fitted.kernel_.lengthscale.tolist() == [1.0, 50.0]
    changed = wave[0] + [0, 100, 0]
    np.testing.assert_array_equal(*(fitted.predict(X, return_std=True)[1] for X in (wave[0], changed)))


@pytest.mark.slow
def test_defaults_converge_on_a_small_table_with_honest_intervals():
    X, new, y, new_y = train_test_split(*load_diabetes(return_X_y=True, scaled=False), random_state=0)
    fitted = bk.DeepGPRegressor(random_state=0).fit(X, y)
    low, high = fitted.predict_interval(new)
    assert fitted.fit_report_.converged
    assert np.mean((low < new_y) & (new_y < high)) > 0.9
    assert fitted.score(new, new_y) > BayesianRidge().fit(X, y).score(new, new_y) - 0.05


@pytest.mark.slow
def test_a_classifier_learns_a_curved_boundary():
    X, new, y, new_y = train_test_split(*make_moons(400, noise=0.15, random_state=0), random_state=0)
    assert (
        bk.DeepGPClassifier(n_features=48, max_steps=600, random_state=0).fit(X, y).score(new, new_y) > 0.95
    )


@pytest.mark.parametrize(
    ("function", "plain", "shapes"),
    [
        (ProductMoments, lambda phi, m, v: (phi @ m, phi**2 @ v), [(4, 3), (3, 2), (3, 2)]),
        (Divergence, lambda m, s: kl_divergence(Normal(m, s), Normal(0, 1)).sum(), [(5,), (5,)]),
        (Waves, lambda phase: torch.cat([phase.cos(), phase.sin()], 1) / 3**0.5, [(4, 3)]),
        (Projection, lambda x, s, w: x * s @ w, [(4, 3), (3,), (3, 5)]),
        (Projection, lambda x, s, w: x * s @ w, [(4, 3), (), (3, 5)]),
    ],
    ids=["moments", "divergence", "waves", "projection", "projection with one scale"],
)
def test_hand_written_gradients(function, plain, shapes, rng):
    tensors = [torch.tensor(rng.uniform(0.1, 2, shape), requires_grad=True) for shape in shapes]
    torch.testing.assert_close(function.apply(*tensors), plain(*tensors))
    assert torch.autograd.gradcheck(function.apply, tensors)
    if function is not ProductMoments:  # which only a fit uses
        assert torch.autograd.gradgradcheck(function.apply, tensors)


class Mirrored(ArcCosine):
    def coordinates(self, x):
        return -super().coordinates(x)


class MirroredRBF(RBF):
    def _coordinates(self, offsets):
        return -super()._coordinates(offsets)


@pytest.mark.parametrize(
    ("kernels", "settings"),
    [
        ((ArcCosine, Mirrored), {"weight_variance": [0.5, 0.0, 2.0], "bias_variance": 0.3}),
        ((ArcCosine, Mirrored), {"degree": 2, "weight_variance": 0.5}),
        ((RBF, MirroredRBF), {"lengthscale": [0.5, 1.0, 2.0]}),
    ],
)
def test_projected_features_are_those_of_the_kernels_own_coordinates(kernels, settings, rng):
    x = torch.tensor(rng.normal(size=(9, 3)), requires_grad=True)
    results = []
    for kind, sign in zip(kernels, (1, -1), strict=True):
        kernel = kind(**settings)
        phi = kernel.random_features(sign * x, 8, random_state=0)(sign * x)
        results.append((phi, *torch.autograd.grad(phi.exp().sum(), [x, *kernel.parameters()])))
    torch.testing.assert_close(*results)


def plain_loss(program, X, y):
    """The negative ELBO of the same draws, from the layers' whole feature maps and torch's distributions."""
    fields = program.frequencies, program.weights
    frequencies, _ = (field.loc + field.scale * torch.randn_like(field.loc) for field in fields)
    layers, inputs = program.layers_at(frequencies, torch.float64), X
    locs, scales = map(program.weights.split, (program.weights.loc, program.weights.scale))
    for layer, loc, scale in zip(layers, locs, scales, strict=True):
        phi = layer.forward(inputs)
        mean, variance = phi @ loc, phi**2 @ scale**2
        hidden = mean + (variance + 1e-12).sqrt() * torch.randn_like(mean)
        inputs = torch.cat([hidden, (X - X.mean(0)) / X.std(0, correction=0)], 1)
    noise = program.likelihood.parameter("noise_variance").value
    fit = Normal(program.mean(X) + mean, noise.sqrt()).log_prob(y[:, None]) - variance / noise / 2
    divergence = sum(kl_divergence(Normal(f.loc, f.scale), Normal(0, 1)).sum() for f in fields)
    left_out = [p for p in program.layers.modules() if isinstance(p, bk.Parameter) and p.is_guessed]
    logs = [p.raw for p in left_out if not p.is_fixed]
    return divergence - fit.sum() + sum(((raw - raw.mean()) ** 2).sum() for raw in logs) / (2 * 1.5**2)


@pytest.mark.parametrize(
    "kernel",
    [ArcCosine(), ArcCosine(2, [1.0, 0.0, 2.0], 0.0), RBF(1.5), Matern() + 0 * RBF() + Periodic() + Linear()],
    ids=repr,
)
def test_the_loss_and_its_gradient_are_the_plain_ones(kernel, wave):
    settings = {"n_features": 24, "max_steps": 5, "dtype": "float64", "device": "cpu", "random_state": 0}
    fitted = bk.DeepGPRegressor(kernel, hidden=(3, 2), inference=all_features(), **settings).fit(*wave)
    program, (X, y) = fitted.model_, fitted.to_tensors(*wave)
    results = []
    for evaluate in (lambda: elbo(program, X, y, 80).loss(), lambda: plain_loss(program, X, y)):
        with isolated(0, X.device):
            loss = evaluate()
        results.append((loss, *torch.autograd.grad(loss, list(program.parameters()))))
    torch.testing.assert_close(*results)


@pytest.mark.cuda
@pytest.mark.parametrize("kernel", [ArcCosine(), RBF() + Linear()], ids=repr)
def test_a_step_never_waits_for_the_gpu(kernel, wave):
    fitted = bk.DeepGPRegressor(kernel, inference=all_features(), max_steps=5, device="cuda").fit(*wave)
    X, y = (tensor.cuda() for tensor in fitted.to_tensors(*wave))
    with isolated(0, X.device):
        torch.cuda.set_sync_debug_mode("error")
        try:
            loss = elbo(fitted.model_, X, y, 80).loss()
            gradients = torch.autograd.grad(loss, list(fitted.model_.parameters()))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.slow
def test_step_features_learn(rng):
    X = rng.uniform(-2, 2, (1200, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1]
    model = bk.DeepGPRegressor(
        ArcCosine(degree=0), inference=all_features(), max_steps=700, random_state=0
    ).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.9

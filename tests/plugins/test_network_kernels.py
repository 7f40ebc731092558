"""`Expectation`, `StochasticNetwork`, `NNGP`, `NTK` and `ArcCosineLimit`."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from torch.nn.functional import elu, gelu, hardtanh

import bayeskern as bk
from bayeskern.kernels import (
    NNGP,
    NTK,
    RBF,
    ArcCosine,
    ArcCosineLimit,
    Expectation,
    Linear,
    StochasticNetwork,
)
from bayeskern.testing import check_kernel

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/networks.json").read_text())
FUNCTIONS = {"erf": torch.erf, "tanh": torch.tanh, "relu": torch.relu}
close = np.testing.assert_allclose


@pytest.fixture
def x(rng):
    return torch.from_numpy(rng.normal(size=(5, 3)))


@pytest.mark.parametrize("case", REFERENCE["expectation"])
@pytest.mark.parametrize(("name", "tolerance"), [("erf", 1e-12), ("tanh", 1e-5)])
def test_reference_values(case, name, tolerance):
    for activation, bound in [(name, tolerance), (FUNCTIONS[name], max(tolerance, 1e-7))]:
        kernel = Expectation(activation, case["weight_variance"], case["bias_variance"])
        assert kernel.gram([case["x"]], [case["x2"]]).item() == pytest.approx(case[name], abs=bound)


def test_relu_is_half_the_arc_cosine_kernel(x):
    expected = ArcCosine(1, 2.0, 0.3).gram(x) / 2
    close(Expectation("relu", 2.0, 0.3).gram(x), expected, rtol=1e-12)
    series = Expectation(torch.relu, 2.0, 0.3).gram(x)
    close(series, expected, atol=1e-4 * expected.max())
    close(series.diagonal(), expected.diagonal(), rtol=1e-12)


@given(st.floats(1e-3, 20), st.floats(1e-3, 20), st.floats(-1, 1))
def test_the_series_matches_the_closed_form_for_a_sine(a, b, c):
    t = c * math.sqrt(a * b)
    value = Expectation(torch.sin).outer(*torch.tensor([a, b, t], dtype=torch.float64))
    assert value.item() == pytest.approx(math.exp(-(a + b) / 2) * math.sinh(t), abs=1e-9)


@pytest.mark.parametrize("variance", [1e-4, 0.3, 10.0, 1e4])
def test_tanh_holds_at_every_variance(variance):
    s = math.sqrt(variance)
    parts = [(0, min(1, 10 / s)), (min(1, 10 / s), 12)]
    square = 2 * sum(
        integrate.quad(lambda z: math.tanh(s * z) ** 2 * stats.norm.pdf(z), *p)[0] for p in parts
    )
    close(Expectation("tanh", variance).gram([[1.0]], [[1.0], [-1.0]]), [[square, -square]], rtol=3e-5)


def test_a_rough_series_warns_and_keeps_equal_and_opposite_points():
    with pytest.warns(UserWarning, match="Hermite series"):
        values = Expectation(torch.tanh, 1e4).gram([[1.0]], [[1.0], [-1.0]])
    close(values, Expectation("tanh", 1e4).gram([[1.0]], [[1.0], [-1.0]]), atol=1e-6)
    with pytest.warns(UserWarning, match="its derivative"):
        NTK(1, torch.relu).gram([[1.0]])


def test_a_kink_away_from_zero():
    for s in (0.5, 0.9, 1.7, 3.0):
        inside = integrate.quad(lambda z, s=s: (s * z) ** 2 * stats.norm.pdf(z), -1 / s, 1 / s)[0]
        expected = inside + 2 * stats.norm.sf(1 / s)
        assert Expectation(hardtanh).gram([[s]]).item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("activation", "slope"),
    [
        ("erf", lambda u: 2 / math.sqrt(math.pi) * torch.exp(-(u**2))),
        ("tanh", lambda u: 1 - torch.tanh(u) ** 2),
        (torch.sin, torch.cos),
    ],
)
def test_the_derivative_in_the_covariance_is_the_kernel_of_the_slope(activation, slope):
    a, b, t = torch.tensor([[1.3], [0.7], [0.5]], dtype=torch.float64)
    (derivative,) = torch.autograd.grad(Expectation(activation).outer(a, b, t.requires_grad_()), t)
    assert derivative.item() == pytest.approx(Expectation(slope).outer(a, b, t).item(), abs=1e-6)


@pytest.mark.parametrize("activation", ["erf", "tanh", torch.sin])
def test_gradients_match_finite_differences(activation, x):
    rows = x[:2].clone().requires_grad_(), x[2:].clone().requires_grad_()
    assert torch.autograd.gradcheck(NTK(1, activation, 1.5, 0.1), rows, atol=1e-7, rtol=1e-6)


@pytest.mark.parametrize("activation", ["tanh", gelu])
def test_autograd_keeps_few_matrices(activation):
    x, kept = torch.randn(37, 2, dtype=torch.float64), set()

    def count(tensor):
        if tensor.shape[-2:] == (37, 37):
            kept.add(tensor.data_ptr())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        Expectation(activation)(x)
    assert len(kept) <= 8


@pytest.mark.parametrize("activation", ["erf", "tanh", "relu", elu])
def test_features_are_units_of_a_layer(activation, x):
    kernel = Expectation(activation, [0.5, 1.0, 2.0], 0.4)
    phi = kernel.random_features(x, 40_000, random_state=0)(x).detach()
    close(phi @ phi.T, kernel.gram(x), atol=0.02 * kernel.gram(x).max())


def wide_network(x, depth, g, weight_variance, bias_variance, width):
    """Of one random network: its output's covariance over the last layer, and its gradients' products."""
    inputs, outputs, h = [], [], x.float().requires_grad_()
    for size in [width] * depth + [1]:
        inputs.append(h * math.sqrt(weight_variance / h.shape[1]))
        outputs.append(inputs[-1] @ torch.randn(h.shape[1], size) + bias_variance**0.5 * torch.randn(size))
        h = g(outputs[-1])
    deltas = torch.autograd.grad(outputs[-1].sum(), outputs)
    # A row's gradient in a layer's weights is the outer product of its input and its delta.
    tangent = sum((u @ u.T + bias_variance) * (d @ d.T) for u, d in zip(inputs, deltas, strict=True))
    return torch.stack([inputs[-1] @ inputs[-1].T + bias_variance, tangent]).detach()


@pytest.mark.parametrize(("activation", "depth"), [("relu", 3), ("erf", 2), ("tanh", 1), (gelu, 2)])
def test_a_wide_finite_network_agrees(activation, depth, x):
    g = FUNCTIONS.get(activation, activation)
    finite = sum(wide_network(x, depth, g, 1.8, 0.2, 768) for _ in range(30)) / 30
    for kernel, matrix in zip((NNGP, NTK), finite.numpy(), strict=True):
        expected = kernel(depth, activation, 1.8, 0.2).gram(x)
        assert np.linalg.norm(matrix - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("depth", [1, 4, 300])
def test_each_relu_layer_adds_as_much_to_the_tangent_kernel(depth, x):
    covariance = NNGP(depth, "relu", 2.0).gram(x).diagonal()
    close(covariance, 2 * x.square().mean(1), rtol=1e-11)
    close(NTK(depth, "relu", 2.0).gram(x, x.clone()).diagonal(), (depth + 1) * covariance, rtol=1e-11)


def test_equal_points_stay_equal_in_a_chaotic_network(rng):
    x = rng.normal(size=(8, 100))
    for kernel in (NNGP(200, "erf", 9.0), Expectation("erf", 9.0).iterate(200)):
        close(kernel.gram(x, x[::-1])[:, ::-1].diagonal(), kernel.diag(x).detach(), rtol=1e-12)


def test_a_stochastic_layer_matches_monte_carlo(rng):
    x, alpha = torch.tensor([[1.0, -0.5], [0.6, 0.9]], dtype=torch.float64), 0.7
    w, v = torch.from_numpy(rng.normal(size=(2, 400_000, 2)))
    covariance = (1 + 2 * alpha) * torch.exp(-alpha * (w - v).square().sum(1) / 2)
    s = (torch.erf(x @ w.T) * covariance) @ torch.erf(v @ x.T) / len(w)
    lengths = (1 + 2 * s.diagonal()).sqrt()
    expected = 2 / math.pi * torch.asin(2 * s / torch.outer(lengths, lengths))
    close(StochasticNetwork(alpha=alpha).gram(x), expected, atol=3e-3)


@pytest.mark.parametrize("activation", ["erf", "relu"])
def test_stochastic_layers_compose_as_alpha_grows(activation, x):
    layers = Expectation(activation) @ Expectation(activation, 0.5).iterate(2)
    close(StochasticNetwork(3, activation, alpha=1e9).gram(x), layers.gram(x), rtol=1e-6)
    close(StochasticNetwork(1, activation).gram(x), Expectation(activation).gram(x))


@pytest.mark.parametrize("degree", range(5))
def test_the_limit_is_what_iteration_approaches(degree, x):
    assert ArcCosineLimit(degree).correlation == pytest.approx(REFERENCE["limit_correlation"][str(degree)])
    x = torch.cat([x, 2 * x[:1], -x[:1], 0 * x[:1]])
    deep = ArcCosine(degree).iterate(150)
    expected = (deep if degree == 1 else deep.normalize()).gram(x)
    close(ArcCosineLimit(degree).gram(x), expected, rtol=3e-3 if degree == 1 else 1e-9)


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from(list(FUNCTIONS)), st.integers(1, 3), st.integers(-6, 9))
def test_definite_with_finite_gradients_at_any_scale(seed, activation, depth, power):
    x = torch.from_numpy(np.random.default_rng(seed).normal(size=(6, 1 + seed % 3))) * 10.0**power
    x = torch.cat([x, x[:1], -x[:1], 0 * x[:1]]).requires_grad_()
    for family in (NNGP, NTK, StochasticNetwork):
        matrix = family(depth, activation)(x)
        values = torch.linalg.eigvalsh(matrix.detach())
        assert values[0] >= -1e-7 * values[-1]
        assert torch.autograd.grad(matrix.sum(), x)[0].isfinite().all()


@pytest.mark.parametrize(
    "kernel",
    [
        Expectation("tanh", bias_variance=0.2),
        Expectation(torch.nn.ELU(inplace=True)),
        NTK(1, torch.sin, bias_variance=0.1),
        StochasticNetwork(3, "relu") @ RBF(),
        ArcCosineLimit(0),
        ArcCosineLimit(2),
    ],
    ids=lambda kernel: type(kernel).__name__,
)
def test_conformance(kernel, rng):
    check_kernel(kernel, rng.normal(size=(6, 2)))


def test_relu_kernels_do_not_learn_an_amplitude(wave):
    kernel = bk.GPRegressor(NNGP(2, "relu", 2.0, 0.0, 1.0) + Expectation("relu", 1.0), max_steps=3)
    network, layer = kernel.fit(*wave).kernel_.parts
    assert (network.weight_variance, network.lengthscale, layer.weight_variance) == (2, 1, 1)
    assert layer.bias_variance != 1


def test_an_outer_layer_learns(wave):
    model = bk.GPRegressor(Expectation() @ (RBF() + Linear()), max_steps=20).fit(*wave)
    assert model.score(*wave) > 0.95


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Expectation("sigmoid"), "activation must be one of"),
        (lambda: Expectation(torch.nn.GELU), "activation must be one of"),
        (lambda: Expectation(np.tanh), "torch operations"),
        (lambda: Expectation(torch.sum), "shape"),
        (lambda: Expectation(torch.log), "finite"),
        (lambda: Expectation(torch.nn.Softmax(-1)), "each entry alone"),
        (lambda: Expectation(bias_variance=[1, 2]), "one number"),
        (lambda: NNGP(0), "depth must be"),
        (lambda: NTK(weight_variance=[1, 2]), "all layers share"),
        (lambda: NTK(1, lambda u: u.detach()).gram([[1.0]]), "derivative"),
        (lambda: NNGP() @ RBF(), "outer kernel"),
        (lambda: NNGP(lengthscale=[1, 2]).gram(np.eye(3)), "3 columns"),
        (lambda: StochasticNetwork(alpha=0), "alpha must be positive"),
        (lambda: ArcCosineLimit(1.5), "degree must be"),
        (lambda: ArcCosineLimit(51), "at most 50"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()

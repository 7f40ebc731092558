"""The reference values come from the defining integrals, in arbitrary precision."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import integrate

from bayeskern.kernels import RBF, ArcCosine

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/arccosine.json").read_text())
DEGREES = range(5)
AWKWARD = [[1.0, 2.0], [1.0, 2.0], [-1.0, -2.0], [2.0, 4.0], [3.0, 0.0], [0.0, 0.0]]


def value(kernel, x, z):
    return kernel.gram([x], [z]).item()


def stack(degrees):
    kernel = ArcCosine(degrees[0])
    for degree in degrees[1:]:
        kernel = ArcCosine(degree) @ kernel
    return kernel


@pytest.mark.parametrize("n", DEGREES)
def test_angular_function(n):
    peak = REFERENCE["arccos_J"][0]["by_degree"][n]
    for case in REFERENCE["arccos_J"]:
        z = [math.cos(case["theta"]), math.sin(case["theta"])]
        assert math.pi * value(ArcCosine(n), [1, 0], z) == pytest.approx(
            case["by_degree"][n], abs=1e-12 * peak
        )


@pytest.mark.parametrize("n", DEGREES)
@pytest.mark.parametrize("case", REFERENCE["arccos"], ids=lambda case: case["name"])
def test_values_and_gradients(case, n):
    x = torch.tensor([case["x"]], dtype=torch.float64, requires_grad=True)
    z = torch.tensor([case["x2"]], dtype=torch.float64)
    kernel = ArcCosine(n)
    scale = (kernel.diag(x) * kernel.diag(z)).sqrt().item()
    result = kernel(x, z)
    result.backward()
    assert result.item() == pytest.approx(case["value_by_degree"][n], abs=1e-12 * scale)
    assert x.grad.isfinite().all()
    if (expected := case["grad_x_by_degree"][n]) is not None:
        np.testing.assert_allclose(x.grad[0], expected, rtol=0, atol=1e-7 * max(1, scale))


def test_gradient_at_zero_is_the_mean_of_the_one_sided_ones():
    x = torch.zeros(1, 2, dtype=torch.float64, requires_grad=True)
    ArcCosine(1)(x, torch.tensor([[3.0, -1.0]])).backward()
    assert x.grad.tolist() == [[1.5, -0.5]]


@pytest.mark.parametrize("n", DEGREES)
def test_bias(n):
    for case in REFERENCE["arccos_bias"]:
        kernel = ArcCosine(n, case["weight_variance"], case["bias_variance"])
        assert value(kernel, case["x"], case["x2"]) == pytest.approx(case["value_by_degree"][n], rel=1e-11)


@pytest.mark.parametrize("n", DEGREES)
def test_acrbf(n):
    for case in REFERENCE["acrbf"]:
        kernel = ArcCosine(n) @ RBF((2 * case["gamma"]) ** -0.5)
        assert value(kernel, case["x"], case["x2"]) == pytest.approx(case["value_by_degree"][n], rel=1e-11)


@pytest.mark.parametrize("case", REFERENCE["arccos_deep"], ids=lambda case: str(case["degrees"][:6]))
def test_depth(case):
    kernel, rows = stack(case["degrees"]), [case["x"], case["x2"]]
    expected = [[case["k_xx"], case["value"]], [case["value"], case["k_x2x2"]]]
    np.testing.assert_allclose(kernel.gram(rows), expected, rtol=1e-10)
    np.testing.assert_allclose(kernel.diag(rows).detach(), np.diag(expected), rtol=1e-10)
    assert value(kernel.normalize(), *rows) == pytest.approx(case["correlation"], rel=1e-10)


@pytest.mark.parametrize("n", [0, 2, 3, 4])
def test_infinite_depth_limit_is_reached_without_overflow(n):
    x = torch.tensor([[10.0, -5.0], [0.001, 0.002], [10.0, -5.0]], dtype=torch.float64, requires_grad=True)
    matrix = ArcCosine(n).iterate(600).normalize()(x)
    limit = REFERENCE["limit_correlation"][str(n)]
    np.testing.assert_allclose(matrix.detach(), [[1, limit, 1], [limit, 1, limit], [1, limit, 1]], rtol=1e-10)
    matrix.sum().backward()
    assert x.grad.abs().max() < 1e-6


def test_overflow_is_refused_with_its_cure():
    with pytest.raises(ValueError, match="normalize"):
        ArcCosine(2).iterate(15).gram(AWKWARD)


@pytest.mark.parametrize("n", [7, 30])
def test_high_degrees_match_the_integral(n):
    theta = 0.6
    integral, _ = integrate.quad(lambda psi: (math.cos(psi) + math.cos(theta)) ** n, 0, math.pi - theta)
    expected = math.factorial(n) * integral / math.pi
    assert value(ArcCosine(n), [1, 0], [math.cos(theta), math.sin(theta)]) == pytest.approx(
        expected, rel=1e-9
    )


@pytest.mark.parametrize("bias", [None, 0.0, 0.5])
@pytest.mark.parametrize("depth", [1, 3, 5])
@pytest.mark.parametrize("n", range(3))
def test_awkward_rows_have_finite_gradients_in_both_forms(n, depth, bias):
    kernel = ArcCosine(n, bias_variance=bias).iterate(depth)
    x = torch.tensor(AWKWARD, dtype=torch.float64, requires_grad=True)
    matrix, normalized = kernel(x), kernel.normalize()(x)
    lengths = matrix.diagonal().sqrt()
    np.testing.assert_allclose(
        (matrix / lengths / lengths[:, None]).nan_to_num().detach(), normalized.detach(), atol=1e-9
    )
    (matrix.sum() + normalized.sum()).backward()
    assert all(tensor.grad.isfinite().all() for tensor in (x, *kernel.parameters()))


def test_equal_rows_stay_equal_in_a_cross_matrix_at_depth(rng):
    X = 100 * rng.normal(size=(50, 40))
    for inner in (ArcCosine(0), ArcCosine(1).normalize(), RBF(300.0)):
        matrix = (ArcCosine(0).iterate(5) @ inner).gram(X, X.copy())
        np.testing.assert_allclose(np.diag(matrix), 1, rtol=0, atol=1e-12)

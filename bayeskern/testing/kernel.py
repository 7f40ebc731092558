"""`check_kernel`."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bayeskern.binding import bind, differentiable_tensors
from bayeskern.kernels.base import AlgebraError, Kernel, encodes
from bayeskern.kernels.composite import Composite
from bayeskern.kernels.reading import read
from bayeskern.kernels.sampler import Sampler
from bayeskern.kernels.sum import Sum
from bayeskern.testing.verdicts import (
    TOLERANCE,
    checking,
    close,
    require,
    require_any_device,
    require_instance,
    require_same_pickled,
    require_shape,
)

MOST_ROWS = 40
EXAMPLE_ROWS, EXAMPLE_WIDTHS = 30, (3, *range(1, 65))  # the widths are tried in turn
PULLS = 0.7, 0.95  # how far rows are moved towards their mean, to make them denser
STEP = 1e-6  # of a finite difference
STEP_ERROR, STEP_ROUNDING = 1e-3, 1e-7  # that it may have, relative to the slope and to the value
FEATURE_COUNTS = 32, 2048
# With the larger count, the features' error must be small, or must have shrunk.
SMALL_ERROR, SHRUNK = 0.05, 0.6


def check_kernel(kernel: Kernel, X: Any = None) -> None:
    """Raise an `AssertionError` that names the first property which `kernel` breaks. It is not changed.

    Parameters
    ----------
    kernel : Kernel
        An instance.
    X : table, optional
        A few rows of inputs: by default what the kernel's method `examples()` returns, if it has one, and
        otherwise random numbers. Give it if the kernel names columns, or needs particular values.

    Examples
    --------
    >>> bk.testing.check_kernel(bk.kernels.RBF())
    """
    require_instance(kernel, Kernel)
    name = type(kernel).__name__
    kernel = copy.deepcopy(kernel).cpu().eval()
    X = _example_rows(kernel) if X is None else X
    if any(map(encodes, kernel.modules())) and not isinstance(X, Tensor):
        with checking(name, "encoding"):
            _encoding(kernel, X)
    kernel, x, _ = read(kernel, X)
    x = x[:MOST_ROWS].detach().cpu()
    x = torch.cat([x, x[:2]])  # equal points are where kernels go wrong
    with checking(name, "starting values"):
        kernel = _with_categories(kernel, x)
    for title, check in _CHECKS.items():
        with checking(name, title):
            check(kernel, x)


@torch.no_grad()
def _encoding(kernel: Kernel, X: Any) -> None:
    """A prediction encodes its objects after the fit's, and in another call."""
    old, new = X[: (len(X) + 1) // 2], X[::-1]
    fitted = read(kernel, old)[0]
    close(fitted(new, old), kernel(new, old), "objects that are encoded in two calls do not match")


def _shape(kernel: Kernel, x: Tensor) -> None:
    for left, right in ((x, x), (x[:3], x[:2]), (x[:1], x)):
        require_shape(kernel.forward(left, right), left, right)


def _finite(kernel: Kernel, x: Tensor) -> None:
    require(kernel.forward(x, x).isfinite().all(), "some values are NaN or infinite.")


def _symmetry(kernel: Kernel, x: Tensor) -> None:
    close(
        kernel.forward(x, x),
        kernel.forward(x, x).mT,
        "k(x, z) is not k(z, x), so the matrix is not symmetric",
    )


def _definiteness(kernel: Kernel, x: Tensor) -> None:
    # Some mistakes show only where points are dense, or sparse, relative to the lengthscale.
    for rows in [x] if _reads_codes(kernel, x) else [x, *(x.lerp(x.mean(0), pull) for pull in PULLS)]:
        values = torch.linalg.eigvalsh(kernel.forward(rows, rows).detach())
        require(
            values[0] >= -TOLERANCE * values[-1].abs(),
            f"the matrix is not positive semi-definite; it has the eigenvalue {values[0]:.3g}.",
        )


def _consistency(kernel: Kernel, x: Tensor) -> None:
    part = kernel.forward(x[:2].clone(), x[1:].clone())
    close(part, kernel.forward(x, x)[:2, 1:], "a value depends on the other rows, or on the call")


def _batching(kernel: Kernel, x: Tensor) -> None:
    left, right = torch.stack([x[:3], x[-3:], x[1:4]]), torch.stack([x[1:3], x[:2], x[-2:]])
    one_by_one = torch.stack([kernel.forward(*pair) for pair in zip(left, right, strict=True)])
    close(kernel.forward(left, right), one_by_one, "a batch (..., n, d) differs from its members")


def _diagonal(kernel: Kernel, x: Tensor) -> None:
    close(kernel.diag(x), kernel.forward(x, x).diagonal(), "diag(x) is not the matrix's diagonal")


def _gradient(kernel: Kernel, x: Tensor) -> None:
    moves = not _reads_codes(kernel, x)
    originals = differentiable_tensors(kernel)
    generator = torch.Generator().manual_seed(0)
    weights = torch.rand(len(x), len(x), generator=generator, dtype=x.dtype)

    def total(mask: Tensor, rows: Tensor, *tensors: Tensor) -> Tensor:
        return (mask * bind(kernel, zip(originals, tensors, strict=True)).forward(rows, rows)).sum()

    def gradients(mask: Tensor) -> list[Tensor]:
        leaves = [tensor.detach().requires_grad_() for tensor in (x, *originals)]
        value = total(mask, *leaves) + 0 * leaves[0].sum()
        return list(torch.autograd.grad(value, leaves, materialize_grads=True))

    require(
        all(gradient.isfinite().all() for gradient in gradients(weights)),
        "a gradient is NaN or infinite at equal points. Clamp a squared distance above zero before its root.",
    )
    if any(tensor.dtype != x.dtype for tensor in originals):
        return  # finite differences need float64
    distinct = weights * (x[:, None] != x[None]).any(-1)  # a kink at equal points is allowed
    for position, gradient in list(enumerate(gradients(distinct)))[0 if moves else 1 :]:
        direction = torch.randn(gradient.shape, generator=generator, dtype=x.dtype)
        direction *= x.std(0) if position == 0 else 1
        values = []
        for step in (STEP, -STEP):
            tensors = [tensor.detach() for tensor in (x, *originals)]
            tensors[position] = tensors[position] + step * direction
            values.append(total(distinct, *tensors))
        error = ((values[0] - values[1]) / (2 * STEP) - (gradient * direction).sum()).abs()
        slope, value = (gradient * direction).abs().sum(), total(distinct.abs(), *tensors).abs()
        require(
            error <= STEP_ERROR * slope + STEP_ROUNDING * value,
            f"the gradient in {'a parameter' if position else 'the inputs'} differs from finite differences.",
        )


def _device(kernel: Kernel, x: Tensor) -> None:
    require_any_device(kernel, x, lambda k, rows: k.forward(rows, rows))
    require_any_device(kernel, x, lambda k, rows: k.diag(rows))


def _shortcuts(kernel: Kernel, x: Tensor) -> None:
    matrix, vectors = kernel.forward(x, x), x.new_ones(len(x), 2).cumsum(0).sin()
    close(
        kernel.matvec(x[:3], x, vectors), matrix[:3] @ vectors, "matvec is not the matrix times the vectors"
    )
    if (features := kernel.features(x)) is not None:
        close(features @ features.mT, matrix, "features(x) do not multiply to the matrix")


@torch.no_grad()
def _random_features(kernel: Kernel, x: Tensor) -> None:
    matrix, errors = kernel.forward(x, x), []
    for count in FEATURE_COUNTS:
        maps = (kernel.feature_map(x, count, Sampler(random_state=seed)) for seed in range(3))
        errors.append(sum((phi @ phi.mT - matrix).norm() for phi in (m.forward(x) for m in maps)) / 3)
    allowed = max(SMALL_ERROR * matrix.norm(), SHRUNK * errors[0])
    require(errors[1] <= allowed, "they do not converge to the kernel.")


def _outer(kernel: Kernel, x: Tensor) -> None:
    products = x @ x.mT
    try:
        composed = kernel.outer(products.diagonal()[:, None], products.diagonal()[None], products)
    except AlgebraError:
        return
    close(composed, kernel.forward(x, x), "outer(a, b, t) on a linear kernel is not forward(x, z)")


def _copying(kernel: Kernel, x: Tensor) -> None:
    require_same_pickled(kernel, lambda k: k.forward(x, x))
    for part in kernel.modules():
        if isinstance(part, Kernel) and not isinstance(part, Composite):
            type(part)(**part.get_params(deep=False))  # grid search rebuilds it from its recorded arguments


def _declarations(kernel: Kernel, x: Tensor) -> None:
    for part in kernel.modules():
        if isinstance(part, Kernel) and not isinstance(part, Composite):
            given = part.standardize
            require(given in (None, True, False), f"standardize must be True or False; got {given!r}.")
            require(
                not (given and (part.discrete or (encodes(part) and not part.reads_numbers))),
                "codes and encoded objects are never standardised. Remove `standardize = True`.",
            )


@torch.no_grad()
def _starting_values(kernel: Kernel, x: Tensor) -> None:
    initialised = Sum._of(copy.deepcopy(kernel))._initialised_at(x, 1.0)
    _finite(initialised, x)
    _definiteness(initialised, x)


_CHECKS: dict[str, Callable[[Kernel, Tensor], None]] = {
    "declarations": _declarations,
    "shape": _shape,
    "finite values": _finite,
    "symmetry": _symmetry,
    "definiteness": _definiteness,
    "consistency": _consistency,
    "batching": _batching,
    "diagonal": _diagonal,
    "gradient": _gradient,
    "device": _device,
    "matvec and features": _shortcuts,
    "random features": _random_features,
    "outer kernel": _outer,
    "copying": _copying,
    "starting values": _starting_values,
}


def _example_rows(kernel: Kernel) -> Any:
    """Its own examples, or random rows of the first width that it accepts; codes are small whole numbers."""
    for part in kernel.modules():
        if hasattr(type(part), "examples"):
            return part.examples()  # type: ignore[operator]
    generator = torch.Generator().manual_seed(0)
    candidates = [
        torch.randn(EXAMPLE_ROWS, width, generator=generator, dtype=torch.float64) for width in EXAMPLE_WIDTHS
    ]
    for x in candidates:
        try:
            codes = [position for position, is_code in kernel._column_use(range(x.shape[1])) if is_code]
            x[:, codes] = torch.randint(3, (len(x), len(codes)), generator=generator).double()
            _with_categories(copy.deepcopy(kernel), x).forward(x, x)
        except Exception:
            continue
        return x
    return candidates[0]  # the first check reports the error


def _with_categories(kernel: Kernel, x: Tensor) -> Kernel:
    """A kernel that asks for the number of categories cannot run until it has been told."""
    hooks = {type(part).initialize_categories for part in kernel.modules() if isinstance(part, Kernel)}
    return kernel if hooks == {Kernel.initialize_categories} else kernel._initialised(x, {})


def _reads_codes(kernel: Kernel, x: Tensor) -> bool:
    return any(is_code for _, is_code in kernel._column_use(range(x.shape[1])))

"""Pyro's samples from a module's priors, and copies of the module that read those values."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor, nn

from bayeskern.binding import ModuleT, bind
from bayeskern.parameters.parameter import Parameter

Values = Mapping[Parameter, Tensor]  # each is shaped like its parameter, after any batch dimensions


def sample_priors(module: nn.Module, prefix: str = "") -> Values:
    """A `pyro.sample` for each parameter with a prior, named by its path: `kernel.0.lengthscale`."""
    return {
        part: pyro.sample(name, part.prior.over(part.start)) for name, part in prior_sites(module, prefix)
    }


def prior_sites(module: nn.Module, prefix: str = "") -> list[tuple[str, Any]]:
    return [(name, part) for name, part in named_parameters(module, prefix) if part.prior is not None]


def named_parameters(module: nn.Module, prefix: str = "") -> list[tuple[str, Any]]:
    """Each `Parameter` with its path, from which private names are cleaned: `kernel.weights.0`."""
    return [
        (path.replace("._parts", "").replace("._", "."), part)
        for path, part in module.named_modules(prefix=prefix)
        if isinstance(part, Parameter)
    ]


def with_values(module: ModuleT, values: Values) -> ModuleT:
    """A shallow copy whose parameters read as these values, which have no batch dimensions."""
    return bind(module, ((parameter, Parameter._bound_to(value)) for parameter, value in values.items()))


def batch_shape(values: Values) -> torch.Size:
    return torch.broadcast_shapes(*(v.shape[: v.ndim - p.start.ndim] for p, v in values.items()))


def for_each_draw(module: ModuleT, values: Values, function: Callable[[ModuleT], Tensor]) -> Tensor:
    """`function` of the module at each member of a batch of values, stacked in the batch's shape.

    It is a loop, since `vmap` cannot run a kernel that branches on its values or has its own gradient.
    """
    batch = batch_shape(values)
    whole = {parameter: value.expand(batch + parameter.start.shape) for parameter, value in values.items()}
    draws = ({parameter: value[at] for parameter, value in whole.items()} for at in np.ndindex(*batch))
    results = torch.stack([function(with_values(module, draw)) for draw in draws])
    return results.reshape(batch + results.shape[1:])

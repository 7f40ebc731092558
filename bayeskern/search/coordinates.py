"""A module's parameters as one vector free of units, with a normal prior."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import nn

from bayeskern.parameters import Parameter
from bayeskern.training.isolation import seeded

PRIOR_DRAWS = 1024  # of a parameter's own prior, to which a normal distribution is fitted


class Coordinates:
    """The entries of each learned `Parameter`'s `raw`. Their prior has the mean `centre` and a `spread`."""

    def __init__(self, module: nn.Module, spread: float) -> None:
        self.module: Any = module.requires_grad_(False)
        self.parameters: list[Any] = learned(module)
        ends = np.cumsum([0, *(parameter.start.numel() for parameter in self.parameters)]).tolist()
        self.places = list(map(slice, ends, ends[1:]))
        self.centre, self.spread = np.zeros(ends[-1]), np.full(ends[-1], spread)
        for parameter in self.parameters:
            if parameter.prior is not None:
                with seeded(0, parameter.start.device):
                    self.expect(parameter, parameter.prior.over(parameter.start).sample((PRIOR_DRAWS,)))

    def place(self, parameter: Parameter) -> slice:
        return self.places[self.parameters.index(parameter)]

    def expect(self, parameter: Parameter, values: torch.Tensor) -> None:
        """Take the prior of this `parameter` from a sample of its `values`."""
        raws = np.ma.masked_invalid(parameter._raw_at(values).numpy().reshape(len(values), -1))
        self.centre[self.place(parameter)], self.spread[self.place(parameter)] = raws.mean(0), raws.std(0)

    def moved(self, theta: np.ndarray, parameter: Any, value: Any) -> np.ndarray:
        """A copy of `theta` at which the `parameter` has this `value`, if it can have it."""
        theta = theta.copy()
        if not parameter.is_fixed:
            raw = parameter._raw_at(torch.as_tensor(value, dtype=torch.float64))
            theta[self.place(parameter)] = raw.numpy() if raw.isfinite().all() else 0.0
        return theta

    def at(self, theta: np.ndarray) -> Any:
        """The module itself, which holds these values until the next call."""
        for parameter, place in zip(self.parameters, self.places, strict=True):
            parameter.raw.numpy().flat[:] = theta[place]
        return self.module

    def copy_at(self, theta: np.ndarray) -> Any:
        """A copy that has these values as if the user had given them."""
        twin = copy.deepcopy(self.at(theta)).requires_grad_(True)
        for parameter in learned(twin):
            parameter._move_to(parameter.value.detach())
            parameter.is_guessed = False
        return twin


def learned(*modules: nn.Module) -> list[Any]:
    """The modules' parameters that are not fixed, each once."""
    parts: Iterable[nn.Module] = dict.fromkeys(part for module in modules for part in module.modules())
    return [part for part in parts if isinstance(part, Parameter) and not part.is_fixed]

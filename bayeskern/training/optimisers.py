"""Pyro optimisers that take a factor on their learning rate."""

import copy
import inspect
from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor
from torch.optim.adam import adam

from bayeskern import checks
from bayeskern.training.schedule import Schedule

LEAST_DECAY = 0.1  # a fit whose optimiser has cut its own rate by more does not count as converged
EPS = 1e-4  # gradients are in nats; with less, Adam turns their rounding into steps that depend on the units
USUAL_RATE = 1e-3  # Adam's


class FusedAdam(PyroOptim):
    """One call of torch's fused Adam for all the parameters that share a rate. Pyro's makes one for each.

    It does without torch's `Optimizer`, whose first use spends a second importing a compiler.
    """

    def __init__(self, by_factor: dict[float, list[Tensor]], schedule: Schedule) -> None:
        settings = {"beta1": schedule.betas[0], "beta2": schedule.betas[1], "eps": EPS, "weight_decay": 0.0}
        super().__init__(torch.optim.Adam, settings | {"fused": True, "amsgrad": False, "maximize": False})
        self._by_rate = {
            factor * schedule.rate: [
                (p, torch.zeros_like(p), torch.zeros_like(p), p.new_zeros((), dtype=torch.float32))
                for p in group
            ]
            for factor, group in by_factor.items()
        }

    def __call__(self, params: Any, rate_factor: float = 1.0) -> None:
        for rate, group in self._by_rate.items():
            if reached := [(p, p.grad, *moments) for p, *moments in group if p.grad is not None]:
                values, gradients, means, squares, counts = map(list, zip(*reached, strict=True))
                lr = rate * rate_factor
                adam(values, gradients, means, squares, [], counts, lr=lr, **self.pt_optim_args)

    def moments(self) -> list[Tensor]:
        return [moment for group in self._by_rate.values() for _, *moments in group for moment in moments]


class Damped(PyroOptim):
    """A fresh copy of the user's optimiser, of whose steps only a part is taken."""

    def __init__(self, optimizer: PyroOptim) -> None:
        self._optimizer = copy.deepcopy(optimizer)

    def __call__(self, params: Any, rate_factor: float = 1.0) -> None:
        reached = [parameter for parameter in params if parameter.grad is not None]
        before = [parameter.clone() for parameter in reached]
        self._optimizer(reached)
        for parameter, start in zip(reached, before, strict=True):
            parameter.lerp_(start, 1 - rate_factor)


def learning_rate(optimizer: PyroOptim) -> float:
    """The rate that it starts with; or Adam's usual one, if its settings do not tell."""
    settings = optimizer.pt_optim_args if isinstance(optimizer.pt_optim_args, dict) else {}
    default = inspect.signature(optimizer.pt_optim_constructor).parameters.get("lr")
    return checks.number("The optimizer's lr", settings.get("lr", default.default if default else USUAL_RATE))


def has_died_away(optimizer: PyroOptim | None, steps: int) -> bool:
    """Whether a decay such as `ClippedAdam`'s has shrunk the steps, which levels the loss off anywhere."""
    settings = getattr(optimizer, "pt_optim_args", None)
    return isinstance(settings, dict) and settings.get("lrd", 1.0) ** steps < LEAST_DECAY

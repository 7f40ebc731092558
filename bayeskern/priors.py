"""Priors kept as a name and plain numbers, so that they pickle and move between devices."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro.distributions as dist
from torch import Tensor
from torch.distributions import Distribution

from bayeskern.constants import constant


@dataclass(frozen=True)
class Prior:
    family: str
    arguments: dict[str, Any]
    low: float = -np.inf
    high: float = np.inf
    is_assumed: bool = False  # by an engine, for one fit

    @classmethod
    def of(cls, prior: "Distribution | Prior") -> "Prior":
        if isinstance(prior, Prior):
            return prior
        family = getattr(dist, type(prior).__name__, None) if isinstance(prior, Distribution) else None
        names = [] if family is None else list(inspect.signature(family.__init__).parameters)[1:]
        values = {name: getattr(prior, name, None) for name in names if name != "validate_args"}
        numeric = {name: value.tolist() for name, value in values.items() if isinstance(value, Tensor)}
        if not values or numeric.keys() != values.keys() or prior.event_shape or prior.support.is_discrete:  # type: ignore[union-attr]
            raise TypeError(
                "A prior must be a continuous, univariate torch or Pyro distribution of a standard family, "
                f"such as LogNormal(0, 1) or Gamma(2, 1); got {prior!r}."
            )
        low = np.max(np.asarray(getattr(prior.support, "lower_bound", -np.inf)))
        high = np.min(np.asarray(getattr(prior.support, "upper_bound", np.inf)))
        return cls(type(prior).__name__, numeric, float(low), float(high))

    def over(self, value: Tensor) -> Distribution:
        """The prior of a whole tensor shaped like `value`, its entries independent."""
        arguments = {
            name: constant(numbers, value.dtype, value.device) for name, numbers in self.arguments.items()
        }
        return getattr(dist, self.family)(**arguments).expand(value.shape).to_event()

    def __repr__(self) -> str:
        return f"{self.family}({', '.join(f'{k}={rounded(v)}' for k, v in self.arguments.items())})"


def rounded(numbers: Any) -> Any:
    """Nested lists of numbers, cut to six digits for display."""
    return [rounded(number) for number in numbers] if isinstance(numbers, list) else float(f"{numbers:.6g}")

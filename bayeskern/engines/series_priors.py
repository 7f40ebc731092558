"""The hierarchy of the default model on dates, in which some values have priors of their own."""

import math
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from bayeskern.engines.hierarchy import Hierarchy
from bayeskern.parameters import Parameter

FIRST_DEVIATION = 0.4  # where the prior's is 1; a short series leaves most values nearly that uncertain


class SeriesPriors(Hierarchy):
    """A value that was given is normal around its start, by one typical change. The others are pooled.

    With `draws_noise`, the likelihood's parameters are among them.
    """

    evens_out_draws = True
    draws_noise: bool
    is_given: Tensor

    def __init__(self, model: Any, draws_noise: bool) -> None:
        vars(self)["draws_noise"] = draws_noise
        super().__init__(model)
        given = torch.tensor([not parameter.is_guessed for parameter in self.members(model)])
        self.register_buffer("is_given", given[self.groups])
        self.log_scale.detach().masked_fill_(self.is_given, math.log(FIRST_DEVIATION))
        if given.all():
            self.centres.freeze()
            self.spreads.freeze()

    def members(self, model: Any) -> list[Any]:  # type: ignore[override]
        parts = model.likelihood.modules() if self.draws_noise else ()
        return super().members(model) + [p for p in parts if isinstance(p, Parameter) and not p.is_fixed]

    def prior(self) -> Any:
        if self.centres.is_fixed:
            return dist.Normal(torch.zeros_like(self.log_scale), torch.ones_like(self.log_scale))
        pooled = super().prior()
        centres = pooled.loc.masked_fill(self.is_given, 0.0)
        return dist.Normal(centres, pooled.scale.masked_fill(self.is_given, 1.0))

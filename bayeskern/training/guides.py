"""A guide of the user's own, in place of a model's."""

from typing import Any

import torch
from pyro import poutine
from pyro.poutine.util import prune_subsample_sites
from torch import Tensor

CURE = "Give a function of the model, such as pyro.infer.autoguide.AutoNormal or `lambda model: my_guide`."


class UsersGuide:
    """`make(model)` gives the guide. A first call on these `arguments` finds its sites and parameters.

    During that call the model's sites hold a draw from the `program`'s own guide, where an autoguide starts.
    """

    def __init__(self, make: Any, program: Any, *arguments: Any) -> None:
        self._arguments, self._sites = arguments, list(latent_values(program.model, *arguments))
        if not self._sites:
            raise ValueError(
                "This model has no sample sites for a guide to learn. Give a Parameter a prior, "
                "or leave `guide` out."
            )
        with torch.no_grad():
            start = poutine.trace(program.guide).get_trace(*arguments)
        for name in self._sites:
            start.nodes[name]["value"] = start.nodes[name]["value"].clone()
        models = [poutine.replay(program.model, start)]
        try:
            self._guide = make(lambda *data, **named: models[-1](*data, **named))
        except TypeError as error:
            raise TypeError(f"guide={make!r} does not take a model alone. {CURE}") from error
        if not callable(self._guide):
            raise TypeError(f"guide={make!r} returned {self._guide!r} for the model. {CURE}")
        with poutine.trace(param_only=True) as capture:
            drawn = latent_values(self._guide, *arguments)
        models.append(program.model)
        if lacking := [name for name in self._sites if name not in drawn]:
            raise ValueError(f"The guide must sample each of the sites {self._sites}; it lacks {lacking}.")
        self.parameters = [site["value"].unconstrained() for site in capture.trace.nodes.values()]

    def __call__(self, *arguments: Any) -> Any:
        return self._guide(*arguments)

    @torch.no_grad()
    def samples(self, count: int) -> dict[str, Tensor]:
        draws = [latent_values(self._guide, *self._arguments) for _ in range(count)]
        return {name: torch.stack([draw[name] for draw in draws]) for name in self._sites}


def latent_values(program: Any, *arguments: Any) -> dict[str, Tensor]:
    trace = prune_subsample_sites(poutine.trace(program).get_trace(*arguments))
    return {name: site["value"] for name, site in trace.iter_stochastic_nodes()}

"""Pyro's `TraceMeanField_ELBO`, without its read-back of the loss or the densities that it never uses."""

from typing import Any, NamedTuple, Protocol

from pyro import poutine
from torch import Tensor
from torch.distributions import kl_divergence


class Program(Protocol):
    def model(self, X: Tensor, y: Tensor, rows: int) -> Any: ...

    def guide(self, X: Tensor, y: Tensor, rows: int) -> None: ...


class Elbo(NamedTuple):
    fit: Tensor
    divergence: Tensor | float
    returned: Any  # by the model

    def loss(self, divergence_weight: float = 1.0) -> Tensor:
        return divergence_weight * self.divergence - self.fit


def elbo(program: Program, X: Tensor, y: Tensor, rows: int) -> Elbo:
    guide = poutine.trace(program.guide).get_trace(X, y, rows)
    model = poutine.trace(poutine.replay(program.model, trace=guide)).get_trace(X, y, rows)
    fit: Any = 0.0
    divergence: Any = 0.0
    for name in model.observation_nodes:
        site = model.nodes[name]
        fit = fit + site["scale"] * site["fn"].log_prob(site["value"])
    for name, site in guide.iter_stochastic_nodes():
        if site["infer"].get("is_auxiliary"):
            divergence = divergence + site["fn"].log_prob(site["value"])
        else:
            divergence = divergence + kl_divergence(site["fn"], model.nodes[name]["fn"])
    return Elbo(fit, divergence, model.nodes["_RETURN"]["value"])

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
    observed = [model.nodes[name] for name in model.observation_nodes]
    fits = [site["scale"] * site["fn"].log_prob(site["value"]) for site in observed]
    divergences = [
        site["fn"].log_prob(site["value"])
        if site["infer"].get("is_auxiliary")
        else kl_divergence(site["fn"], model.nodes[name]["fn"])
        for name, site in guide.iter_stochastic_nodes()
    ]
    return Elbo(_total(fits), _total(divergences), model.nodes["_RETURN"]["value"])


def _total(terms: list[Any]) -> Any:
    """`sum`, without the tensor operation that adds its starting zero."""
    return sum(terms[1:], terms[0]) if terms else 0.0

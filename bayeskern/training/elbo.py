"""Pyro's `TraceMeanField_ELBO`, without its read-back of the loss or the densities that it never uses."""

from typing import Any, NamedTuple

from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.infer import TraceMeanField_ELBO
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor, nn

from bayeskern.training.divergences import divergence


class Bound(NamedTuple):
    """The ELBO is `fit` − `divergence`."""

    fit: Tensor
    divergence: Tensor | float

    def loss(self, kl_weight: float = 1.0) -> Tensor:
        return (self.divergence if kl_weight == 1 else kl_weight * self.divergence) - self.fit


class ELBO(TraceMeanField_ELBO):
    """A guide's distribution that offers `collapse` is not sampled, since its model integrates it out.

    `collapsed` lists those of the last evaluation. The backward pass leaves their natural gradients on them.
    """

    kl_weight = 1.0
    collapsed: list[Any]

    def bound(self, model: Any, guide: Any, *arguments: Any) -> Bound:
        with _Shortcuts() as shortcuts:
            guide_trace = poutine.trace(guide).get_trace(*arguments)
            priors = poutine.trace(poutine.replay(model, trace=guide_trace)).get_trace(*arguments)
        self.collapsed = shortcuts.collapsed
        observed = [priors.nodes[name] for name in priors.observation_nodes]
        fits = [_summed(site["fn"].log_prob(site["value"]), site) for site in observed]
        divergences = [
            _summed(divergence(site["fn"], priors.nodes.get(name, {}).get("fn"), site["value"]), site)
            for name, site in guide_trace.iter_stochastic_nodes()
            if not site_is_subsample(site)
        ]
        return Bound(_total(fits), _total(divergences))

    def differentiable_loss(self, model: Any, guide: Any, *arguments: Any) -> Tensor:
        return self.bound(model, guide, *arguments).loss()

    def loss_and_grads(self, model: Any, guide: Any, *arguments: Any) -> Tensor:
        """The gradient is at `kl_weight`, and the loss at full weight. It stays on the device."""
        bound = self.bound(model, guide, *arguments)
        if (loss := bound.loss(self.kl_weight)).requires_grad:
            loss.backward()
        return (loss if self.kl_weight == 1 else bound.loss()).detach()


class _Shortcuts(Messenger):
    def __init__(self) -> None:
        super().__init__()
        self.collapsed: list[Any] = []

    def _pyro_expose(self, message: Any) -> None:
        message["done"] = True  # our optimisers hold the parameters themselves

    def _pyro_post_param(self, message: Any) -> None:
        if not isinstance(message["value"].unconstrained(), nn.Parameter):
            raise TypeError(
                f"pyro.param({message['name']!r}) would be neither trained nor saved. Make it an "
                "attribute of the model: a torch.nn.Parameter or a bayeskern.Parameter."
            )

    def _pyro_sample(self, message: Any) -> None:
        if hasattr(q := message["fn"], "collapse"):
            message["value"] = q.collapse()
            self.collapsed.append(q)


def _summed(values: Tensor, site: Any) -> Tensor:
    values = scale_and_mask(values, site["scale"], site["mask"])
    return values.sum() if values.ndim else values


def _total(terms: list[Any]) -> Any:
    """`sum`, without the tensor operation that adds its starting zero."""
    return sum(terms[1:], terms[0]) if terms else 0.0

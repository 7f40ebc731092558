"""Any program under an outer plate, as Pyro's `vectorize_particles` and `Predictive(parallel=True)` make.

The program is run for each particle alone, as far as its next latent site. That site is then sampled for all
of them at once. So no model, kernel or likelihood has to mind a dimension of particles.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

import pyro
import torch
from pyro import poutine
from pyro.distributions import TorchDistribution
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import get_plates
from pyro.poutine.util import site_is_subsample
from torch import Tensor


def for_each_particle(program: Callable[[], Any]) -> None:
    if not (sizes := {frame.dim: frame.size for frame in get_plates() if frame.vectorized}):
        program()
        return
    shape = torch.Size(sizes.get(dim, 1) for dim in range(min(sizes), 0))
    known: dict[str, Tensor] = {}
    while True:
        particles = [_Particle({name: v[i] for name, v in known.items()}) for i in range(shape.numel())]
        for particle in particles:
            with poutine.block(), suppress(StopIteration), particle:
                program()
        for sites in zip(*(particle.new_sites for particle in particles), strict=True):
            first, stacked = sites[0], _Stacked([site["fn"].to_event() for site in sites], shape)
            with poutine.scale(scale=first["scale"]):
                value = pyro.sample(first["name"], stacked, obs=first["value"], infer=first["infer"])
            known[first["name"]] = stacked.by_particle(value)
        if not particles[0].is_waiting:
            return


class _Particle(Messenger):
    """Answers the sites that are known, notes the others, and stops at the first latent one."""

    def __init__(self, known: dict[str, Tensor]) -> None:
        super().__init__()
        self.known, self.is_waiting = known, False
        self.new_sites: list[Any] = []

    def _pyro_sample(self, message: Any) -> None:
        if message["name"] in self.known:
            message["value"] = self.known[message["name"]]
        elif not site_is_subsample(message):
            self.new_sites.append(message)
            if not message["is_observed"]:
                self.is_waiting = True
                raise StopIteration


class _Stacked(TorchDistribution):
    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, parts: list[Any], shape: torch.Size) -> None:
        self.parts, self.has_rsample = parts, parts[0].has_rsample
        super().__init__(shape, parts[0].event_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return self.parts[0].support

    def by_particle(self, value: Tensor) -> Tensor:
        """`Predictive` may pad a guide's draws with fewer dimensions than the model's plates have."""
        is_shared = value.numel() < self.shape().numel()
        return (value.expand(self.shape()) if is_shared else value).reshape(
            len(self.parts), *self.event_shape
        )

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        draws = [part(torch.Size(sample_shape)) for part in self.parts]
        return torch.stack(draws, len(sample_shape)).reshape(self.shape(torch.Size(sample_shape)))

    sample = rsample

    def log_prob(self, value: Tensor) -> Tensor:
        pairs = zip(self.parts, self.by_particle(value), strict=True)
        return torch.stack([part.log_prob(own) for part, own in pairs]).reshape(self.batch_shape)

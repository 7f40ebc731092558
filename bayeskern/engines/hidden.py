"""A deep GP's hidden layers on random features, and the kernel that the last layer has through them.

Given the hidden layers' weights and frequencies θ, a deep GP is a shallow one with the kernel
k(h(x; θ), h(z; θ)). So θ has a prior and a guide, as a kernel's other parameters may.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern.binding import bind
from bayeskern.engines.mean_field import MeanField
from bayeskern.engines.sites import StandardNormal
from bayeskern.engines.task import Task
from bayeskern.kernels.base import Kernel
from bayeskern.kernels.features import FeatureMap
from bayeskern.kernels.inputs import Transformed
from bayeskern.kernels.sampler import Sampler
from bayeskern.kernels.sum import Sum

STARTING_ROWS = 4096  # whose features are in memory at once
FAINTNESS = 0.15  # a factor on the starting weights, so that the fit starts near the shallow model
FIRST_DEVIATION = 0.3  # of the posterior, where the prior's is 1


def initialised_layers(task: Task) -> tuple[list[Any], list[Tensor], Tensor]:
    """Each hidden layer's feature map and a draw of its weights, and the inputs that they give the last."""
    layers, weights, generator = [], [], task.sampler.generator
    inputs, passed = task.x, task.layers.passed_on(task.x)
    for depth, width in enumerate(task.layers.widths):
        layer = task.layers.kernel(depth, inputs, 1.0).feature_map(inputs, task.n_features, task.sampler)
        matrix = Sampler("iid", generator).normal(sum(layer.widths), width).to(inputs.device)
        outputs = torch.cat([layer.forward(some) @ matrix for some in inputs.split(STARTING_ROWS)])
        inputs = torch.cat([outputs, passed], 1)
        layers.append(layer)
        weights.append(matrix)
    return layers, weights, inputs


def frequencies_in(layers: nn.Module) -> list[Any]:
    """The standard normal draws that the feature maps hold."""
    maps = (part for part in layers.modules() if isinstance(part, FeatureMap))
    return [part.frequencies for part in maps if "frequencies" in part._buffers]


def frequency_posterior(layers: nn.Module, treatment: str, **settings: float) -> MeanField | None:
    if treatment == "prior-fixed" or not (drawn := frequencies_in(layers)):
        return None
    noise = [torch.randn_like(draw) for draw in drawn] if treatment == "var-fixed" else None
    return MeanField(drawn, noise, **settings)


def fields_of(holder: Any) -> dict[str, MeanField]:
    """The posteriors of a deep GP's frequencies, if they have one, and weights, by their sites' names."""
    named = {"frequencies": holder.frequencies, "weights": holder.weights}
    return {name: q for name, q in named.items() if q is not None}


class HiddenLayers(nn.Module):
    """x → [h(x), x], at the means of θ or at a draw that is bound in their place.

    Its other methods are those of a `Hierarchy`.
    """

    def __init__(self, layers: Sequence[Any], weights: Sequence[Tensor], task: Task) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(layers)
        self.passed_on = task.layers.passed_on
        self.weights = MeanField([FAINTNESS * matrix for matrix in weights], first_scale=FIRST_DEVIATION)
        self.frequencies = frequency_posterior(self.layers, task.frequencies, first_scale=FIRST_DEVIATION)

    def forward(self, x: Tensor) -> Tensor:
        layers, inputs, passed = self.layers, x, self.passed_on(x)
        if (q := self.frequencies) is not None:
            layers = bind(layers, zip(frequencies_in(layers), q.split(q.loc), strict=True))
        for layer, matrix in zip(layers, self.weights.split(self.weights.loc), strict=True):
            inputs = torch.cat([layer.forward(inputs) @ matrix, passed], 1)
        return inputs

    def model(self, model: Any, sample: Callable[[str, Any], Tensor]) -> list[tuple[Tensor, Tensor]]:
        return [(q.loc, sample(name, StandardNormal(q.loc))) for name, q in fields_of(self).items()]

    def guide(self, model: Any) -> dict[str, Tensor]:
        return {name: q.guide(name) for name, q in fields_of(self).items()}

    def centre_on(self, samples: dict[str, Tensor], model: Any) -> None:
        for name, q in fields_of(self).items():
            q.loc.copy_(samples[name].mean(0))

    def draws(self, model: Any, count: int) -> list[list[tuple[Tensor, Tensor]]]:
        """An even `count` of draws, in opposite pairs and from a fixed seed."""
        sampler, by_field = Sampler("iid", 1), []
        for q in fields_of(self).values():
            half = sampler.normal(count // 2, len(q.loc)).to(q.loc.device)
            by_field.append([(q.loc, q.at(noise)) for noise in torch.cat([half, -half])])
        return [list(bindings) for bindings in zip(*by_field, strict=True)]


class AfterLayers(Transformed):
    """A term of the last layer's kernel, as a kernel on the table."""

    def __init__(self, kernel: Kernel, hidden: HiddenLayers) -> None:
        super().__init__(kernel)
        self.hidden = hidden

    def _transform(self, x: Tensor) -> Tensor:
        return self.hidden.forward(x)

    def _column_use(self, positions: Sequence[int]) -> Iterator[tuple[int, bool]]:
        return self.hidden.layers[0].kernel._column_use(positions)

    def __repr__(self) -> str:
        return f"AfterLayers({self.kernel!r})"


def whole_kernel(task: Task) -> Sum:
    """The last layer's kernel after any hidden layers, with starting values."""
    layers, weights, inputs = initialised_layers(task)
    last = task.layers.kernel(len(layers), inputs, task.variance)
    if not layers:
        return last
    hidden = HiddenLayers(layers, weights, task).to(inputs.device)
    return last._with_parts(AfterLayers(term, hidden) for term in last.parts)

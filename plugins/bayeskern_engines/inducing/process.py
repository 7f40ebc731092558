"""Predictions of the deep GP on inducing points."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

import bayeskern as bk
from bayeskern_engines.inducing.layers import Moments


class InducingProcess(bk.engines.Process):
    """Each draw fixes the hidden layers' v, and the noise of f given v; the last layer stays Gaussian.

    All rows share that noise, so each row's own distribution is right whichever rows come with it.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.anchors, self.conditional = model, model.anchors(), model.conditional()
        self.draws = model.most_draws if model.hidden and not model.draw.values else 1
        self.values: list[list[Moments]] = [[] for _ in range(self.draws)]
        generator = torch.Generator().manual_seed(model.seed + model.draw.number)
        for depth, q in enumerate(layer.q() for layer in model.hidden):
            (width, size), sample = q.loc.shape, model.draw.values.get(f"whitened_values.{depth}")
            half = torch.randn(
                max(self.draws // 2, 1), width, size + 1, generator=generator, dtype=torch.float64
            )
            for draw, noise in zip(self.values, torch.cat([half, -half]).to(q.loc.device), strict=False):
                draw.append((q.at(noise[:, 1:]) if sample is None else sample, noise[:, 0]))

    def marginals(self, x: Tensor) -> Moments:
        return self._moments(self.model.last_kernel, self._last_inputs(x))

    def components(self, x: Tensor) -> list[Moments]:
        inputs = list(self._last_inputs(x))
        return [self._moments(term, inputs) for term in self.model.last_kernel.summands]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        kernel, points = self.model.last_kernel, self.anchors[-1].points
        return (
            self.conditional.joint(kernel.forward(h, points), kernel.forward(h, h))
            for h in self._last_inputs(x)
        )

    def report(self) -> dict[str, Any]:
        return {"jitter": self.conditional.jitter}

    def _moments(self, kernel: Any, inputs: Any) -> Moments:
        by_draw = (
            self.conditional.moments(kernel.forward(h, self.anchors[-1].points), kernel.diag(h))
            for h in inputs
        )
        means, variances = zip(*by_draw, strict=True)
        return torch.stack(means), torch.stack(variances)

    def _last_inputs(self, x: Tensor) -> Iterator[Tensor]:
        layers, passed = self.model.hidden, self.model.passed_on(x)
        first: Any = layers[0].project(self.anchors[0], x) if layers else ()  # shared by all draws
        for draw in self.values:
            inputs, h = x, passed
            for depth, (v, noise) in enumerate(draw):
                projection, residual = layers[depth].project(self.anchors[depth], inputs) if depth else first
                h = h @ layers[depth].linear + projection @ v.mT + (residual + 1e-300).sqrt() * noise
                inputs = torch.cat([h, passed], 1)
            yield inputs

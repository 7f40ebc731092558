"""Predictions of the deep GP on inducing points."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor

import bayeskern as bk
from bayeskern_engines.inducing.layers import Moments

CPU_VALUES, ACCELERATOR_VALUES = 2**17, 2**24  # in one Kfu, for all the draws that are taken at once
TINY = 1e-300  # a root has no gradient at zero


class InducingProcess(bk.engines.Process):
    """Each draw fixes the hidden layers' v, and the noise of f given v; the last layer stays Gaussian.

    All rows share that noise, so each row's own distribution is right whichever rows come with it.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.anchors, self.conditional = model, model.anchors(), model.conditional()
        self.draws = model.most_draws if model.hidden and not model.draw.values else 1
        self.values: list[Moments] = []  # for each hidden layer, the draws' v and noise
        generator = torch.Generator().manual_seed(model.seed + model.draw.number)
        for depth, q in enumerate(layer.q() for layer in model.hidden):
            (width, size), sample = q.loc.shape, model.draw.values.get(f"whitened_values.{depth}")
            shape = max(self.draws // 2, 1), width, size + 1
            half = torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
            noise = torch.cat([half, -half])[: self.draws].to(q.loc.device)
            self.values.append(
                (q.at(noise[..., 1:]) if sample is None else sample[None], noise[:, None, :, 0])
            )

    def marginals(self, x: Tensor) -> Moments:
        return self._moments(self.model.last_kernel, self._last_inputs(x))

    def components(self, x: Tensor) -> list[Moments]:
        inputs = list(self._last_inputs(x))
        return [self._moments(term, inputs) for term in self.model.last_kernel.summands]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        kernel, points = self.model.last_kernel, self.anchors[-1].points
        return (
            self.conditional.joint(kernel.forward(h, points), kernel.forward(h, h))
            for h in chain.from_iterable(self._last_inputs(x))
        )

    def report(self) -> dict[str, Any]:
        return {"jitter": self.conditional.jitter}

    def _moments(self, kernel: Any, inputs: Iterable[Tensor]) -> Moments:
        def of_group(h: Tensor) -> list[Tensor]:
            rows = h.flatten(0, 1)
            moments = self.conditional.moments(
                kernel.forward(rows, self.anchors[-1].points), kernel.diag(rows)
            )
            return [moment.unflatten(0, h.shape[:2]) for moment in moments]

        means, variances = zip(*map(of_group, inputs), strict=True)
        return torch.cat(means), torch.cat(variances)

    def _last_inputs(self, x: Tensor) -> Iterator[Tensor]:
        """Of shape (draws, rows, columns), for some of the draws at a time."""
        layers, passed = self.model.hidden, self.model.passed_on(x)
        first: Any = self._projected(0, x[None]) if layers else ()  # shared by all draws
        room = CPU_VALUES if x.is_cpu else ACCELERATOR_VALUES
        count = max(room // (max(len(x), 1) * max(self.model.basis.size, x.shape[1])), 1)
        for some in (slice(start, start + count) for start in range(0, self.draws, count)):
            inputs, h = x[None], passed
            for depth, (v, noise) in enumerate(self.values):
                projection, residual = self._projected(depth, inputs) if depth else first
                h = (
                    h @ layers[depth].linear
                    + projection @ v[some].mT
                    + (residual + TINY).sqrt() * noise[some]
                )
                inputs = torch.cat([h, passed.expand(len(h), -1, -1)], -1)
            yield inputs

    def _projected(self, depth: int, inputs: Tensor) -> list[Tensor]:
        layer, anchor, rows = self.model.hidden[depth], self.anchors[depth], inputs.flatten(0, 1)
        parts = layer.project(anchor, rows, layer.kernel.forward(rows, anchor.points))
        return [part.unflatten(0, inputs.shape[:2]) for part in parts]

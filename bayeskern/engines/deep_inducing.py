"""The doubly stochastic deep GP of Salimbeni & Deisenroth (2017): h ← hP + f([h, x]).

Each f is a sparse GP whose outputs share their inducing points, and P is a fixed map to the layer's width.
h starts as the standardised inputs, and the first f reads x alone. A step samples each row's way through the
hidden layers and integrates out the last, which has no P and is fitted by natural gradients, as in `sparse`.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pyro
import torch
from torch import Tensor, nn

from bayeskern.engines.base import Model
from bayeskern.engines.basis import Points
from bayeskern.engines.evidence import Batch, Evidence, PriorRows, StandardNormal, Update
from bayeskern.engines.inducing_layers import Anchor, HiddenLayer, Offsets
from bayeskern.engines.layers import PREDICTION_DRAWS, PassedInputs, later_kernel, sampled
from bayeskern.engines.posterior import Moments, Posterior, stacked
from bayeskern.engines.shared_root import SharedRoot
from bayeskern.kernels.sampler import Sampler
from bayeskern.kernels.sum import Sum
from bayeskern.likelihoods import Likelihood
from bayeskern.linalg.cholesky import RIDGE
from bayeskern.training.batches import rows_in_time, standing_for_all
from bayeskern.training.run import Run
from bayeskern.training.schedule import Recipe

START_ROWS = 4096


class InducingDeepGP(Model):
    batch_size = 512

    def __init__(
        self,
        kernel: Sum,
        likelihood: Likelihood,
        mean: nn.Module,
        x: Tensor,
        variance: float,
        hidden: Sequence[int],
        n_inducing: int,
        dtype: torch.dtype,
        sampler: Sampler,
    ) -> None:
        """`kernel` is resolved but not started, as later layers must not inherit the first one's values."""
        later = [later_kernel(kernel).to(x.device) for _ in hidden]
        # With few rows, hidden layers that start large and certain memorise the noise and never recover.
        amplitude, deviation = min(len(x) / 3000, 1.0), min(math.sqrt(30 / len(x)), 1.0)
        variances = [*(amplitude for _ in hidden), variance]
        passed_on = PassedInputs(kernel, x)
        kernel = kernel._initialised_at(x, variances[0])
        super().__init__(kernel, likelihood, mean)
        self.passed_on, self.dtype = passed_on, dtype
        self.basis = Points.inducing(kernel, x, n_inducing, sampler)
        self.hidden: Any = nn.ModuleList()
        self.offsets: Any = nn.ModuleList()
        self.last_kernel = kernel  # of the layers so far, so that `anchors` serves while they are added
        inputs = x[sampler.generator.permutation(len(x))[:START_ROWS]]
        h = passed = passed_on(inputs)
        for width, unstarted, own_variance in zip(hidden, later, variances[1:], strict=True):
            anchor, linear = self.anchors()[-1], _linear_mean(h, width)
            # An output with no linear mean starts as a draw from the prior: zero would be a saddle point.
            loc = torch.from_numpy(sampler.generator.standard_normal((width, self.basis.size))).to(x.device)
            loc[: h.shape[1]] *= 0.1
            layer = HiddenLayer(self.last_kernel, linear, SharedRoot(loc, deviation))
            h = h @ linear + layer.moments(anchor, inputs, loc, torch.float64)[0]
            inputs = torch.cat([h, passed], 1)
            self.hidden.append(layer)
            self.offsets.append(Offsets(self.basis.size, inputs))
            self.last_kernel = unstarted._initialised_at(inputs, own_variance)
        self.evidence = Evidence(likelihood.n_outputs, self.basis.size, likelihood.unit)
        self.seed = int(sampler.generator.integers(2**63))
        self.recipe = Recipe(rate=0.06, window=50, tolerance=2e-3 * likelihood.slack, least_gain=1.0)

    def anchors(self) -> list[Anchor]:
        """Later points are offsets from the image of the earlier ones, so they keep up with the rows."""
        anchors, points = [], self.basis.positions
        h = passed = self.passed_on(points)
        for layer, offsets in zip(self.hidden, self.offsets, strict=True):
            anchors.append(Anchor(layer.kernel, points))
            h = h @ layer.linear + anchors[-1].factor @ layer.q.loc.mT
            points = offsets(torch.cat([h, passed], 1))
            h = points[:, : h.shape[1]]
        return [*anchors, Anchor(self.last_kernel, points)]

    def _generate(self, x: Tensor, y: Tensor | None, scale: float) -> Update | None:
        draws = [
            pyro.sample(f"whitened_values.{depth}", StandardNormal(torch.zeros_like(layer.q.loc)).to_event(1))
            for depth, layer in enumerate(self.hidden)
        ]
        # A draw from our guide brings its distribution, and is integrated out. Any other is used as it is.
        anchors, values = self.anchors(), [getattr(v, "drawn_from", v) for v in draws]
        rows = self._last_rows(anchors, values, x, self.dtype)
        mean, variance, update = self.evidence.model(
            f"whitened_values.{len(self.hidden)}", anchors[-1].own, rows, self.likelihood, self.dtype
        )
        self._observe(x, y, mean, variance, scale)
        return update

    def _approximate(self) -> None:
        for depth, q in enumerate(layer.q() for layer in self.hidden):
            pyro.sample(f"whitened_values.{depth}", q.to_event(1)).drawn_from = q
        self.evidence.guide(f"whitened_values.{len(self.hidden)}", lambda: self.anchors()[-1].own)

    def statistics(self, returned: Update) -> list[Tensor]:
        return returned.statistics.sums

    def natural_step(self, returned: Update, pace: float, is_whole_table: bool) -> None:
        self.evidence.update(returned.q, returned.statistics, 0.25 * pace**0.5)

    def state(self) -> list[Tensor]:
        return [*self.parameters(), self.evidence.precision]

    def fit(self, x: Tensor, y: Tensor, run: Run, batch_size: int | None) -> None:
        with run.interruptible():
            self._condition(x, y, min(len(x), START_ROWS), passes=3, afresh=True)
        super().fit(x, y, run, batch_size)
        # A small table is repeated, to average over its rows' hidden values.
        repeats = min(max(2 * START_ROWS // len(x), 1), 16) if self.hidden else 1
        passes = min(max(20_000 // len(x), 1), 4) if run.steps else 10
        with run.interruptible():
            self._condition(x, y, rows_in_time(run, batch_size or self.batch_size, repeats * len(x)), passes)

    def posterior(self, x: Tensor, y: Tensor) -> "InducingPosterior":
        return InducingPosterior(self)

    @torch.no_grad()
    def _condition(self, x: Tensor, y: Tensor, rows: int, passes: int, afresh: bool = False) -> None:
        """Fit the last layer to so many of these rows at the present parameters."""
        anchors, values = self.anchors(), [layer.q() for layer in self.hidden]

        def batches() -> Iterator[Batch]:
            for some, targets, scale in standing_for_all(x, y, self.batch_size, rows):
                yield self._last_rows(anchors, values, some, torch.float64), some, targets, scale

        self.evidence.fit(self.likelihood, anchors[-1].own, batches, passes, afresh)

    def _last_rows(
        self, anchors: list[Anchor], values: list[Any], x: Tensor, dtype: torch.dtype
    ) -> PriorRows:
        inputs = x
        h = passed = self.passed_on(x)
        for layer, anchor, v in zip(self.hidden, anchors, values, strict=False):
            h = h @ layer.linear + sampled(*layer.moments(anchor, inputs, v, dtype))
            inputs = torch.cat([h, passed], 1)
        cross, diagonal = self.last_kernel.forward(inputs, anchors[-1].points), self.last_kernel.diag(inputs)
        return PriorRows(cross, diagonal, self.mean(x))


class InducingPosterior(Posterior):
    """Each draw fixes the hidden layers' v, and the noise of f given v; the last layer stays Gaussian.

    All rows share that noise, so each row's own distribution is right whichever rows come with it.
    """

    def __init__(self, model: InducingDeepGP) -> None:
        super().__init__(model)
        with torch.no_grad():
            self.anchors = model.anchors()
            self.conditional = model.evidence.conditional(self.anchors[-1].factor)

    def _build_draws(self) -> list[list[tuple[Tensor, Tensor]]]:
        generator = torch.Generator().manual_seed(self.model.seed)
        draws: list[Any] = [[] for _ in range(PREDICTION_DRAWS if self.model.hidden else 1)]
        for q in (layer.q() for layer in self.model.hidden):
            width, size = q.loc.shape
            half = torch.randn(len(draws) // 2, width, size + 1, generator=generator, dtype=torch.float64)
            for draw, noise in zip(draws, torch.cat([half, -half]).to(q.loc.device), strict=True):
                draw.append((q.at(noise[:, 1:]), noise[:, 0]))
        return draws

    @property
    def jitter(self) -> float:
        return RIDGE * float(self.model.last_kernel.diag(self.anchors[-1].points).mean())

    def marginals(self, x: Tensor) -> Moments:
        means, variances = stacked(self._moments(self.model.last_kernel, h) for h in self._last_inputs(x))
        return means + self.model.mean(x), variances

    def components(self, x: Tensor) -> list[Moments]:
        kernel = self.model.last_kernel
        terms = [
            Sum([part], [weight])
            for part, weight in zip(kernel.parts, kernel._weight_parameters, strict=True)
        ]
        by_draw = [[self._moments(term, h) for term in terms] for h in self._last_inputs(x)]
        return [stacked(term) for term in zip(*by_draw, strict=True)]

    def joint(self, x: Tensor) -> Iterator[Moments]:
        kernel, q = self.model.last_kernel, self.conditional
        for h in self._last_inputs(x):
            projection = q.project(kernel.forward(h, self.anchors[-1].points))
            yield projection @ q.loc.mT + self.model.mean(x), q.covariance(projection, kernel.forward(h, h))

    def _moments(self, kernel: Sum, h: Tensor) -> Moments:
        projection = self.conditional.project(kernel.forward(h, self.anchors[-1].points))
        return self.conditional.moments(projection, kernel.diag(h))

    def _last_inputs(self, x: Tensor) -> Iterator[Tensor]:
        layers, passed = self.model.hidden, self.model.passed_on(x)
        first: Any = layers[0].project(self.anchors[0], x) if layers else ()  # shared by all draws
        for draw in self.draws:
            inputs, h = x, passed
            for depth, (v, noise) in enumerate(draw):
                projection, residual = layers[depth].project(self.anchors[depth], inputs) if depth else first
                h = h @ layers[depth].linear + projection @ v.mT + residual.sqrt() * noise
                inputs = torch.cat([h, passed], 1)
            yield inputs


def _linear_mean(h: Tensor, width: int) -> Tensor:
    """The identity, padded with zeros; or the leading principal directions, if the layer is narrower."""
    if h.shape[1] <= width:
        return torch.eye(h.shape[1], width, dtype=h.dtype, device=h.device)
    return torch.linalg.eigh(h.mT.cov(correction=0)).eigenvectors[:, -width:].contiguous()

"""The doubly stochastic deep GP of Salimbeni & Deisenroth (2017): h ← hP + f([h, x]).

Each f is a sparse GP whose outputs share their inducing points, and P is a fixed map to the layer's width.
h starts as the standardised inputs, and the first f reads x alone. A step samples each row's way through the
hidden layers and integrates out the last, which has no P and is fitted by natural gradients, as in `Sparse`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import pyro
import torch
from torch import Tensor, nn

import bayeskern as bk
from bayeskern.engines import Model, Schedule, StandardNormal, Targets, Task, sampled
from bayeskern_engines.inducing.layers import Anchor, HiddenLayer, Offsets
from bayeskern_engines.inducing.process import InducingProcess
from bayeskern_engines.inducing.shared_root import SharedRoot

START_ROWS = 4096
CLOSING_ROWS, MOST_REPEATS, MOST_PASSES = 8192, 16, 4
FULL_AMPLITUDE_ROWS = 3000  # with fewer rows, a hidden layer starts with proportionally less variance
UNCERTAIN_ROWS = 30  # with more rows, its posterior starts narrower than its prior
FAINTNESS = 0.1  # a factor on the starting values of outputs that have a linear mean
TOLERANCE = 2e-3  # of a fit, in nats for each row


class Inducing(bk.engines.Sparse):
    """The doubly stochastic deep GP, with inducing points in each layer.

    Parameters
    ----------
    n_inducing, dtype : optional
        As in the estimator, which by default gives each layer 128 points and float32.
    guide, optimizer, loss : optional
        Pyro objects, as for `Sparse`.

    Examples
    --------
    >>> model = bk.DeepGPRegressor(inference="inducing", max_steps=5).fit([[0], [1], [2]], [0.0, 0.8, 0.9])
    """

    models = ("deep",)

    def build(self, task: Task) -> Model:
        task.require_room(min(task.n_inducing, task.rows) * task.outputs + task.layers.widest)
        return task.last or InducingDeepGP(task)


class InducingDeepGP(bk.engines.SparseGP):
    """Its last layer is the sparse GP, on rows and inducing points that the hidden layers have moved."""

    basis: Any
    batch_size, is_deep = 512, True
    saved_as = "InducingDeepGP"

    def __init__(self, task: Task) -> None:
        x, layers, generator = task.x, task.layers, task.sampler.generator
        # With few rows, hidden layers that start large and certain memorise the noise and never recover.
        amplitude = min(len(x) / FULL_AMPLITUDE_ROWS, 1.0)
        deviation = min(math.sqrt(UNCERTAIN_ROWS / len(x)), 1.0)
        variances = [*(amplitude for _ in layers.widths), task.variance]
        kernel = layers.kernel(0, x, variances[0])
        super().__init__(replace(task, kernel=kernel), task.inducing_points(kernel))
        self.passed_on = layers.passed_on
        self.hidden: Any = nn.ModuleList()
        self.offsets: Any = nn.ModuleList()
        self.last_kernel = kernel  # of the layers so far, so that `anchors` serves while they are added
        inputs = x[generator.permutation(len(x))[:START_ROWS]]
        h = passed = self.passed_on(inputs)
        for depth, width in enumerate(layers.widths, 1):
            anchor = Anchor(self.last_kernel, self.anchors()[-1].points, inputs)
            linear = _linear_mean(h, width)
            # An output with no linear mean starts as a draw from the prior: zero would be a saddle point.
            loc = torch.from_numpy(generator.standard_normal((width, self.basis.size))).to(x.device)
            loc[: h.shape[1]] *= FAINTNESS
            layer = HiddenLayer(self.last_kernel, linear, SharedRoot(loc, deviation))
            h = h @ linear + layer.moments(anchor, inputs, loc, torch.float64)[0]
            inputs = torch.cat([h, passed], 1)
            self.hidden.append(layer)
            self.offsets.append(Offsets(self.basis.size, inputs))
            self.last_kernel = layers.kernel(depth, inputs, variances[depth])
        self.seed = int(generator.integers(2**63))

    @property
    def site(self) -> str:  # type: ignore[override]
        return f"whitened_values.{len(self.hidden)}"

    @property
    def schedule(self) -> Schedule:  # type: ignore[override]
        tolerance = TOLERANCE * self.likelihood.slack
        return Schedule(rate=0.06, window=50, tolerance=tolerance, least_gain=1.0, natural_rates=(0.25, 0.25))

    def anchors(self) -> list[Anchor]:
        """Later points are offsets from the image of the earlier ones, so they keep up with the rows."""
        anchors, points = [], self.basis.positions
        h = passed = self.passed_on(points)
        for depth, layer in enumerate(self.hidden):
            anchors.append(Anchor(layer.kernel, points))
            points, h = self._next_points(depth, anchors[-1], h, passed)
        return [*anchors, Anchor(self.last_kernel, points)]

    def _next_points(self, depth: int, anchor: Anchor, h: Tensor, passed: Tensor) -> tuple[Tensor, Tensor]:
        """The next layer's inducing points, and their hidden columns alone."""
        layer = self.hidden[depth]
        h = torch.addmm(h @ layer.linear, anchor.factor, layer.q.loc.mT)
        points = self.offsets[depth](torch.cat([h, passed], 1))
        return points, points[:, : h.shape[1]]

    def generate(self, x: Tensor, y: Targets, rows: int, *given: Any) -> None:
        priors = (StandardNormal(layer.q.loc) for layer in self.hidden)
        draws = [pyro.sample(f"whitened_values.{depth}", prior) for depth, prior in enumerate(priors)]
        # A draw from our guide brings its distribution, and is integrated out. Any other is used as it is.
        super().generate(x, y, rows, *(getattr(v, "drawn_from", v) for v in draws))

    def approximate(self, given: Callable[[], Self]) -> None:
        for depth, q in enumerate(layer.q() for layer in self.hidden):
            pyro.sample(f"whitened_values.{depth}", q).drawn_from = q
        super().approximate(given)

    def Kuu(self) -> Tensor:
        return self.anchors()[-1].Kuu

    def covariances(self, x: Tensor, dtype: torch.dtype, *given: Any) -> tuple[Tensor, Tensor, Tensor]:
        """`given` has each hidden layer's whitened values or their distribution; by default, the guide's."""
        points, inputs = self.basis.positions, x
        h, h_of_points = passed, passed_points = self.passed_on(x), self.passed_on(points)
        for depth, v in enumerate(given or [layer.q() for layer in self.hidden]):
            layer = self.hidden[depth]
            anchor = Anchor(layer.kernel, points, inputs)
            h = torch.addmm(sampled(*layer.moments(anchor, inputs, v, dtype)), h, layer.linear)
            inputs = torch.cat([h, passed], 1)
            points, h_of_points = self._next_points(depth, anchor, h_of_points, passed_points)
        last = Anchor(self.last_kernel, points, inputs)
        return last.Kuu, last.Kfu, self.last_kernel.diag(inputs)

    def closing_passes(self, rows: int) -> tuple[int, int]:
        """A small table is repeated, to average over its rows' hidden values."""
        repeats = min(max(CLOSING_ROWS // rows, 1), MOST_REPEATS) if self.hidden else 1
        return repeats * rows, min(super().closing_passes(rows)[1], MOST_PASSES)

    def process(self, x: Tensor, y: Targets) -> InducingProcess:
        return InducingProcess(self)

    def leave_one_out(self, x: Tensor, y: Targets) -> None:
        return None


def _linear_mean(h: Tensor, width: int) -> Tensor:
    """The identity, padded with zeros; or the leading principal directions, if the layer is narrower."""
    if h.shape[1] <= width:
        return torch.eye(h.shape[1], width, dtype=h.dtype, device=h.device)
    if width < len(h) < h.shape[1]:  # then the columns' covariance would be far larger than the table
        return torch.linalg.svd(h - h.mean(0), full_matrices=False).Vh[:width].mT.contiguous()
    return torch.linalg.eigh(h.mT.cov(correction=0)).eigenvectors[:, -width:].contiguous()

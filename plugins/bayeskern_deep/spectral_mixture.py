"""The spectral mixture kernel (Wilson & Adams 2013; Wilson et al. 2016)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern import Kernel, Parameter, checks
from bayeskern.geometry import radius, root, squared_distance
from bayeskern.kernels import FeatureMap, Sampler, Stationary

COMPONENTS = 8
PROBES = 64  # rows whose neighbours are sought


class SpectralMixture(Stationary):
    """Σ_q a_q exp(−Σ (x − z)²/2ℓ_q²) cos(2π m_q·(x − z)): its spectrum is a mixture of Gaussians.

    Each argument below is one number for all components, or has an entry for each. An entry of `frequency`
    or `lengthscale` is one number, or one for each column. Left out, a fit spreads the components from zero
    to the highest frequency that the rows can show, in bands wide enough to leave no gap.

    Parameters
    ----------
    n_components : int, optional
        By default as many as the other arguments have entries, or else 8; 1 for one frequency.
    frequency : float, array-like or Parameter, optional
        m, in cycles for each unit of the column: 1/period.
    lengthscale : float, array-like or Parameter, optional
        ℓ, the distance over which a cycle keeps its phase. The spectral variance is 1/(2πℓ)².
    weights : float, array-like or Parameter, optional
        a. They are divided by their sum, so the diagonal is 1.

    Attributes
    ----------
    n_components : int
    frequency, lengthscale, weights : Tensor
        The present values.

    Examples
    --------
    >>> bk.kernels.SpectralMixture(frequency=0.5, lengthscale=1.0).gram([[0.0]], [[1.0]]).round(3)
    array([[-0.607]])
    """

    def __init__(
        self,
        n_components: int | None = None,
        frequency: Any = None,
        lengthscale: Any = None,
        weights: Any = None,
    ) -> None:
        super().__init__(lengthscale)
        self.frequency: Any = Parameter.of(frequency, "frequency", constraint="real")
        self.weights: Any = Parameter.of(weights, "weights", constraint="nonnegative")
        shapes = {name: getattr(self, name).shape for name in ("frequency", "lengthscale", "weights")}
        if n_components is None:
            default = 1 if self.parameter("frequency").is_set else COMPONENTS
            n_components = next((shape[0] for shape in shapes.values() if shape), default)
        self.n_components = checks.count("n_components", n_components)
        for name, shape in shapes.items():
            if shape[:1] not in ((), (n_components,)) or len(shape) > (1 if name == "weights" else 2):
                raise ValueError(
                    f"{name} has shape {tuple(shape)}. Give one number, or an entry for each of the "
                    f"{n_components} components."
                )
        if not self.parameter("weights").value.any():
            raise ValueError("weights are all zero. Give at least one component a positive weight.")

    outer = Kernel.outer

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        origin = z.detach().median(-2, keepdim=True).values
        x, z = x - origin, z - origin
        total = x.new_zeros(())
        for share, frequency, lengthscale in zip(*self._components(x), strict=True):
            decay = (-0.5 * squared_distance(x / lengthscale, z / lengthscale)).exp_()
            left, right = (_circle(2 * math.pi * rows @ frequency[:, None]) for rows in (x, z))
            total = total.addcmul(decay, share * left @ right.mT)
        return total

    def diag(self, x: Tensor) -> Tensor:
        return x.new_ones(x.shape[:-1])

    def feature_map(self, x: Tensor, n_features: int, sampler: Sampler) -> FeatureMap:
        count = max(1, round(n_features / 2 / self.n_components))
        draws = torch.cat([sampler.normal(x.shape[1], count) for _ in range(self.n_components)], 1)
        return _Waves(self, x.median(0).values, draws.to(x.device))

    def initialize(self, x: Tensor) -> None:
        frequency, lengthscale, weights = map(self.parameter, ("frequency", "lengthscale", "weights"))
        scale = radius(x)
        cycles, bands = _tiling((x - x.mean(0)) / scale, self.n_components)
        if frequency.is_set:  # a known period is worth keeping over all the data
            bands = bands[:1].expand_as(bands)
        lengthscale.start_at(scale / (2 * math.pi * bands[:, None]))
        frequency.start_at(cycles / scale)
        # A unit step moves a frequency within its own band.
        steps = 1 / (2 * math.pi * self._components(x)[2])
        unit = steps if frequency.value.ndim == 2 else steps.amax(1) if frequency.value.ndim else steps.max()
        frequency.start_at(0.0, unit=unit * (frequency.value != 0))
        weights.start_at(x.new_full((self.n_components,), 1 / self.n_components))
        weights.fix_overall_scale()
        # No weak priors: to find a cycle, one component must move far from its start and from the others.
        frequency.is_guessed = lengthscale.is_guessed = weights.is_guessed = False

    def forget_columns(self) -> None:
        super().forget_columns()
        self.frequency = Parameter.of(None, "frequency", constraint="real")

    def _components(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """a, of shape (components,), and m and ℓ, of shape (components, columns)."""
        shape, tables = (self.n_components, x.shape[-1]), []
        for name in ("frequency", "lengthscale"):
            value = getattr(self, name)
            if value.ndim == 2 and value.shape != shape:
                raise ValueError(
                    f"{name} has entries for {value.shape[1]} columns, but the kernel sees {shape[1]} (a "
                    "text column counts once for each category). Give one for each column, or leave it out."
                )
            tables.append((value[:, None] if value.ndim == 1 else value).expand(shape))
        weights = self.weights.expand(self.n_components)
        return weights / weights.sum(), tables[0], tables[1]


class _Waves(FeatureMap):
    """Every component has as many frequencies, and its weight is their amplitude, so it can be learned."""

    origin: Tensor
    frequencies: Tensor
    saved_as = "SpectralFeatures"

    def __init__(self, kernel: SpectralMixture, origin: Tensor, draws: Tensor) -> None:
        super().__init__()
        self.kernel = kernel
        self.register_buffer("origin", origin)
        self.register_buffer("frequencies", draws)

    def forward(self, x: Tensor) -> Tensor:
        count = self.frequencies.shape[1] // self.kernel.n_components
        shares, centres, lengthscales = (t.repeat_interleave(count, 0) for t in self.kernel._components(x))
        phase = (x - self.origin) @ (2 * math.pi * centres.mT + self.frequencies / lengthscales.mT)
        return _circle(phase) * root(shares / count).repeat(2)


def _circle(phase: Tensor) -> Tensor:
    return torch.cat([phase.cos(), phase.sin()], -1)


def _tiling(x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Frequencies and their bands' deviations, for centred rows with a mean squared norm of one."""
    lowest = 1 / (2 * math.pi)
    highest = max(_nyquist(x), 2 * lowest)
    edges = np.geomspace(lowest, highest, max(count, 2))
    # The first component is a trend. It can never leave zero, so a lone component starts elsewhere.
    cycles = np.r_[0, (edges[1:] + edges[:-1]) / 2][-count:]
    bands = np.r_[lowest, np.diff(edges) / 2][-count:]
    directions = Sampler(random_state=0).normal(x.shape[1], count).mT
    directions = directions * directions[:, :1].sign() / directions.norm(dim=1, keepdim=True)
    return x.new_tensor(cycles)[:, None] * directions.to(x.device), x.new_tensor(bands)


def _nyquist(x: Tensor) -> float:
    """Half a cycle in each typical gap, which is the distance to the second nearest row."""
    rows = x.unique(dim=0)
    if len(rows) < 3:
        return 0.0
    gaps = [(rows - row).norm(dim=1).kthvalue(3).values for row in rows[:: math.ceil(len(rows) / PROBES)]]
    return 0.5 / float(torch.stack(gaps).median())

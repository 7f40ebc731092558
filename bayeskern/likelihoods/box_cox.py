"""g(y) = f + noise, for a learned power g of the target (Box & Cox 1964; Snelson et al. 2004)."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor
from torch.distributions import Distribution

from bayeskern.likelihoods.additive import Gaussian
from bayeskern.likelihoods.base import Moments, normal
from bayeskern.likelihoods.quadrature import normal_nodes
from bayeskern.parameters import Parameter

BELOW, ABOVE = 0.1, 1.25  # times the least and the greatest target; between these, g is a power
FIRST_POWER, POWER_UNIT = 0.5, 0.2  # the second is a typical change
NEAR_ZERO = 1e-7  # a power that gives the logarithm, and can still be divided by
MOST_BEND = math.log(2.0)  # a learned g may be at most twice as flat as a power between 0 and 1
MOMENT_NODES = 24
LINK_STEPS = 4  # of the iteration that inverts E[y | f], each of which gains a digit or more


class PowerTransform(NamedTuple):
    """g(y) = c + c((y/c)^λ − 1)/λ between `low` and `high`, and its tangents beyond them.

    So it maps the whole line onto itself for any λ, and leaves values near the centre c as they are.
    """

    power: Tensor
    centre: Tensor
    low: Tensor
    high: Tensor

    def __call__(self, y: Tensor) -> Tensor:
        inside = y.clamp(self.low, self.high)
        log_ratio = (inside / self.centre).log()
        curve = self.centre * (1 + (self.power * log_ratio).expm1() / self.power)
        return curve + (y - inside) * ((self.power - 1) * log_ratio).exp()

    def log_slope(self, y: Tensor) -> Tensor:
        return (self.power - 1) * (y.clamp(self.low, self.high) / self.centre).log()

    def inverse(self, z: Tensor) -> Tensor:
        inside = z.clamp(self(self.low), self(self.high))
        above_floor = torch.finfo(z.dtype).eps - 1  # a target near zero can round to the floor of g, or below
        log_ratio = (self.power * (inside / self.centre - 1)).clamp_min(above_floor).log1p() / self.power
        return self.centre * log_ratio.exp() + (z - inside) * ((1 - self.power) * log_ratio).exp()

    def tempered(self) -> "PowerTransform":
        """With a curve that ends before it is flat, as it soon would be for a power outside 0 to 1.

        One wild target can pull the power there, and the inverse of a flat g would blow a forecast up.
        """
        below, above = (MOST_BEND / excess.clamp_min(NEAR_ZERO) for excess in (self.power - 1, -self.power))
        low = self.centre * (self.low / self.centre).log().maximum(-below).exp()
        high = self.centre * (self.high / self.centre).log().minimum(above).exp()
        return self._replace(low=low, high=high)


class Link(NamedTuple):
    """From E[y | f] to f, which differs from g because the noise is skewed in y's units."""

    g: PowerTransform
    noise: Tensor

    def __call__(self, expected: Tensor) -> Tensor:
        f = aim = self.g(expected)
        for _ in range(LINK_STEPS):
            f = f + aim - self.g(self.inverse(f))
        return f

    def log_slope(self, expected: Tensor) -> Tensor:
        z, weights = _around(self(expected), self.noise.sqrt())
        return -torch.tensordot(weights, (-self.g.log_slope(self.g.inverse(z))).exp(), 1).log()

    def inverse(self, f: Tensor) -> Tensor:
        z, weights = _around(f, self.noise.sqrt())
        return torch.tensordot(weights, self.g.inverse(z), 1)


class TransformedNormal(TorchDistribution):
    """The distribution of y, where g(y) has the distribution `transformed`."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support, has_rsample = constraints.real, True

    def __init__(self, transformed: Any, g: PowerTransform | Link) -> None:
        self.transformed, self.g, self.loc = transformed, g, transformed.loc
        super().__init__(transformed.batch_shape, validate_args=False)

    @property
    def mean(self) -> Tensor:
        values, weights = self._at_nodes()
        return torch.tensordot(weights, values, 1)

    @property
    def variance(self) -> Tensor:
        values, weights = self._at_nodes()
        return torch.tensordot(weights, (values - torch.tensordot(weights, values, 1)).square(), 1)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "TransformedNormal":
        return TransformedNormal(self.transformed.expand(batch_shape), self.g)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.g.inverse(self.transformed.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.transformed.log_prob(self.g(value)) + self.g.log_slope(value)

    def cdf(self, value: Tensor) -> Tensor:
        return self.transformed.cdf(self.g(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.g.inverse(self.transformed.icdf(value))

    def _at_nodes(self) -> Moments:
        z, weights = _around(self.loc, self.transformed.scale)
        return self.g.inverse(z), weights


class BoxCox(Gaussian):
    """Normal noise on a power of the target, for positive values whose swings grow with their level.

    The transform leaves targets near their geometric mean as they are, so f and the noise have about y's
    units. Far outside the training targets it is a straight line. Every engine for Gaussian noise takes it.

    Parameters
    ----------
    power : float or Parameter, optional
        λ, which is learned unless it is `fixed`. 1 leaves y as it is, and 0 takes its logarithm.
    noise_variance : float, array, Parameter or None
        As the estimator's argument of this name, but on the transformed scale.

    Attributes
    ----------
    power : Tensor

    Examples
    --------
    >>> X = np.arange(30.0)[:, None]
    >>> y = np.exp(X[:, 0] / 8 + 0.1 * np.random.default_rng(0).normal(size=30))
    >>> bool(bk.GPRegressor("Linear", likelihood="box_cox").fit(X, y).power_ < 0.2)
    True
    """

    aliases, is_linear = (), False  # type: ignore[assignment]
    landmarks: Tensor | None  # each column's centre, and the ends of the stretch on which g is a power
    is_tempered = False  # a power that the user has fixed is taken as it is

    def __init__(self, power: Any = None, noise_variance: Any = None) -> None:
        super().__init__(noise_variance)
        self.power: Any = Parameter.of(power, "power", default=FIRST_POWER, constraint="real")
        self.register_buffer("landmarks", None)

    def transformed(self, y: Tensor) -> Tensor:
        return self._g(y)

    def untransformed(self, z: Tensor) -> Tensor:
        return self._g.inverse(z)

    def log_slope(self, y: Tensor) -> Tensor:
        return self._g.log_slope(y)

    def initialize(self, y: Tensor, **known: Tensor) -> Moments:
        if known:
            raise ValueError(
                "BoxCox learns the scale on which the noise is even, so it cannot be fitted with a "
                "noise_variance for each row. Use likelihood='gaussian'."
            )
        if not (is_positive := y > 0).any(0).all():
            raise ValueError(
                "BoxCox takes a power of positive targets, and y has none. Use likelihood='gaussian', or "
                "change the sign of y."
            )
        # A g that is steep at many zeros would give them an unbounded density, so its curve ends sooner.
        low = y.where(is_positive, math.inf).amin(0) * torch.where(is_positive.all(0), BELOW, 1.0)
        self.landmarks = torch.stack([y.clamp_min(low).log().mean(0).exp(), low, ABOVE * y.amax(0)])
        first = y.new_full(y.shape[1:] if y.shape[1] > 1 else (), FIRST_POWER)
        self.parameter("power").start_at(first, unit=POWER_UNIT)
        self.is_tempered = not self.parameter("power").is_fixed
        return super().initialize(y, **known)

    def distribution(self, f: Tensor, noise_variance: Tensor | None = None) -> Distribution:
        return TransformedNormal(super().distribution(f, noise_variance), self._g)

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **known: Tensor) -> Tensor:
        g = self._g
        return super().expected_log_prob(g(y), mean, variance, **known) + g.log_slope(y)

    def log_survival(self, y: Tensor, f: Tensor, **known: Tensor) -> Tensor:
        return torch.special.log_ndtr((f - self._g(y)) * self.noise(**known).rsqrt())

    def log_cdf(self, y: Tensor, f: Tensor, **known: Tensor) -> Tensor:
        return torch.special.log_ndtr((self._g(y) - f) * self.noise(**known).rsqrt())

    def marginal(self, mean: Tensor, variance: Tensor, **known: Tensor) -> Distribution:
        return TransformedNormal(super().marginal(mean, variance, **known), self._g)

    def response(self, mean: Tensor, variance: Tensor, **known: Tensor) -> Distribution:
        return TransformedNormal(normal(mean, variance), Link(self._g, self.noise(**known)))

    def sample(self, f: Tensor, generator: np.random.Generator, **known: Tensor) -> Tensor:
        return self._g.inverse(super().sample(f, generator, **known))

    def attributes(self) -> dict[str, Tensor]:
        return super().attributes() | {"power": self.power}

    @property
    def _g(self) -> PowerTransform:
        power, landmarks = self.power, self._buffers["landmarks"]
        if landmarks is None:  # before a fit
            landmarks = power.new_tensor([1.0, NEAR_ZERO, 1 / NEAR_ZERO])
        nudge = NEAR_ZERO * (power.abs() < NEAR_ZERO / 2)
        g = PowerTransform(power + nudge, *landmarks)
        return g.tempered() if self.is_tempered else g

    def _follow(self, fresh: "BoxCox") -> None:
        """A warm start keeps the transform's landmarks, since the model was fitted on that scale."""
        landmarks = self.landmarks
        super()._follow(fresh)
        self.landmarks = landmarks

    def _on_own_scale(self, known: dict[str, Tensor], mean: Tensor) -> dict[str, Tensor]:
        g = self._g
        stretch = (2 * g.log_slope(g.inverse(self._in_units(mean)))).exp() if known else 1.0
        return {name: stretch * variance for name, variance in known.items()}

    def _tamed(self, y: Tensor, noise_variance: Tensor | None = None) -> Tensor:
        return super()._tamed(self._g(y).detach(), noise_variance)


def _around(mean: Tensor, deviation: Tensor) -> Moments:
    """Gauss-Hermite nodes, in a new first dimension, and their weights."""
    nodes, weights = normal_nodes(MOMENT_NODES, 1, mean.device)
    return mean + deviation * nodes.view(-1, *[1] * mean.ndim), weights

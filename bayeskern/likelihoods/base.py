"""`Likelihood`: what a likelihood must define, and what quadrature supplies from that."""

import copy
import inspect
from typing import Any, ClassVar, Self

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution

from bayeskern.data.table import thinned
from bayeskern.data.targets import Targets
from bayeskern.kernels.configurable import Configurable
from bayeskern.likelihoods import starting
from bayeskern.likelihoods.compound import Compound
from bayeskern.likelihoods.quadrature import normal_nodes
from bayeskern.likelihoods.tails import log_tail
from bayeskern.parameters import Parameter
from bayeskern.training.isolation import seeded, unvalidated

Moments = tuple[Tensor, Tensor]
HERMITE_NODES, SOBOL_NODES = 20, 32  # in training, for one latent function and for several
START_ROWS = 2048
WIDE_PRIOR = 10.0  # typical changes of f, within which one row's own best value is sought

OTHER_CURES = {  # for something known about the rows that a likelihood does not take
    "noise_variance": "",
    "exposure": ", or use one for counts, such as likelihood='poisson'",
    "trials": ", or use likelihood='binomial'",
}


class Likelihood(Configurable):
    """p(y | f). A subclass needs only `distribution`; its other methods may give closed forms instead.

    Every method works entry by entry. `y` has the shape (rows, columns), and so has each keyword in `known`,
    which holds what is known about the rows. `f` and its `mean` and `variance` have the shape
    (..., rows, columns), with one more dimension at the end if there are several latent functions.

    It takes `exposure`, `trials` or `noise_variance` if `distribution` has that keyword. Weights, censoring
    and gaps need no code.

    Attributes
    ----------
    tasks : tuple of str
        `"regression"`, or `"classification"`, where y is a class's index below `n_classes`.
    aliases : tuple of str
        Further names for it.
    n_latent : int
        The number of latent functions for each target column.
    is_linear, is_log_concave : bool
        Whether E[y | f] is f, and whether `expected_log_prob` falls as any variance rises. Each saves work.
    slack : float
        A factor on the tolerance of a stochastic fit.
    cures : dict of str
        Its own advice on a sign of a poor fit, by the sign's name, such as `"overdispersed"`.

    Examples
    --------
    >>> class Waiting(bk.Likelihood):
    ...     def distribution(self, f):
    ...         return torch.distributions.Exponential((-f).exp())
    >>> model = bk.GPRegressor(likelihood=Waiting(), max_steps=5).fit([[0], [1], [2]], [0.5, 2.0, 7.0])
    """

    tasks: ClassVar[tuple[str, ...]] = ("regression",)
    aliases: ClassVar[tuple[str, ...]] = ()
    cures: ClassVar[dict[str, str]] = {}
    n_latent, n_classes = 1, 0
    is_linear = is_log_concave = False
    slack = 1.0

    # A fit sets these. Several outputs share one kernel, so each is then measured in its own `_scales`.
    _columns, _unit = 1, 1.0
    _is_stacked = False  # whether the model has one latent function, on a row for each target of the table
    _baseline: Tensor
    _scales: Tensor | None
    _known: dict[str, Tensor]  # of the training rows

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_baseline", None)
        self.register_buffer("_scales", None)

    def distribution(self, f: Tensor) -> Distribution:
        """The torch distribution of y given `f`. It may take what is known as keywords with defaults."""
        raise NotImplementedError(f"{type(self).__name__} must define distribution(f).")

    def check(self, y: Tensor, **known: Tensor) -> None:
        """Refuse a `y` outside the support."""
        with unvalidated():
            support: Any = self._given(known)(y.new_zeros(*y.shape, self.n_latent).double()).support
        if (wrong := ~support.check(y)).any():
            raise ValueError(
                f"{type(self).__name__} takes targets in {support}; y has {y[wrong][0].item()!r} at row "
                f"{int(wrong.nonzero()[0, 0])}. Correct or drop that row, or use another likelihood."
            )

    def initialize(self, y: Tensor, **known: Tensor) -> Moments:
        """Set left-out parameters. Return each column's best constant f for `y`, and a typical change."""
        y, known = thinned(y, START_ROWS), {name: thinned(part, START_ROWS) for name, part in known.items()}
        log_density = self._log_density(y, known)
        unset = [p for p in self.modules() if isinstance(p, Parameter) and not p.is_set and not p.is_fixed]
        centres = starting.best_constant(log_density, y, self.n_latent, [p for p in unset if p.start > 0])
        if (wrong := ~log_density(centres.expand(len(y), -1, -1)).isfinite()).any():
            raise ValueError(
                f"{type(self).__name__} gives no finite log density to the target {y[wrong][0].item()!r}. "
                "Correct or drop such rows, or use another likelihood."
            )
        units = starting.typical_change(log_density, centres, len(y))
        if self.n_latent == 1:
            modes, _ = starting.row_modes(log_density, centres[:, 0], WIDE_PRIOR * units[:, 0], len(y))
            units = units.maximum(modes.std(0, correction=0)[:, None])
        return centres, units

    def initialize_classes(self, classes: list[Any], order: list[Any] | None) -> None:
        """Before `check`: a classifier's sorted `classes`, and their `order` if y is an ordered category."""

    def prior_variance(self, y: Tensor, prior_mean: Tensor, **known: Tensor) -> Tensor | None:
        """Each column's starting variance of f around `prior_mean`; `None` is a typical change squared."""
        return None

    def pseudo_observations(self, y: Tensor, **known: Tensor) -> Moments | None:
        """Noisy values of f that stand in for `y` in the first step, with their precisions; or `None`."""
        if self.n_latent > 1:
            return None
        centres, units = self._in_units(self._baseline), self._units
        return starting.row_modes(self._log_density(y, known), centres, WIDE_PRIOR * units, len(y))

    def expected_log_prob(self, y: Tensor, mean: Tensor, variance: Tensor, **known: Tensor) -> Tensor:
        """E log p(y | f) for each target, with f ~ N(mean, variance); or a lower bound on it."""
        return self._expectation(self._log_density(y, known), mean, variance)

    def log_survival(self, y: Tensor, f: Tensor, **known: Tensor) -> Tensor:
        """log P(Y ≥ y | f), for a row that is censored at `y`. It comes from the cdf, or else the density."""
        return log_tail(self.distribution(f, **known), y, side=1)

    def log_cdf(self, y: Tensor, f: Tensor, **known: Tensor) -> Tensor:
        """log P(Y ≤ y | f), likewise."""
        return log_tail(self.distribution(f, **known), y, side=-1)

    def is_conjugate(self, y: Targets) -> bool:
        """Whether these targets `y` are f plus normal noise, so that f's posterior has a closed form."""
        return False

    def marginal(self, mean: Tensor, variance: Tensor, **known: Tensor) -> Distribution:
        """The distribution of y, with f ~ N(mean, variance). Their first dimension counts posterior draws."""
        return Compound(self._given(known), self._stacked(mean), self._stacked(variance))

    def response(self, mean: Tensor, variance: Tensor, **known: Tensor) -> Distribution:
        """The same for E[y | f], which is what `noise=False` asks about."""
        if self.is_linear:
            return normal(mean, variance)
        given = self._given(known)
        return Compound(lambda f: dist.Delta(given(f).mean), self._stacked(mean), self._stacked(variance))

    def joint_response(self, mean: Tensor, covariance: Tensor) -> Moments | None:
        """The `mean` (..., rows, columns) and `covariance` (..., columns, rows, rows) of E[y | f], from f's.

        `None` leaves them to sampling.
        """
        return (mean, covariance) if self.is_linear else None

    def log_probabilities(self, mean: Tensor, variance: Tensor) -> Tensor:
        """A classifier's, of shape (rows, classes) and up to a constant, averaged over the draws of f."""
        classes = torch.arange(self.n_classes).to(mean).view(-1, 1, 1, 1)
        return self.marginal(mean, variance).log_prob(classes).logsumexp(1)[..., 0].mT

    def sample(self, f: Tensor, generator: np.random.Generator, **known: Tensor) -> Tensor:
        """A draw of y for each `f`, from this NumPy `generator` alone."""
        with seeded(int(generator.integers(2**62)), f.device):
            y = self.distribution(f, **known)
            return y.rsample() if y.has_rsample else y.sample()

    def attributes(self) -> dict[str, Tensor]:
        """Fitted values that the estimator shows, each under its name and an underscore."""
        return {}

    # The rest is for models. Their f has the shape (..., rows, outputs), and is measured in `_scales`.

    @property
    def _outputs(self) -> int:
        return 1 if self._is_stacked else self._columns * self.n_latent

    @property
    def _units(self) -> Tensor:
        """A typical change in each output, in the user's units."""
        return self._in_units(torch.full_like(self._baseline, self._unit))

    def _initialised(self, y: Targets) -> Self:
        self._require_known(y.known)
        self.check(y.columns, **y.known)
        self._columns, self._known = y.columns.shape[1], y.known
        if y.censored is not None and not self.is_conjugate(Targets(y.values)):
            self.is_log_concave = False  # the tails need not be, even if the bound on the density is
        y = y[y._repeats]._with_gaps_filled()
        centres, units = (part.flatten() for part in self.initialize(y.columns, **y.known))
        if self._outputs == 1:
            self._unit = float(units)
        elif (units != 1).any():
            centres, self._scales = centres / units, units
        self._baseline = centres
        return self

    def _require_known(self, known: dict[str, Any]) -> None:
        if unknown := known.keys() - inspect.signature(self.distribution).parameters.keys():
            name = min(unknown)
            raise ValueError(
                f"The likelihood {type(self).__name__} has no {name}. Leave it out{OTHER_CURES[name]}."
            )

    def _follow(self, fresh: Self) -> None:
        """In a warm start, take what belongs to the new table's rows."""
        self._known, self.slack = fresh._known, fresh.slack
        if self.is_log_concave != fresh.is_log_concave:
            self.is_log_concave = fresh.is_log_concave
        self._buffers.update(fresh._buffers | {"_baseline": self._baseline, "_scales": self._scales})

    def _starting_variance(self, y: Targets, prior_mean: Tensor) -> float:
        y, prior_mean = y[y._repeats]._with_gaps_filled(), prior_mean[y._repeats]
        variances = self.prior_variance(y.columns, self._latent(prior_mean, prior_mean)[0], **y.known)
        if variances is None:
            return self._unit**2
        return float((variances.flatten() / self._in_units(variances.new_ones(())).square()).mean())

    def _in_units(self, f: Tensor) -> Tensor:
        return f if (scales := self._buffers["_scales"]) is None else scales * f

    def _latent(self, mean: Tensor, variance: Tensor) -> Moments:
        """A model's moments of f, as the public methods take them."""
        mean, variance = self._in_units(mean), self._in_units(self._in_units(variance))
        if self._is_stacked:
            mean, variance = (part.expand(*part.shape[:-1], self._columns) for part in (mean, variance))
        if self.n_latent == 1:
            return mean, variance
        return mean.unflatten(-1, (self._columns, -1)), variance.unflatten(-1, (self._columns, -1))

    def _expected_log_prob(self, y: Targets, mean: Tensor, variance: Tensor) -> Tensor:
        """What each target adds to the bound: its weight times its expected log density, or log tail."""
        total = self.expected_log_prob(y.columns, *self._latent(mean, variance), **y.known)
        if y.censored is not None:
            for side, log_tail_of in ((1, self.log_survival), (-1, self.log_cdf)):
                if len(rows := (y.censored == side).any(1).nonzero()[:, 0]):
                    moments = self._latent(mean[..., rows, :], variance[..., rows, :])
                    tails = self._expectation(self._of_rows(log_tail_of, y[rows]), *moments)
                    total = total.index_copy(
                        -2, rows, tails.where(y.censored[rows] == side, total[..., rows, :])
                    )
        return total if y.weights is None else y.weights * total

    def _expectation(self, function: starting.LogDensity, mean: Tensor, variance: Tensor) -> Tensor:
        nodes, weights = self._nodes(mean.device)
        f = self._stacked(mean) + self._stacked(variance).sqrt() * nodes[:, None, None]
        with unvalidated():
            return torch.tensordot(weights, function(f), 1)

    def _of_rows(self, method: Any, y: Targets) -> starting.LogDensity:
        return lambda f: method(y.columns, f[..., 0] if self.n_latent == 1 else f, **y.known)

    def _pseudo_log_prob(self, y: Targets, mean: Tensor, variance: Tensor) -> Tensor:
        values, precision = self.pseudo_observations(y.columns, **y.known)  # type: ignore[misc]
        mean, variance = self._latent(mean, variance)
        precision = precision if y.weights is None else y.weights * precision
        return -precision * ((values - mean).square() + variance) / 2

    def _on(self, device: torch.device) -> Self:
        return self if self._baseline.device == device else copy.deepcopy(self).to(device)

    def _nodes(self, device: torch.device) -> Moments:
        return normal_nodes(HERMITE_NODES if self.n_latent == 1 else SOBOL_NODES, self.n_latent, device)

    def _stacked(self, f: Tensor) -> Tensor:
        """`f` with a last dimension of latent functions, even if there is only one."""
        return f[..., None] if self.n_latent == 1 else f

    def _given(self, known: dict[str, Tensor]) -> Any:
        """`distribution`, for an f that always ends in the dimension of latent functions."""
        return lambda f: self.distribution(f[..., 0] if self.n_latent == 1 else f, **known)

    def _log_density(self, y: Tensor, known: dict[str, Tensor]) -> starting.LogDensity:
        return lambda f: self._given(known)(f).log_prob(y.double())

    # Only likelihoods with additive noise override these.

    def _require_noise(self) -> None:
        """Refuse rows whose noise is zero, which only exact inference can fit."""

    def _on_own_scale(self, known: dict[str, Tensor], mean: Tensor) -> dict[str, Tensor]:
        """What the user knows about new rows, at which f has this `mean`, as the public methods take it."""
        return known

    def _absorb(self, excess: float) -> float:
        """Add an excess latent variance to any learned noise, and return the part that is left."""
        return excess

    def _latent_noise(self) -> float:
        """A variance of f that is about as large as a row's noise."""
        return self._unit**2

    def _floor_reached(self) -> float:
        """The least noise variance allowed, if the fit has come down to it; otherwise zero."""
        return 0.0


def normal(mean: Tensor, variance: Tensor) -> Distribution:
    """A normal distribution that is not validated, so that the caller can name a row with NaN."""
    return dist.Normal(mean, variance.clamp_min(torch.finfo(variance.dtype).tiny).sqrt(), validate_args=False)


def normal_like(f: Tensor, generator: np.random.Generator) -> Tensor:
    return torch.from_numpy(generator.standard_normal(f.shape)).to(f.device)

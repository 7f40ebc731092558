"""A posterior that has also seen further rows. The parameters, and their draws, stay as they were fitted."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from bayeskern.binding import shallow_copy
from bayeskern.data.table import Column
from bayeskern.data.targets import Targets
from bayeskern.engines.exact import MAX_ROWS
from bayeskern.engines.new_rows import Fit, RowSites, Update, best_sites
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.process import concatenated, stacked
from bayeskern.engines.shallow import AllRowsModel, ShallowProcess
from bayeskern.kernels.encoded import including
from bayeskern.likelihoods import Additive
from bayeskern.likelihoods.base import Likelihood, Moments

MOST_ROWS = 2000  # every prediction needs a covariance matrix over them
FEWEST_POINTS = 128  # that are predicted together
LEAST_VARIANCE = 1e-14  # times a typical change in f squared; at zero, quadrature has no gradient
NEGLIGIBLE = 0.01  # a share of the noise variance
LEAST_NOISE = 1e-10  # a share of the target's variance
NOISE = "noise_variance"


def conditioned(posterior: Posterior, x: Tensor, y: Targets, columns: Sequence[Column]) -> Posterior:
    """The posterior given these rows too. `columns` are those of the new table, with any objects in it."""
    if y.weights is not None:
        if not (counts := y.weights.any(1)).any():
            return posterior
        x, y = x[counts], y[counts]
    if isinstance(posterior, ConditionedPosterior):
        *earlier, last = posterior.new_y
        targets = (
            [*earlier, last.followed_by(y)] if last.known.keys() == y.known.keys() else [*earlier, last, y]
        )
        before = _knowing(posterior.before, columns)
        return ConditionedPosterior.of(before, torch.cat([posterior.new_x, x]), targets)
    before = _knowing(posterior, columns)
    if not _can_join_its_rows(before, x, y):
        return ConditionedPosterior.of(before, x, [y])
    twin = copy.copy(before)
    twin.x, twin.y = torch.cat([before.x, x]), before.y.followed_by(y)
    return twin


class ConditionedPosterior(Posterior):
    """Bayes' rule, with the posterior from `before` as the prior. It needs only that one's `joint`.

    `new_y` has the targets at `new_x` in batches, since different things may be known about their rows.
    """

    def __init__(self, before: Posterior, new_x: Tensor, new_y: list[Targets]) -> None:
        vars(self).update(
            {name: getattr(before, name) for name in ("model", "x", "y", "calibration", "donors")}
        )
        self.before, self.new_x, self.new_y = before, new_x, new_y

    @classmethod
    def of(cls, before: Posterior, new_x: Tensor, new_y: list[Targets]) -> "ConditionedPosterior":
        if len(new_x) > MOST_ROWS:
            raise ValueError(
                f"This model takes at most {MOST_ROWS:,} rows after its fit, and these make {len(new_x):,}. "
                "Fit it to all the rows, which warm_start=True makes quicker."
            )
        twin = cls(before, new_x, new_y)
        twin.sites  # noqa: B018 (any error belongs to this call, and not to a later prediction)
        return twin

    @property
    def as_fitted(self) -> Posterior:
        return self.before

    @cached_property
    def parts(self) -> Any:
        return self.before.parts

    @cached_property
    def likelihoods(self) -> list[tuple[Likelihood, slice]]:
        return self.before.likelihoods

    @cached_property
    @torch.inference_mode(False)
    @torch.no_grad()
    def sites(self) -> list[RowSites]:
        """Those of each of `likelihoods`. They are fitted once, to a GP with the whole mixture's moments."""
        means, total = [], self.new_x.new_zeros(())
        for mean, covariance in _groups(self.before.for_rows(self.new_x), self.new_x):
            means.append(mean)
            total = total + covariance
        centre = (by_draw := torch.stack(means, 2)).mean(2)
        deviations = by_draw - centre[..., None]
        sizes = [len(y) for y in self.new_y]
        by_batch = self.new_x.split(sizes), self.new_y, _by_row(centre, self.new_x).split(sizes)
        targets = list(map(self._with_noise, *by_batch))

        def fit(likelihood: Likelihood) -> Fit:
            likelihood = _without_ceiling(likelihood)

            def total(mean: Tensor, variance: Tensor) -> Tensor:
                variance = variance + LEAST_VARIANCE * likelihood._unit**2
                moments = (_by_row(moment, self.new_x).split(sizes) for moment in (mean, variance))
                parts = zip(targets, *moments, strict=True)
                return torch.stack([likelihood._expected_log_prob(*part).sum() for part in parts]).sum()

            return total

        usual = fit(self.model.likelihood)
        shared, moments = best_sites(usual, centre, (total + deviations @ deviations.mT) / len(means))
        if len(self.likelihoods) == 1:
            return [shared]
        # Each draw has its own noise, so the shared sites are moved by the difference that this makes.
        shift, precision = (a - b for a, b in zip(shared, RowSites.matching(usual, *moments), strict=True))
        own = (RowSites.matching(fit(likelihood), *moments) for likelihood, _ in self.likelihoods)
        return [RowSites(each.shift + shift, (each.precision + precision).clamp_min(0)) for each in own]

    def including(self, columns: Sequence[Column]) -> Posterior:
        return self._after(self.before.including(columns))

    def for_rows(self, x: Tensor) -> Posterior:
        found = (self.before.for_rows(rows) for rows in (self.new_x, x))
        return self._after(next((each for each in found if each is not self.before), self.before))

    def means(self, x: Tensor) -> Tensor:
        by_chunk = (torch.stack([mean for mean, *_ in self._updates(some)]) for some in self._chunks(x))
        return torch.cat(list(by_chunk), 1)

    def marginals(self, x: Tensor) -> Moments:
        def of_draw(mean: Tensor, update: Update, Kuf: Tensor, covariance: Tensor) -> Moments:
            variance = covariance.diagonal(dim1=1, dim2=2) - update.explained(Kuf).square().sum(1)
            return mean, _by_row(variance.clamp_min(0), mean)

        by_chunk = (stacked(of_draw(*draw) for draw in self._updates(some)) for some in self._chunks(x))
        return concatenated(by_chunk, 1)

    def joint(self, x: Tensor) -> Iterator[Moments]:
        for mean, covariance in self._joint_of_groups(x):
            if self.model.likelihood._is_stacked:
                covariance = (
                    covariance.reshape(*mean.shape, *mean.shape).diagonal(dim1=1, dim2=3).movedim(2, 0)
                )
            yield mean, covariance

    def across_outputs(self, x: Tensor) -> Iterator[Moments]:
        return ((mean, covariance[0]) for mean, covariance in self._joint_of_groups(x))

    def components(self, x: Tensor) -> list[Moments]:
        if len(terms := self.before.components(x)) > 1:
            raise ValueError(
                "condition_on has told this model about the sum of its terms, but not about each of them. "
                "Fit it to all the rows, or ask the estimator from before."
            )
        means, variances = self.marginals(x)
        return [(terms[0][0] + means - self.before.means(x), variances)]

    def _with_noise(self, x: Tensor, y: Targets, mean: Tensor) -> Targets:
        """The targets with the noise that a prediction at this `mean` would have, raised above zero."""
        likelihood = self.model.likelihood
        known = self.calibration.known(mean, likelihood._on_own_scale(y.known, mean), x)
        if isinstance(likelihood, Additive) and not (noise := likelihood.noise(known.get(NOISE))).all():
            least = LEAST_NOISE * likelihood._units.square()
            known = known | {NOISE: known.get(NOISE, noise).maximum(least).expand_as(y.columns)}
        return replace(y, known=known)

    def _joint_of_groups(self, x: Tensor) -> Iterator[Moments]:
        for mean, update, Kuf, covariance in self._updates(x):
            explained = update.explained(Kuf)
            yield mean, covariance - explained.mT @ explained

    def _updates(self, x: Tensor) -> Iterator[tuple[Tensor, Update, Tensor, Tensor]]:
        """Each draw's new mean at `x` and its update; and its earlier covariances with the new rows and `x`.

        All come from one matrix, so they agree even if an engine's approximation depends on the points.
        """
        size = self.sites[0].shift.shape[1]
        new, rest = slice(size), slice(size, None)
        shared = zip(self.sites, self.likelihoods, strict=True)
        by_draw = (sites for sites, (_, draws) in shared for _ in range(draws.start, draws.stop))
        for sites, (mean, matrix) in zip(
            by_draw, _groups(self.before, torch.cat([self.new_x, x])), strict=True
        ):
            update = Update(sites, mean[:, new].detach(), matrix[:, new, new].detach())
            Kuf = matrix[:, new, rest]
            yield _by_row(mean[:, rest] + update.shift(Kuf), x), update, Kuf, matrix[:, rest, rest]

    def _chunks(self, x: Tensor) -> tuple[Tensor, ...]:
        return x.split(max(len(self.new_x), FEWEST_POINTS))

    def _after(self, before: Posterior) -> Posterior:
        """The same new rows and sites, on top of another posterior."""
        if before is self.before:
            return self
        twin = ConditionedPosterior(before, self.new_x, self.new_y)
        vars(twin)["sites"] = self.sites
        return twin


def _without_ceiling(likelihood: Likelihood) -> Likelihood:
    """The likelihood by quadrature. A closed form may be capped far above the training targets."""
    if isinstance(likelihood, Additive) or likelihood.is_linear or likelihood.n_classes:
        return likelihood
    twin = shallow_copy(likelihood)
    vars(twin)["expected_log_prob"] = partial(Likelihood.expected_log_prob, likelihood)
    return twin


def _groups(posterior: Any, x: Tensor) -> Iterator[Moments]:
    """Each draw's mean (groups, values) and covariance. A group is an output, or all if they correlate."""
    if posterior.model.likelihood._is_stacked:
        return ((mean.view(1, -1), covariance[None]) for mean, covariance in posterior.across_outputs(x))
    return ((mean.mT, covariance) for mean, covariance in posterior.joint(x))


def _by_row(groups: Tensor, x: Tensor) -> Tensor:
    return groups.mT.reshape(len(x), -1)


def _can_join_its_rows(posterior: Posterior, x: Tensor, y: Targets) -> bool:
    """Whether the model predicts from the rows that it keeps, and these are like them.

    That gives the same as Bayes' rule, but takes any number of rows, and keeps the kernel's terms apart.
    """
    is_factorised = any(isinstance(part, ShallowProcess) for part in posterior.parts[0][1].modules())
    if not (is_factorised and isinstance(posterior.model, AllRowsModel)):
        return False
    if (
        y.censored is not None
        or y.known.keys() != posterior.y.known.keys()
        or len(posterior.x) + len(x) > MAX_ROWS
    ):
        return False
    if posterior.donors is not None and posterior.donors.unknown(x).any():
        return False
    # Joined rows would move only the kernels' share of the mean, and would all have the same noise.
    curve = posterior.calibration.curve
    if posterior.calibration.trees is not None or (curve is not None and curve.factors):
        return False
    # The variance that is added far from the training rows would stay, however many rows were seen there.
    added = posterior.calibration.variance(x.new_zeros(len(x), 1), x)
    return bool(added.max() <= NEGLIGIBLE * posterior.model.likelihood._latent_noise())


def _knowing(posterior: Posterior, columns: Sequence[Column]) -> Posterior:
    """A posterior whose model keeps the encodings of these objects permanently."""
    if (model := including(posterior.model, columns)) is posterior.model:
        return posterior
    twin = copy.copy(posterior.including(columns))
    twin.model = model
    return twin

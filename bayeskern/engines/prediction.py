"""What `posterior(X)` returns, and what every other prediction is read from."""

import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor
from torch.distributions import Distribution, MultivariateNormal, OneHotCategorical

from bayeskern.data.schema import without_nan
from bayeskern.data.table import float_copy
from bayeskern.engines.posterior import Posterior
from bayeskern.likelihoods import Gaussian, Likelihood
from bayeskern.likelihoods.base import Moments, normal
from bayeskern.likelihoods.mixture import Mixture, class_logits
from bayeskern.likelihoods.quadrature import TINY
from bayeskern.linalg.factors import differentiable_root, symmetric_root
from bayeskern.training.isolation import torch_seeded_generator

CHUNK = 1024  # rows
GPU_WIDTH, GPU_CHUNKS = 2**16, 16  # a GPU takes up to so many chunks at once, while their total width fits
MAX_JOINT_ROWS = 10_000
BATCH_ROWS = 256  # small batches share one covariance matrix of about this side
COVARIANCE_SAMPLES = 8192  # for a likelihood that has no closed form

Known = dict[str, Tensor]


class Prediction(TorchDistribution):
    """A regressor's distribution, joint over the rows of `x`: (..., rows, d). Its results are on `device`.

    Nothing is computed until it is asked for. What concerns each row alone takes a chunk of rows at a time.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support, has_rsample = constraints.dependent, True

    def __init__(
        self, posterior: Posterior, x: Tensor, noise: bool, known: Known, device: Any = "cpu"
    ) -> None:
        self.posterior, self.rows, self.noise = posterior, x.flatten(0, -2), noise
        self.known, self.device, self.likelihood = known, device, posterior.model.likelihood
        columns = [self._columns] * (self._columns > 1)
        super().__init__(x.shape[:-2], torch.Size([x.shape[-2], *columns]), validate_args=False)

    @property
    def mean(self) -> Tensor:
        if not self.likelihood.is_linear:
            return self.each_row(lambda y: [y.mean])[0]
        (means,) = self.in_chunks(lambda x, _: [self.likelihood._in_units(self.posterior.means(x).mean(0))])
        return means.view(self.shape())

    @property
    def variance(self) -> Tensor:
        return self.each_row(lambda y: [y.variance])[0]

    def cdf(self, value: Any) -> Tensor:
        """Each row's own marginal cdf."""
        return self._entrywise("cdf", value)

    def icdf(self, value: Any) -> Tensor:
        """Each row's own quantile."""
        return self._entrywise("icdf", value)

    @property
    def covariance_matrix(self) -> Tensor:
        """Of shape (..., rows, rows), or (..., columns, rows, rows) for several columns."""
        means, total = [], 0.0
        for likelihood, mean, covariance in self._joint():
            if (moments := self._response_moments(likelihood, mean, covariance)) is None:
                return self._sampled_covariance()
            means.append(moments[0])
            total = total + moments[1]
        by_draw = torch.stack(means)
        deviations = (by_draw - by_draw.mean(0)).permute(1, 3, 2, 0)
        return self._with_own_variances((total + deviations @ deviations.mT) / len(means))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        """Joint samples. They have a gradient, unless the noise is discrete."""
        count = torch.Size(sample_shape).numel()
        samples = self.samples(count, torch_seeded_generator(), differentiable_root)
        return samples.reshape(self.shape(torch.Size(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        """The joint density, which has a closed form if the rows are normal given each posterior draw."""
        if not self._is_normal:
            raise NotImplementedError(
                f"With the likelihood {type(self.likelihood).__name__}, the rows have no joint density "
                "in closed form. Use log_density(X, y) for each row's own."
            )
        value = torch.as_tensor(value, dtype=torch.float64, device=self.posterior.device)
        leading = value.shape[: max(value.ndim - len(self.shape()), 0)]
        value = value.expand(self.shape(leading)).reshape(*leading, -1, self.event_shape[0], self._columns)
        densities = []
        for likelihood, mean, covariance in self._independent_groups():
            if self.noise:
                noise = likelihood.noise(**self._known_at(self.rows, mean.flatten(0, 1), self.known))
            normals, log_slopes = value, value.new_zeros(())
            if likelihood.is_linear or likelihood.n_classes:
                mean, covariance = self._response_moments(likelihood, mean, covariance)
            else:
                mean, covariance = _in_units(likelihood, mean, covariance)
                normals, log_slopes = likelihood.transformed(value), likelihood.log_slope(value).sum((-2, -1))
            if self.noise:
                noise = noise.expand_as(mean.flatten(0, 1)).view_as(mean)
                covariance = covariance + _by_group(noise, covariance).diag_embed()
            groups = MultivariateNormal(
                _by_group(mean, covariance), scale_tril=differentiable_root(covariance), validate_args=False
            )
            densities.append(groups.log_prob(_by_group(normals, covariance)).sum(-1) + log_slopes)
        total = torch.stack(densities).logsumexp(0) - math.log(len(densities))
        return total.view(leading + self.batch_shape).to(self.device)

    def marginals(self) -> Distribution:
        """The distribution of each row alone."""
        by_row = self.in_chunks(lambda x, _: [part.transpose(0, 1) for part in self.posterior.marginals(x)])
        rows = self._of_latent(self.rows, by_row[0].transpose(0, 1), by_row[1].transpose(0, 1), self.known)
        return rows.simplified() if isinstance(rows, Mixture) else rows

    def each_row(self, function: Callable[..., list[Tensor]], *values: Any) -> list[Tensor]:
        """`function` of the rows' own distributions, and of their entries of `values`."""

        def of_chunk(x: Tensor, chunk: slice) -> list[Tensor]:
            known = {name: part[chunk] for name, part in self.known.items()}
            rows = self._of_latent(x, *self.posterior.marginals(x), known)
            return function(rows, *(value[chunk].to(x.device) for value in values))

        return [self._by_batch(part) for part in self.in_chunks(of_chunk)]

    def in_chunks(self, function: Callable[[Tensor, slice], list[Tensor]]) -> list[Tensor]:
        """`function` of some rows and their slice, in bounded memory. Its results are joined."""
        device, count = self.posterior.device, len(self.rows)
        size = CHUNK * (1 if device.type == "cpu" else min(1 + GPU_WIDTH // self.posterior.width, GPU_CHUNKS))
        joined: list[Tensor] = []
        for chunk in (slice(start, start + size) for start in range(0, count, size)):
            parts = function(self._on_device(self.rows[chunk]), chunk)
            if count <= size:
                return [without_nan(part.to(self.device).contiguous()) for part in parts]
            joined = joined or [part.new_empty(count, *part.shape[1:], device=self.device) for part in parts]
            for whole, part in zip(joined, parts, strict=True):
                whole[chunk] = part
        return [without_nan(whole) for whole in joined]

    def samples(self, count: int, generator: np.random.Generator, root: Any = symmetric_root) -> Tensor:
        """Of shape (count, all rows, columns), from a NumPy generator alone."""
        posterior, rows = self.posterior, self.event_shape[0]
        owners = generator.integers(posterior.draws, size=count)
        outputs = self.likelihood._columns * self.likelihood.n_latent
        normals = generator.standard_normal((count, len(self.rows), outputs))
        f, means = torch.from_numpy(normals).to(posterior.device), []
        for draw, (_, mean, covariance) in enumerate(self._independent_groups()):
            means.append(mean.flatten(0, 1))
            if (own := np.flatnonzero(owners == draw)).size:
                white = torch.from_numpy(normals[own]).to(f.device).unflatten(1, (-1, rows))
                deviations = torch.einsum("bcij,sbcj->sbic", root(covariance), _by_group(white, covariance))
                f[own] = (mean + deviations.reshape(white.shape)).flatten(1, 2)
        by_draw, outcomes = torch.stack(means), f.new_empty(count, len(self.rows), self._columns)
        for likelihood, draws in posterior.likelihoods:
            if (own := np.flatnonzero((owners >= draws.start) & (owners < draws.stop))).size:
                known = self._known_at(self.rows, by_draw[owners[own]], self.known)
                outcomes[own] = self._outcome(likelihood, f[own], generator, known)
        return without_nan(outcomes.transpose(0, 1)).transpose(0, 1).to(self.device)

    @property
    def _columns(self) -> int:
        return self.likelihood._columns

    @property
    def _is_normal(self) -> bool:
        return isinstance(self.likelihood, Gaussian) if self.noise else self.likelihood.is_linear

    def _of_latent(self, x: Tensor, means: Tensor, variances: Tensor, known: Known) -> Distribution:
        parts = []
        for likelihood, draws in self.posterior.likelihoods:
            likelihood = likelihood._on(means.device)
            of_moments = likelihood.marginal if self.noise else likelihood.response
            moments = likelihood._latent(means[draws], variances[draws])
            parts.append(of_moments(*moments, **self._known_at(x, means[draws], known)))
        return Mixture(parts)

    def _outcome(
        self, likelihood: Likelihood, f: Tensor, generator: np.random.Generator, known: Known
    ) -> Tensor:
        f, _ = likelihood._latent(f, f)
        if self.noise:
            return likelihood.sample(f, generator, **known).double()
        return f if likelihood.is_linear else likelihood.distribution(f, **known).mean

    def _response_moments(self, likelihood: Likelihood, mean: Tensor, covariance: Tensor) -> Any:
        is_plain = likelihood.is_linear or not self.known  # a closed form knows nothing of an exposure
        return likelihood.joint_response(*_in_units(likelihood, mean, covariance)) if is_plain else None

    def _known_at(self, x: Tensor, means: Tensor, known: Known) -> Known:
        known = {name: part.to(means.device) for name, part in known.items()}
        known = self.likelihood._on(means.device)._on_own_scale(known, means)
        return self.posterior.calibration.known(means, known, x.to(means))

    def _joint(self) -> Iterator[tuple[Likelihood, Tensor, Tensor]]:
        """Each draw's latent mean (batches, rows, outputs) and covariance (batches, outputs, rows, rows)."""
        return self._by_batches(self.posterior.joint, 1)

    def _independent_groups(self) -> Iterator[tuple[Likelihood, Tensor, Tensor]]:
        """As `_joint`, but correlated outputs make one group, with one covariance matrix over them all."""
        if not self.likelihood._is_stacked:
            return self._joint()
        posterior: Any = self.posterior
        return self._by_batches(
            lambda x: ((m, C[None]) for m, C in posterior.across_outputs(x)), self._columns
        )

    def _by_batches(self, joint: Any, values_in_row: int) -> Iterator[tuple[Likelihood, Tensor, Tensor]]:
        """Small batches share one call of `joint`, and each takes its block on the diagonal."""
        rows, side = self.event_shape[0], self.event_shape[0] * values_in_row
        if side > MAX_JOINT_ROWS:
            raise ValueError(
                f"A joint prediction needs a matrix over all {rows:,} rows, and the limit is "
                f"{MAX_JOINT_ROWS // values_in_row:,}. Split the rows, or use return_std or predict_dist, "
                "which have no limit."
            )
        chunks = self._on_device(self.rows).split(rows * max(BATCH_ROWS // side, 1))
        likelihoods = (
            each for each, draws in self.posterior.likelihoods for _ in range(draws.start, draws.stop)
        )
        for likelihood, *parts in zip(likelihoods, *map(joint, chunks), strict=True):
            blocks = [_diagonal_blocks(covariance, side) for _, covariance in parts]
            mean = torch.cat([mean for mean, _ in parts]).unflatten(0, (-1, rows))
            yield likelihood, mean, torch.cat(blocks) if len(blocks) > 1 else blocks[0]

    def _sampled_covariance(self) -> Tensor:
        """The correlations of joint samples without noise, at the exact variances."""
        noiseless = type(self)(
            self.posterior, self._by_batch(self.rows), False, self.known, self.posterior.device
        )
        samples = noiseless.samples(COVARIANCE_SAMPLES, np.random.default_rng(0), differentiable_root)
        scaled = (samples - samples.mean(0)) / samples.std(0, correction=0).clamp_min(TINY)
        scaled = scaled * noiseless.stddev.view(samples.shape[1:])
        deviations = scaled.unflatten(1, (-1, self.event_shape[0])).permute(1, 3, 2, 0)
        return self._with_own_variances(deviations @ deviations.mT / COVARIANCE_SAMPLES)

    def _with_own_variances(self, covariance: Tensor) -> Tensor:
        """With each row's exact variance on the diagonal, which is the only place where noise adds any."""
        covariance = ((covariance + covariance.mT) / 2).to(self.device)
        variances = self.variance.reshape(-1, self.event_shape[0], self._columns).mT
        covariance = covariance.diagonal_scatter(variances, 0, -2, -1)
        return covariance.view(*self.batch_shape, *covariance.shape[1:]).squeeze(-3)

    def _entrywise(self, method: str, value: Any) -> Tensor:
        """A method of each row's own distribution, at a value that may have leading dimensions."""
        value = torch.as_tensor(value, dtype=torch.float64)
        shape = torch.broadcast_shapes(value.shape, self.shape())
        by_row = value.expand(shape).reshape(-1, len(self.rows), *self.event_shape[1:]).transpose(0, 1)
        (found,) = self.each_row(lambda y, v: [getattr(y, method)(v.transpose(0, 1)).transpose(0, 1)], by_row)
        return found.movedim(len(self.batch_shape) + 1, 0).reshape(shape)

    def _by_batch(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, (*self.batch_shape, -1))

    def _on_device(self, rows: Tensor) -> Tensor:
        device = self.posterior.device
        return rows.to(device, torch.float64) if rows.requires_grad else float_copy(rows, device)


class ClassPrediction(Prediction):
    """A classifier's: of its latent functions, or with `noise` of its labels, each as a one-hot vector."""

    @property
    def _columns(self) -> int:
        return self.likelihood.n_classes if self.noise else self.likelihood._outputs

    @property
    def _is_normal(self) -> bool:
        return not self.noise

    def _of_latent(self, x: Tensor, means: Tensor, variances: Tensor, known: Known) -> Distribution:
        if not self.noise:
            return Mixture([normal(means, variances)])
        groups = [
            (each._on(means.device), means[at], variances[at]) for each, at in self.posterior.likelihoods
        ]
        return OneHotCategorical(logits=class_logits(groups), validate_args=False)

    def _outcome(
        self, likelihood: Likelihood, f: Tensor, generator: np.random.Generator, known: Known
    ) -> Tensor:
        if not self.noise:
            return f
        labels = super()._outcome(likelihood, f, generator, known)
        return (labels == torch.arange(self._columns, device=f.device)).double()

    def _response_moments(self, likelihood: Likelihood, mean: Tensor, covariance: Tensor) -> Moments:
        if self.noise:
            raise NotImplementedError(
                "Labels have no covariance matrix. Use noise=False, for the latent one."
            )
        return mean, covariance


def _in_units(likelihood: Likelihood, mean: Tensor, covariance: Tensor) -> Moments:
    if likelihood._scales is None:
        return mean, covariance
    scales = _by_group(likelihood._scales.expand_as(mean), covariance)
    return likelihood._in_units(mean), scales[..., None] * scales[..., None, :] * covariance


def _by_group(values: Tensor, covariance: Tensor) -> Tensor:
    """(..., rows, outputs) as (..., groups, values in each), for a covariance matrix of each group."""
    return values.reshape(*values.shape[:-2], covariance.shape[-1], -1).mT


def _diagonal_blocks(covariance: Tensor, rows: int) -> Tensor:
    return (
        covariance.unflatten(2, (-1, rows)).unflatten(1, (-1, rows)).diagonal(dim1=1, dim2=3).movedim(-1, 0)
    )

"""Starting values for any likelihood, in any units, from its log density alone."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from bayeskern.likelihoods.quadrature import peak
from bayeskern.parameters import Parameter

# From f (..., rows, columns, latent functions) to (..., rows, columns).
LogDensity = Callable[[Tensor], Tensor]

SIZES = torch.logspace(-12, 12, 97, dtype=torch.float64)  # the grid on which any magnitude is first sought
SWEEPS = 3  # of coordinate ascent, over the latent functions and the parameters
CONSTANT_ROUNDS, MODE_ROUNDS = 14, 8  # of the searches for a peak
MODE_REACH = 100.0  # prior deviations, within which a row's mode is sought
CURVATURE_STEP = 0.02  # prior deviations; wide enough for a density with a corner
LEAST_GAIN = 1e-9  # nats, for which a parameter leaves its start


def best_constant(log_density: LogDensity, y: Tensor, n_latent: int, unset: list[Parameter]) -> Tensor:
    """The constant f (columns, latent functions) that best fits y, along with the `unset` parameters."""
    sizes = SIZES.to(y.device)
    f = sizes.new_zeros(y.shape[1], n_latent)
    signed = torch.cat([sizes.new_zeros(1), sizes, -sizes])
    grid = torch.cat([signed[:, None].expand(-1, len(f)), y.median(0, keepdim=True).values.double()])
    for _ in range(SWEEPS):
        for latent in range(n_latent):

            def fit(values: Tensor, latent: int = latent) -> Tensor:
                return _total(log_density, torch.where(_only(latent, f), values[..., None], f))

            best = grid.gather(0, fit(grid).argmax(0, keepdim=True))[0]
            near = peak(fit, best - best.abs(), best + best.abs(), CONSTANT_ROUNDS)
            f[:, latent] = near.where(fit(near[None])[0] > fit(best[None])[0], best)
        for parameter in unset:

            def fit_at(value: Tensor, parameter: Parameter = parameter) -> float:
                parameter._move_to(value)
                return float(_total(log_density, f).sum())

            if fit_at(start := parameter.start) + LEAST_GAIN < max(map(fit_at, sizes)):
                start = max(sizes, key=fit_at)
            # A shape may fit best in a limit, where it has no gradient; so it stops a nat short of it.
            goal = fit_at(start) - 1
            parameter._move_to(
                min((s for s in [*sizes, start] if fit_at(s) >= goal), key=lambda s: s.log().abs())
            )
    for parameter in unset:
        parameter.start_at(parameter.start)
    return f


def typical_change(log_density: LogDensity, f: Tensor, rows: int) -> Tensor:
    """For each entry of a constant f, the least change that costs half a nat for each row."""
    sizes, best, changes = SIZES.to(f.device), _total(log_density, f), []
    for latent in range(f.shape[1]):
        steps = sizes[:, None, None] * _only(latent, f)
        cost = best - (_total(log_density, f + steps) + _total(log_density, f - steps)) / 2
        is_felt = cost > rows / 2
        changes.append(sizes[is_felt.int().argmax(0)].where(is_felt.any(0), 1.0))
    return torch.stack(changes, 1)


def row_modes(log_density: LogDensity, centre: Tensor, deviation: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """The most probable f for each row alone under a normal prior, and its target's precision there."""

    def log_posterior(z: Tensor) -> Tensor:
        return log_density((centre + deviation * z)[..., None]) - z.square() / 2

    reach = centre.new_full((rows, len(centre)), MODE_REACH)
    z = peak(log_posterior, -reach, reach, MODE_ROUNDS)
    step = CURVATURE_STEP
    curvature = (2 * log_posterior(z) - log_posterior(z + step) - log_posterior(z - step)) / step**2 - 1
    return centre + deviation * z, curvature.nan_to_num(0, 0, 0).clamp_min(0) / deviation**2


def _only(latent: int, f: Tensor) -> Tensor:
    return torch.arange(f.shape[1], device=f.device) == latent


def _total(log_density: LogDensity, f: Tensor) -> Tensor:
    return log_density(f.unsqueeze(-3)).sum(-2).nan_to_num(-math.inf, -math.inf, -math.inf)

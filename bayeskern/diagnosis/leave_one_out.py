"""Each training row's predictive distribution given the other rows, at the fitted parameters."""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, OneHotCategorical

from bayeskern.data.table import thinned
from bayeskern.data.targets import Targets
from bayeskern.diagnosis.rows import KeptRows
from bayeskern.engines.conditional import Columnwise
from bayeskern.engines.exact import ExactGP
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.process import stacked
from bayeskern.engines.shallow import ShallowProcess
from bayeskern.engines.sparse import SparseGP
from bayeskern.likelihoods.base import Moments
from bayeskern.likelihoods.mixture import Mixture, class_logits
from bayeskern.linalg.factors import invert_lower, solve_lower


def leave_one_out(posterior: Posterior, rows: KeptRows, draws: int, most_rows: int) -> Distribution | None:
    """The rows' distributions over so many `draws`; or `None`, if the model has no leave-one-out.

    No new matrix is factorised over more than `most_rows`.
    """
    if posterior.model.likelihood._is_stacked:  # its model can leave out a target, but not a whole row
        return None
    found = moments_by_draw(posterior, rows, draws, most_rows)
    if any(moments is None for _, moments in found):
        return None
    groups, calibration = [], posterior.calibration
    for likelihood, own in groupby(found, lambda draw: draw[0].likelihood):
        means, variances = stacked(moments for _, moments in own)
        means = calibration.blended(means, rows.x, left_out=True)
        groups.append((likelihood, means, calibration.variance(variances, rows.x)))
    if posterior.model.likelihood.n_classes:
        return OneHotCategorical(logits=class_logits(groups), validate_args=False)
    return Mixture(
        [
            likelihood.marginal(
                *likelihood._latent(mean, variance), **calibration.known(mean, rows.y.known, rows.x)
            )
            for likelihood, mean, variance in groups
        ]
    )


def moments_by_draw(
    posterior: Posterior, rows: KeptRows, draws: int, most_rows: int
) -> list[tuple[Model, Any]]:
    """Each draw's model, with the leave-one-out moments of f at the rows, or `None` if it has none.

    The draws are thinned evenly, which keeps antithetic pairs together.
    """
    parts: list[Any] = posterior.parts
    if isinstance(posterior.model, ExactGP) and isinstance(parts[0][1], ShallowProcess):
        conditionals = [(model, q) for model, f in parts for _, q in f.conditionals]
        return [(model, _exact(model, q, rows)) for model, q in thinned(conditionals, draws)]
    models = thinned([model for model, _ in parts], draws)
    if len(parts) < posterior.draws and not posterior.model.samples:  # one model stands for several draws
        models = [posterior.model.at_weights()]
    return [(model, _from_the_model(model, posterior.x, posterior.y, rows, most_rows)) for model in models]


def _from_the_model(model: Model, x: Tensor, y: Targets, rows: KeptRows, most_rows: int) -> Moments | None:
    """The model's own leave-one-out. `x` and `y` are the whole table, or empty if the engine streams."""
    if isinstance(model, SparseGP) or not len(x):  # a row's own factor is divided out, whatever the others
        return model.leave_one_out(rows.x, rows.y)
    if len(x) ** 3 * model.likelihood._columns > most_rows**3:
        return None
    if moments := model.leave_one_out(x, y):
        return moments[0][rows.positions], moments[1][rows.positions]
    return _exact(model, ExactGP._conditional(model, x, y), rows) if isinstance(model, ExactGP) else None


def _exact(model: Any, conditional: Any, rows: KeptRows) -> Moments:
    """Rasmussen & Williams (2006), equation 5.12, from the factors that predictions use."""
    means, variances = [], []
    by_column = conditional.parts if isinstance(conditional, Columnwise) else [conditional]
    for q, (noise, residual) in zip(by_column, model.columns(rows.x, rows.y), strict=True):
        total = 1 / _inverse_diagonal(q.factor, rows)
        means.append(residual - total * q.alpha[rows.positions, 0])
        variances.append((total - noise).clamp_min(0))
    variance = torch.stack(variances, 1) + model._lacking_variance(rows.y)
    return model.mean(rows.x) + torch.stack(means, 1), variance


def _inverse_diagonal(factor: Tensor, rows: KeptRows) -> Tensor:
    """These rows' entries on the diagonal of (LLᵀ)⁻¹."""
    if 3 * len(rows.x) > len(factor):  # the whole inverse costs n³/3, and each of its columns n²
        return invert_lower(factor).square_().sum(0)[rows.positions]
    units = factor.new_zeros(len(factor), len(rows.x))
    units[rows.positions, range(len(rows.x))] = 1
    return solve_lower(factor, units).square_().sum(0)

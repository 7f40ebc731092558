"""Each training row's predictive distribution given the other rows, at the fitted parameters."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, OneHotCategorical

from bayeskern.diagnosis.rows import KeptRows
from bayeskern.engines.conditional import Columnwise
from bayeskern.engines.exact import ExactGP
from bayeskern.engines.model import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.shallow import ShallowProcess
from bayeskern.engines.sparse import SparseGP
from bayeskern.likelihoods.base import Moments
from bayeskern.likelihoods.mixture import Mixture, class_logits
from bayeskern.linalg.factors import invert_lower, solve_lower

Draw = tuple[Model, Moments | None]


def leave_one_out(posterior: Posterior, rows: KeptRows, draws: int, most_rows: int) -> Distribution | None:
    """Over so many of the posterior's `draws`; or `None`, if the model cannot tell.

    No new matrix is factorised over more than `most_rows`.
    """
    groups, calibration = [], posterior.calibration
    for model, moments in islice(_each_draw(posterior, rows, draws, most_rows), draws):
        if moments is None:
            return None
        groups.append(
            (model.likelihood, calibration.mean(moments[0])[None], calibration.variance(moments[1])[None])
        )
    if all(likelihood is groups[0][0] for likelihood, _, _ in groups):  # one call then serves all the draws
        likelihoods, means, variances = zip(*groups, strict=True)
        groups = [(likelihoods[0], torch.cat(means), torch.cat(variances))]
    if posterior.model.likelihood.n_classes:
        return OneHotCategorical(logits=class_logits(groups), validate_args=False)
    return Mixture(
        [
            likelihood.marginal(*likelihood._latent(mean, variance), **calibration.known(mean, rows.y.known))
            for likelihood, mean, variance in groups
        ]
    )


def _each_draw(posterior: Posterior, rows: KeptRows, draws: int, most_rows: int) -> Iterator[Draw]:
    x, y, parts = posterior.x, posterior.y, posterior.parts
    if isinstance(posterior.model, ExactGP) and isinstance(parts[0][1], ShallowProcess):
        for model, process in parts:
            yield from ((model, _exact(model, q, rows)) for _, q in process.conditionals)
        return
    # A few draws would stand for many worse than their centre does.
    has_all = len(parts) == posterior.draws <= draws
    for model in (
        [m for m, _ in parts] if has_all or posterior.model.samples else [posterior.model.at_weights()]
    ):
        if isinstance(model, SparseGP) or not len(x):  # a row's own factor can be divided out
            yield model, model.leave_one_out(rows.x, rows.y)
        elif len(x) * model.likelihood._columns ** (1 / 3) > most_rows:
            yield model, None
        elif moments := model.leave_one_out(x, y):
            yield model, (moments[0][rows.positions], moments[1][rows.positions])
        else:
            yield (
                model,
                _exact(model, ExactGP._conditional(model, x, y), rows)
                if isinstance(model, ExactGP)
                else None,
            )


def _exact(model: Any, conditional: Any, rows: KeptRows) -> Moments:
    """Rasmussen & Williams (2006), equation 5.12, from the factors that predictions use."""
    means, variances = [], []
    by_column = conditional.parts if isinstance(conditional, Columnwise) else [conditional]
    for q, (noise, residual) in zip(by_column, model.columns(rows.x, rows.y), strict=True):
        total = 1 / _inverse_diagonal(q.factor, rows)
        means.append(residual - total * q.alpha[rows.positions, 0])
        variances.append((total - noise).clamp_min(0))
    return model.mean(rows.x) + torch.stack(means, 1), torch.stack(variances, 1)


def _inverse_diagonal(factor: Tensor, rows: KeptRows) -> Tensor:
    """These rows' entries on the diagonal of (LLᵀ)⁻¹."""
    if 3 * len(rows.x) > len(factor):  # the whole inverse costs n³/3, and each of its columns n²
        return invert_lower(factor).square_().sum(0)[rows.positions]
    units = factor.new_zeros(len(factor), len(rows.x))
    units[rows.positions, range(len(rows.x))] = 1
    return solve_lower(factor, units).square_().sum(0)

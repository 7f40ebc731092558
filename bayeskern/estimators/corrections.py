"""The default model's last step: it predicts each training row from the others, and corrects itself."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern.data.table import float_copy, thinned
from bayeskern.data.targets import Targets
from bayeskern.diagnosis import KeptRows
from bayeskern.diagnosis.leave_one_out import moments_by_draw
from bayeskern.engines.calibration import Calibration, best_gain, best_gain_and_tree_weight, best_tree_share
from bayeskern.engines.exact import MAX_LEAVE_ONE_OUT_ROWS
from bayeskern.engines.forest import Forest
from bayeskern.engines.noise_curve import best_noise_curve
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.process import stacked
from bayeskern.engines.sparse import SparseGP
from bayeskern.engines.trends import Trends
from bayeskern.estimators.boosting import MOST_ROWS, Sample, cross_fitted
from bayeskern.kernels.column_warps import ColumnWarps
from bayeskern.likelihoods import Likelihood
from bayeskern.likelihoods.base import Moments

FEWEST_ROWS, MOST_COLUMNS, MOST_CLASSES = 300, 256, 8  # of a table that gets trees
LEAST_WEIGHT = 0.05  # trees with less are dropped, since they cost time and make the mean jump
LEFT_OUT_ROWS = 3072  # in all the draws together, where each row needs a factorisation of its own
FEWEST_LEFT_OUT = 1024  # for each draw
MOST_CELLS = 2**23  # that trees are grown on


def corrections(
    posterior: Posterior, x: Tensor, y: Targets, most_rows: int, grows_trees: bool
) -> Calibration:
    """The corrections that left-out rows ask for, and the trends that apply beyond the table's range."""
    found = _of_left_out_rows(posterior, x, y, most_rows, grows_trees)
    (model, f), *_ = posterior.parts
    # Under any other likelihood a wider f moves the mean of y, so it must not widen without bound.
    goes_on = model.likelihood.is_linear
    if not (goes_on or found.retreats):
        return found
    return found._replace(trends=Trends.of(lambda rows: f.means(rows).mean(0), x)._replace(goes_on=goes_on))


def _of_left_out_rows(
    posterior: Posterior, x: Tensor, y: Targets, most_rows: int, grows_trees: bool
) -> Calibration:
    model, likelihood = posterior.model, posterior.model.likelihood
    is_plain = likelihood.n_classes or likelihood.is_conjugate(y)
    if model.samples or not is_plain or y.values.ndim > 1 or y.known:
        return Calibration()
    rows, targets, moments = _left_out(posterior, x, y, most_rows)
    if moments is None:
        return Calibration()
    warps = next((part for part in model.kernel.modules() if isinstance(part, ColumnWarps)), None)
    holds_categories = [bool(warps and any(warps.categories[at : at + 1])) for at in range(x.shape[1])]
    forest = _forest(likelihood, x, y, holds_categories) if grows_trees else None
    if likelihood.n_classes:
        return _of_classifier(likelihood, rows, targets, moments, forest)
    return _of_regressor(posterior, rows, targets, moments, forest, holds_categories)


def _of_classifier(
    likelihood: Likelihood, x: Tensor, y: Targets, moments: Moments, forest: Forest | None
) -> Calibration:
    if forest is not None:
        trees = forest.left_out(x)
        gain, weight = best_gain_and_tree_weight(likelihood, y, moments, trees)
        if weight > LEAST_WEIGHT:
            return Calibration(gain, trees=forest, tree_weight=weight)
    return Calibration(best_gain(likelihood, y, moments))


def _of_regressor(
    posterior: Posterior, x: Tensor, y: Targets, moments: Moments, forest: Forest | None, columns: list[bool]
) -> Calibration:
    likelihood, found = posterior.model.likelihood, Calibration()
    mean, variance = moments
    target = likelihood.transformed(y.columns)
    if forest is not None and (share := best_tree_share(y, target, mean, forest.left_out(x))) > LEAST_WEIGHT:
        found = Calibration(1 - share, trees=forest, tree_weight=share, retreats=True)
    is_given = likelihood.get_params()["noise_variance"] is not None
    # One curve would take the place of the noise's posterior.
    if y.weights is not None or is_given or posterior.model.weak_priors:
        return found
    moments = found.blended(mean, x, left_out=True), variance
    noise = float(likelihood.noise())
    curve, spread = best_noise_curve(noise, target[:, 0], moments, columns, x, found.trees is not None)
    return found._replace(curve=curve, spread=spread)


def _left_out(posterior: Posterior, x: Tensor, y: Targets, most_rows: int) -> tuple[Tensor, Targets, Any]:
    """Some rows and their targets, with the leave-one-out moments of f; `None`, if the model has none.

    The parameters were fitted to every row, so these moments are a little optimistic. Predicting with each
    draw of the parameters, and not with their mean, makes up for that.
    """
    model, draws = posterior.model, [model for model, _ in posterior.parts]
    if len(posterior.x):
        rows = KeptRows(x, y, np.arange(len(x)), len(x))
        moments = [each for _, each in moments_by_draw(posterior, rows, len(draws), MAX_LEAVE_ONE_OUT_ROWS)]
    else:
        if not isinstance(model, SparseGP):
            most_rows = min(most_rows, max(LEFT_OUT_ROWS // len(draws), FEWEST_LEFT_OUT))
        elif not model.likelihood.n_classes:
            draws = [model.at_weights()]
        x, y = float_copy(thinned(x, most_rows)), thinned(y, most_rows)
        moments = [each.leave_one_out(x, y) for each in draws]
    return x, y, None if moments[0] is None else stacked(moments)


def _forest(likelihood: Likelihood, x: Tensor, y: Targets, holds_categories: list[bool]) -> Forest | None:
    classes = likelihood.n_classes
    has_usual_outputs = likelihood._outputs == (classes if classes > 2 else 1)
    suits_trees = len(x) >= FEWEST_ROWS and 1 < x.shape[1] <= MOST_COLUMNS and classes <= MOST_CLASSES
    if not (has_usual_outputs and suits_trees):
        return None
    most = min(MOST_ROWS, MOST_CELLS // x.shape[1])
    some, y = float_copy(thinned(x, most), torch.device("cpu")), thinned(y, most)
    values = y.values if classes else likelihood.transformed(y.columns)[:, 0]
    weights = torch.ones(len(y), dtype=torch.float64) if y.weights is None else y.weights[:, 0]
    sample = Sample(some, values.numpy(force=True), weights.numpy(force=True), classes)
    forest = cross_fitted(sample, [at for at, is_category in enumerate(holds_categories) if is_category])
    return forest and forest.to(x.device)

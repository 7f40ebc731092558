"""Signs in the fitted values themselves, which no score on the training rows would show."""

from bayeskern.diagnosis import cures
from bayeskern.diagnosis.bounds import bounds_reached
from bayeskern.diagnosis.examination import TRAINING, Examination
from bayeskern.diagnosis.signs.sign import Sign
from bayeskern.engines.early_stopping import ENOUGH_ERRORS

MEMORISED = 0.5  # a training error below this share of the best baseline's suggests overfitting
WILD = 100.0  # the factor by which the mean far from the rows may exceed the largest mean at them


def too_many_parameters(examination: Examination) -> Sign | None:
    """The kernel has too many point estimates for the number of rows."""
    fit, rows = examination.fit, examination.total
    if not (rows and examination.variances.any() and fit.has_too_many_estimates(rows)):
        return None
    if fit.report.get("held_out_rows", 0) >= ENOUGH_ERRORS:  # they have measured what the model missed
        return None
    is_modest = examination.losses[0].mean(0) > MEMORISED * examination.least_squared
    if examination.method == TRAINING and is_modest.all():  # then it has not followed the noise
        return None
    finding = (
        f"{fit.point_estimates:,} of the kernel's values are point estimates from only {rows:,} rows, so "
        "they may follow the noise, and the model is likely to be surer than it should be."
    )
    return Sign("too_many_parameters", finding, cures.TOO_MANY_PARAMETERS, is_unfinished=True)


def value_on_bound(examination: Examination) -> Sign | None:
    """A learned value has ended on the edge of its prior, or at the optimiser's limit."""
    if (bound := next(bounds_reached(examination.fit.program), None)) is None:
        return None
    limit = "the edge of its prior" if bound.is_of_prior else "as far as a fit can move it from its start"
    finding = f"The value {bound.name} has ended at {bound.value:.3g}, which is {limit}."
    return Sign("value_on_bound", finding, cures.PRIOR_BOUND if bound.is_of_prior else cures.FAR_START)


def wild_means(examination: Examination) -> Sign | None:
    """The predicted mean explodes far from the training rows.

    Zeros do not bound a log rate from below, so its variance grows, and with it the mean of exp f.
    """
    fit, x = examination.fit, examination.x
    likelihood, model = fit.likelihood, fit.posterior.parts[0][0]
    has_one_output = likelihood._outputs * likelihood._columns == 1
    if likelihood.is_linear or likelihood.n_classes or model.is_deep or not has_one_output:
        return None
    centre, variance = model.mean(x).mean().view(1, 1, 1), model.kernel.diag(x).mean().view(1, 1, 1)
    far = float(likelihood.response(centre, variance).mean.max())
    f = fit.posterior.means(x).mean(0).maximum(centre[0])
    if not far > WILD * (largest := float(likelihood.distribution(f).mean.abs().max())):
        return None
    finding = (
        f"Away from the training rows, the mean rises to {far:.3g}; at them it is at most {largest:.3g}."
    )
    return Sign("wild_means", finding, cures.WILD_MEANS)

"""The signs of a poor fit. To add one, write a function of an `Examination` and list it here.

A sign must be significant, so that sound fits seldom show it, and large enough to matter.
"""

from collections.abc import Callable, Iterable

from bayeskern.diagnosis.examination import Examination
from bayeskern.diagnosis.signs import calibration, errors, noise, parameters
from bayeskern.diagnosis.signs.sign import Sign

Test = Callable[[Examination], Sign | None]

AFTER_EVERY_FIT: list[Test] = [
    noise.weights_as_repeats,
    errors.loses_to_baseline,
    calibration.miscalibrated,
    calibration.wide_intervals,
    noise.noise_at_floor,
    noise.noise_taken_for_detail,
    noise.repeated_rows,
    parameters.too_many_parameters,
    lambda examination: calibration.too_few_rows(examination.fit, examination.total),
    parameters.value_on_bound,
    parameters.wild_means,
]
ON_REQUEST: list[Test] = [*AFTER_EVERY_FIT, calibration.outliers]


def found_by(tests: list[Test], examination: Examination) -> list[Sign | None]:
    """Each test's first sign in any part of the examination."""
    return [next(filter(None, map(test, examination.parts)), None) for test in tests]


def collected(examination: Examination, found: Iterable[Sign | None]) -> list[Sign]:
    """Those that showed, each with the likelihood's own cure if it has one."""
    own = examination.fit.likelihood.cures
    return [sign._replace(cure=own.get(sign.name, sign.cure)) for sign in found if sign is not None]

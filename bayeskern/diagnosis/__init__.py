"""How well a fitted Bayesian model predicts rows that it has not seen, and the signs that it does not."""

from bayeskern.diagnosis.after_fit import PoorFitWarning, self_check, warn_of
from bayeskern.diagnosis.diagnose import of_new_rows, of_training_rows
from bayeskern.diagnosis.fit import Fit
from bayeskern.diagnosis.result import Diagnosis
from bayeskern.diagnosis.rows import KeptRows

__all__ = [
    "Diagnosis",
    "Fit",
    "KeptRows",
    "PoorFitWarning",
    "of_new_rows",
    "of_training_rows",
    "self_check",
    "warn_of",
]

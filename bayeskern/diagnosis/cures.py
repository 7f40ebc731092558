"""What to do about each sign. The likeliest cause depends on how the model was fitted."""

from bayeskern.diagnosis.examination import HELD_OUT, Examination
from bayeskern.engines.sparse import SparseGP

ROWS_FOR_EACH_POINT = 4  # with more rows for each inducing point or feature, there may be too few of those
HEAVY = 1.05  # the mean weight from which rows count as repeated

DEFAULT_MODEL = "the default model, BayesianMKLRegressor() or BayesianMKLClassifier()"
LEAVE_OUT = "Leave out any values that you gave to the kernel or the noise"
UNFINISHED = "The fit was cut short: raise max_steps or max_time."
UNLIKE = "If these rows are unlike the training rows, fit on some that are like them."
KNOWN_NOISE = "If the known variances are too small, give the constructor a noise_variance to learn the rest."
WILD_MEANS = (
    "Use the median, predict_quantiles(X, [0.5]). If a region has only zeros, tell it apart with a "
    "classifier on y > 0."
)
NOISE_AT_FLOOR = (
    f"{LEAVE_OUT}, use a smoother kernel, or state the noise with noise_variance=bayeskern.fixed(...)."
)
TOO_MANY_PARAMETERS = (
    "Leave out those values and max_steps, so that a GP averages over them; or give one lengthscale for all "
    f"the columns; or use {DEFAULT_MODEL}."
)
OVERDISPERSED = "Use a likelihood with a dispersion of its own, such as 'negative_binomial'."
REPEATED_ROWS = "Unless they were measured again, drop the copies, as with DataFrame.drop_duplicates."
HEAVY_WEIGHTS = (
    "Divide sample_weight by its mean, or state the noise with noise_variance=bayeskern.fixed(...)."
)
DIVIDE_WEIGHTS = "Weights count as repeats of the rows: try dividing them by their mean."
TOO_ROUGH = "Use the kernel RBF(), or state the noise with noise_variance=bayeskern.fixed(...)."
TOO_FEW_ROWS = "Add rows, or state the noise with noise_variance=bayeskern.fixed(...)."
PRIOR_BOUND = "The data ask for more than the prior allows. Widen it, or hold the value with bayeskern.fixed."
FAR_START = "Start it nearer to that value, or leave it out."
OUTLIERS = "Correct those rows, or use likelihood='student_t'."
PATTERNS = {
    "column": "Let the kernel read that column with a lengthscale of its own, or add a kernel .on() it.",
    "neighbours": "The kernel misses local detail: leave out a given lengthscale, or add a Matern kernel.",
    "row order": "Rows that are close in the table share something. Add their time or group as a column.",
    "spread": "Use likelihood='heteroscedastic', or 'gamma' if y is positive and its spread grows with its "
    "size; or give fit each row's noise_variance; or use the default model, BayesianMKLRegressor(), whose "
    "noise follows the prediction.",
}


def of_loss(examination: Examination, baseline: str) -> str:
    term = {"linear": "add Linear() to the kernel, ", "neighbours": "add a Matern kernel, "}.get(baseline, "")
    usual = f"{LEAVE_OUT}, look for wild values in the table, {term}or try {DEFAULT_MODEL}."
    return _likeliest_first(examination, _of_blur(examination) if baseline == "neighbours" else "", usual)


def of_narrow_intervals(examination: Examination) -> str:
    unlike = UNLIKE if examination.method == HELD_OUT else ""
    known = KNOWN_NOISE if "noise_variance" in examination.fit.likelihood._known else ""
    return _likeliest_first(examination, unlike, known, f"{LEAVE_OUT}, or try {DEFAULT_MODEL}.")


def of_wide_intervals(examination: Examination) -> str:
    usual = "Use a smoother kernel. If a few targets are wild, correct them or use likelihood='student_t'."
    return _likeliest_first(examination, _of_blur(examination), usual)


def of_pattern(examination: Examination, kind: str) -> str:
    blur = _of_blur(examination) if kind in ("column", "neighbours") else ""
    return f"{PATTERNS[kind]} {blur}".rstrip()


def _likeliest_first(examination: Examination, *cures: str) -> str:
    unfinished = UNFINISHED if examination.fit.is_cut_short else ""
    heavy = DIVIDE_WEIGHTS if examination.mean_weight > HEAVY else ""
    return " ".join(filter(None, [unfinished, heavy, *cures]))


def _of_blur(examination: Examination) -> str:
    """The cure if the model has far fewer inducing points or features than rows; otherwise nothing."""
    program, rows = examination.fit.program, examination.total
    setting = "n_features" if examination.fit.report.inference == "features" else "n_inducing"
    if program.is_deep:
        return f"The layers may be too small for the detail: raise {setting}."
    if not isinstance(program, SparseGP) or rows <= ROWS_FOR_EACH_POINT * program.basis.size:
        return ""
    others = (
        "'vecchia', 'exact' or 'iterative'" if program.likelihood.is_conjugate(examination.y) else "'vecchia'"
    )
    return (
        f"A basis of {program.basis.size:,} may blur the detail of {rows:,} rows: raise {setting}, or use "
        f"inference={others}."
    )

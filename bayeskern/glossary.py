"""The numpydoc entries that public classes and functions share, and `documented`, which fills them in."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Documented = TypeVar("Documented", bound=Callable[..., Any])

# Each value reads "type: description".
GLOSSARY = {
    "kernel": "Kernel or str: A kernel or its name; by default Matérn 5/2 with a lengthscale per column, "
    "which has several scales under `'vecchia'`.",
    "kernels": "list, dict or Kernel: A list of kernels, a dict of them by name, or a sum of them. A list of "
    "columns in place of a kernel stands for an RBF kernel on them. By default a set is built for the table.",
    "strategy": "Strategy or str: An instance, or a name from `bayeskern.available('strategies')`.",
    "normalize": "bool: Whether to scale each kernel to a mean training diagonal of one. Otherwise the "
    "weights that are written into the kernels scale them.",
    "cache_size": "float: Megabytes of kernel matrices to keep; each step recomputes the rest in blocks.",
    "prior": "str or Distribution: The prior on the kernels' weights: `'dirichlet'`, `'lognormal'`, "
    "`'horseshoe'`, or a torch distribution of each kernel's variance over the target's.",
    "guide": "callable: A function from the Pyro model to a guide, such as `pyro.infer.autoguide.AutoNormal`."
    " Predictions then average over its samples.",
    "optimizer": "pyro.optim.PyroOptim: It takes the place of fused Adam. Its steps shrink at each plateau.",
    "loss": "pyro.infer.ELBO: It takes the place of the closed-form ELBO.",
    "hidden": "sequence of int: The widths of the hidden layers. `()` gives a single layer.",
    "frequencies": "{'prior-fixed', 'var-fixed', 'var-resampled'}: Whether the random features' frequencies "
    "are drawn once, have a posterior learned around one stored draw, or are drawn from it at each step.",
    "inference": "str or Engine: A `bayeskern.Engine` or its name, such as `'exact'`, `'iterative'` (the "
    "exact GP without storing its matrix), `'vecchia'` (nearest neighbours), `'sparse'` or `'features'`. "
    "`'auto'` is exact for Gaussian noise up to 3,000 rows (2,000 in Bayesian MKL); on a larger table a "
    "short trial chooses between sparse and vecchia.",
    "n_inducing": "int: The number of inducing points. By default it is 128, or 256 above 1,000 rows; the "
    "default Bayesian MKL model takes from 128 to 512, and the inducing deep GP 128 in each layer. Many "
    "classes or targets get fewer: at most 2,048 over the root of their number.",
    "n_features": "int: The number of random features; by default 256, or 128 in each layer of a deep GP.",
    "likelihood": "str or Likelihood: A `bayeskern.Likelihood` or its name. For numbers there are "
    "`'gaussian'` (which `'auto'` means), `'student_t'` for outliers, `'poisson'` for counts, and the others "
    "in `bayeskern.available('likelihoods')`. For classes `'auto'` is `'bernoulli'` (a probit link) if there "
    "are two, and otherwise `'softmax'`; `'ordinal'` is for ranks.",
    "noise_variance": "float, Parameter or array: The noise variance's starting value, `fixed(v)` or a "
    "`Parameter`; by default a tenth of the target's variance. An array gives each row's known variance, as "
    "in `fit`. For `'student_t'` it is the squared scale.",
    "exposure": "array: The exposure of these rows, if the fit was given one.",
    "trials": "array: The number of trials in these rows, if the fit was given any.",
    "class_weight": "'balanced' or dict: A factor on the `sample_weight` of each label's rows. `'balanced'` "
    "gives every class the same total. The probabilities are then those of a table with these proportions.",
    "mean": "{'constant', 'zero'} or torch.nn.Module: A learned constant, zero, or a module of raw columns.",
    "outputs": "{'independent', 'correlated'}: Whether several columns of y only share the kernel, or also "
    "have a learned correlation, by which each fills the gaps in the others.",
    "n_restarts": "int: How many more fits to make, from random values around the usual start. The best is "
    "kept. `max_steps` is for each of them, and `max_time` for all.",
    "max_steps": "int: A limit on the optimiser's steps. With 0 the starting values are kept.",
    "max_time": "float: A limit on the time of the fit, in seconds.",
    "batch_size": "int: The number of rows in a minibatch. Exact and iterative inference use all the rows.",
    "dtype": "{'float32', 'float64'}: The precision of minibatch training; by default float64, or float32 in "
    "a deep GP or with more than 16 classes. Everything else, including the outputs, is float64.",
    "device": "str or torch.device: Where kernels are computed. `'auto'` uses a CUDA device if there is one, "
    "unless the table is small.",
    "random_state": "int or numpy.random.Generator: An integer makes the random draws repeatable.",
    "warm_start": "bool: Whether `fit` starts from the last fit's parameters. Give it all the rows so far.",
    "checkpoint": "str or Path: A file in which `fit` keeps its progress. A killed fit resumes from it.",
    "distributed": "'auto' or False: Whether the processes of a `torchrun` job share the fit.",
    "verbose": "bool or 'auto': Whether to show progress. `'auto'` does on a terminal or in a notebook.",
    # The arguments of the plots.
    "model": "estimator: A fitted model.",
    "X": "table: The rows to predict, with the columns that the model was fitted to.",
    "y": "array: The true target of each row.",
    "level": "float: The probability that each interval holds.",
    "ax": "matplotlib.axes.Axes: The axes to draw on; by default those of a new figure.",
    # The arguments of the functions for plugin authors.
    "name": "str: What the error calls the argument.",
    "value": "object: The argument to check.",
    "x": "Tensor: The rows, of shape `(n, d)`.",
    # Fitted attributes.
    "kernel_": "Kernel: The fitted kernel, a sum of one or more terms. The one that was given is unchanged.",
    "kernel_names_": "list of str: The names of the terms of `kernel_`.",
    "kernel_weights_": "ndarray: The weights of those terms; in Bayesian MKL, their posterior means.",
    "likelihood_": "Likelihood: The fitted likelihood.",
    "noise_variance_": "float or ndarray: The noise variance, in y's units squared. Counts have none.",
    "noise_scale_": "float: The scale of Student's t noise. Other likelihoods have none.",
    "degrees_of_freedom_": "float: The degrees of freedom of Student's t noise. Other likelihoods have none.",
    "dispersion_": "float: The negative binomial likelihood's dispersion.",
    "shape_": "float: The shape of the gamma or the Weibull likelihood.",
    "precision_": "float: The beta likelihood's precision.",
    "thresholds_": "ndarray: The ordinal likelihood's thresholds between the ranks.",
    "log_marginal_likelihood_": "float: log p(y | X), which is set after exact or iterative inference.",
    "output_correlation_": "ndarray: The correlation between the functions of correlated outputs.",
    "model_": "torch.nn.Module: A module whose `model` and `guide` are Pyro programs.",
    "fit_report_": "FitReport: Whether the fit converged, with its steps, losses and time. It also holds a "
    "Bayesian model's inference, the `reason` for that choice, its jitter and `signs` of a poor fit; or a "
    "strategy's objective and gap.",
    "classes_": "ndarray: The class labels, in the order of the columns of `predict_proba`.",
    "n_features_in_": "int: The number of columns in the training table.",
    "feature_names_in_": "ndarray: The names of those columns, if the table gave them names.",
}


def documented(thing: Documented) -> Documented:
    """Complete the numpydoc docstring of a class or function.

    `Parameters` gets an entry for each parameter, with its default. In `Attributes`, a line of bare names
    becomes their entries. An entry comes from the docstring itself, or a base class's, or else `GLOSSARY`.
    """
    if not thing.__doc__:  # `python -OO` drops docstrings
        return thing
    known = {name: tuple(entry.split(": ", 1)) for name, entry in GLOSSARY.items()}
    for owner in reversed(getattr(thing, "__mro__", [thing])):
        summary, sections = _sections(owner.__doc__ or "")
        entries = sections.get("Parameters", "") + "\n" + sections.get("Attributes", "")
        known |= {name: (kind, text) for name, kind, text in re.findall(r"(\w+) : (.*)((?:\n .*)+)", entries)}

    def entry(name: str, default: Any = inspect.Parameter.empty) -> str:
        kind, text = known[name]
        if default is not inspect.Parameter.empty:
            kind = f"{re.split(', default=|, optional', kind)[0]}, default={default!r}"
        return f"{name} : {kind}\n" + textwrap.indent(textwrap.fill(" ".join(text.split()), 96), "    ")

    parameters = inspect.signature(thing).parameters.values()
    sections = {"Parameters": "", **sections}  # this section comes first
    sections["Parameters"] = "\n".join(entry(parameter.name, parameter.default) for parameter in parameters)
    if "Attributes" in sections:
        sections["Attributes"] = "\n".join(
            "\n".join(map(entry, line.split(", "))) if re.fullmatch(r"\w[\w, ]*", line) else line
            for line in sections["Attributes"].splitlines()
        )
    written = (f"{title}\n{'-' * len(title)}\n{body}" for title, body in sections.items() if body)
    thing.__doc__ = "\n\n".join([summary, *written]) + "\n"
    return thing


def _sections(docstring: str) -> tuple[str, dict[str, str]]:
    """The text before the first heading, and the text under each heading."""
    summary, *parts = re.split(r"\n\n(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(docstring))
    return summary, dict(zip(parts[::2], parts[1::2], strict=True))

"""Gaussian processes whose kernel is found by a search."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from bayeskern import checks
from bayeskern.data.column_names import name_or_position
from bayeskern.data.table import Column
from bayeskern.engines import Engine
from bayeskern.engines.task import Task
from bayeskern.estimators import searching, settings, shares, steps
from bayeskern.estimators.bayesian import BayesianEstimator
from bayeskern.estimators.classifier import BayesianClassifier
from bayeskern.estimators.family import Family
from bayeskern.estimators.many_kernels import ManyKernels
from bayeskern.estimators.regressor import BayesianRegressor
from bayeskern.estimators.training_data import Data
from bayeskern.glossary import documented
from bayeskern.kernels import RBF, Categorical, Constant, Kernel, Linear, Matern, Periodic, RandomWalk
from bayeskern.kernels.sum import Sum
from bayeskern.kernels.wrappers import Named
from bayeskern.likelihoods import Additive, Gaussian, Likelihood
from bayeskern.search.factors import shipped
from bayeskern.search.sentences import percent, sentence
from bayeskern.training.run import INTERRUPT, Run


class _KernelSearch(ManyKernels, BayesianEstimator):
    """What the two estimators share.

    Parameters
    ----------
    kernels : list of str or Kernel
        The base kernels: any names in `bayeskern.available('kernels')`, or instances. Each is tried on every
        column that it can read, unless it names its own with `.on`. By default they are RBF, Matérn ½, Linear
        and Seasonal, and for a series RandomWalk. `Categorical` always reads the categories.
    change_points : bool
        Whether a pattern may begin, end or change at some value of a column.
    max_rounds : int
        A limit on the rounds of the search, each of which adds about one factor.
    max_steps : int
        A limit on the engine's steps, when it fits each of the best structures after the search.
    n_jobs : int
        How many processes score the structures; -1 means one for each core.

    Attributes
    ----------
    kernel_ : Kernel
        The most probable structure, with its values. Any estimator takes it as its kernel.
    structures_ : list of Kernel
        The structures over which predictions average, the most probable first.
    structure_weights_ : ndarray
        Their weights in that average.
    """

    change_points: bool
    max_rounds: int | None
    n_jobs: int | None
    warm_start, checkpoint, distributed = False, None, False

    def _learn(self, engine: Engine, family: Family, task: Task, data: Data, run: Run) -> steps.Fitted:
        """Search, fit the best structures, and average them. The result is the fit of the most probable."""
        task = task.with_settings_of(engine)
        engine.select(task).check(task)  # before the search spends its time
        found = searching.search(engine, task, data, self._settings(data.table.columns), run)
        fits = searching.train(engine, found, task, data, run)
        posterior = run.complete(searching.posterior_of, fits, found.counts[: len(fits)], data, run)
        run.complete(self._keep, data.schema, fits[0], posterior)
        self._keep_structures(found, fits)
        return fits[0]

    def _keep_structures(self, found: searching.Found, fits: list[steps.Fitted]) -> None:
        """Set `structures_`. Their values are free to be learned again, even if this fit held them fixed."""
        kernels = [
            member.kernel.to(fitted.x.device) if found.is_settled else _ungrouped(fitted.model.kernel)
            for member, fitted in zip(found.members, fits, strict=False)
        ]
        self.kernel_, self.structures_ = copy.deepcopy(kernels[0]), kernels
        counts = found.counts[: len(fits)]
        self.structure_weights_ = np.divide(counts, sum(counts))
        for term in (term for kernel in kernels for term in kernel.parts):
            term._fitted_on = self._schema.labels

    def _settings(self, columns: tuple[Column, ...]) -> searching.Settings:
        jobs = settings.jobs(self.n_jobs)
        rounds = settings.count("max_rounds", self.max_rounds, default=math.inf)
        has_changes = checks.flag("change_points", self.change_points)
        return searching.Settings(self._bases(columns), has_changes, rounds, jobs, self.verbose)

    def _bases(self, columns: tuple[Column, ...]) -> list[Kernel]:
        if self.kernels is None:
            is_series = len(columns) == 1 or any(column.time for column in columns)
            usual = [RBF(), Matern(0.5), Linear(), (shipped("Seasonal") or Periodic)()]
            return [*usual, RandomWalk()] if is_series else usual
        given = list(self.kernels.values()) if isinstance(self.kernels, Mapping) else self.kernels
        bases = list(map(settings.kernel, given if isinstance(given, list | tuple | np.ndarray) else [given]))
        if not bases:
            raise ValueError("kernels is empty. Give at least one base kernel, or None for the default set.")
        return [base.kernel if isinstance(base, Named) else base for base in bases]

    def _kernel(self, columns: tuple[Column, ...]) -> Sum:
        """The kernel that was found. Before that, a plain one stands in, such as to fill missing cells."""
        if self.__sklearn_is_fitted__():
            return copy.deepcopy(self.structures_[0])
        names = {name_or_position(columns, at): column for at, column in enumerate(columns)}
        numbers = [name for name, column in names.items() if column.levels is None]
        categories = [Categorical().on([name]) for name, c in names.items() if c.levels and not c.refusal]
        return Sum([*([Matern().on(numbers)] if numbers else []), *categories] or [Constant()])

    @torch.no_grad()
    def describe(self) -> str:
        """What the search found: a line for each term of `kernel_`, with its share of the variance.

        With additive noise, the shares are of the target's variance. Otherwise they are of the latent one.
        """
        check_is_fitted(self)
        terms, rows = self.structures_[0].parts, self._reference_rows
        if isinstance(terms[0], Constant):
            if (reason := self.fit_report_.stopped_by) in ("max_time", INTERRUPT):
                return f"No pattern was found before the search was stopped by {reason}."
            return "No pattern was found: the target looks like noise, whatever the columns."
        means = self._latent().terms().mean(0)
        explained, rest = 1.0, []
        if isinstance(likelihood := self._posterior.model.likelihood, Additive):
            noise = self._noise_share()
            deviation = likelihood.noise().sqrt()
            is_plain = type(likelihood) is Gaussian and deviation.numel() == 1
            size = f", with a deviation of {float(deviation):.3g}" if is_plain else ""
            explained, rest = 1 - noise, [f"The rest is noise{size}; {percent(noise)} of the variance."]
        sizes = np.abs(shares.covariances(means))
        lines = []
        for term in np.argsort(-sizes, kind="stable"):
            words = sentence(terms[term], self._schema.columns, rows.cpu(), means[term])
            share = percent(explained * sizes[term] / (sizes.sum() or 1.0))
            lines.append(
                f"{words[0].upper()}{words[1:]}; {share} of the {'' if rest else 'latent '}variance."
            )
        return "\n".join(lines + rest)

    def _noise_share(self) -> float:
        posterior = self._posterior.as_fitted
        likelihood = posterior.model.likelihood
        means, variances = posterior.marginals(self._reference_rows)
        f = means.mean(0).var(0, correction=0) + variances.mean((0, 1))
        noise = likelihood.noise() / likelihood._in_units(f.new_ones(())).square()
        return float((noise / (noise + f)).mean())


def _ungrouped(kernel: Sum) -> Sum:
    """A copy with each product as a term of its own, and without the placeholders of weight zero."""
    terms, weights = list[Kernel](), list[float]()
    for weight, group in zip(kernel.weights.tolist(), kernel.parts, strict=True):
        if weight:
            inner = group if isinstance(group, Sum) else 1.0 * group
            terms += inner.parts
            weights += (weight * inner.weights).tolist()
    return copy.deepcopy(Sum(terms, weights))


@documented
class KernelSearchRegressor(_KernelSearch, BayesianRegressor):
    """Regression that searches sums, products and change points of kernels, and averages the best.

    Attributes
    ----------
    kernel_, structures_, structure_weights_, kernel_names_, kernel_weights_, likelihood_, model_, fit_report_
    noise_variance_, log_marginal_likelihood_
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> t = np.arange(40.0)[:, None]
    >>> y = np.sin(t[:, 0] * 2 * np.pi / 7) + np.random.default_rng(0).normal(0, 0.1, 40)
    >>> bk.KernelSearchRegressor(["Periodic", "Linear"], max_rounds=1).fit(t, y).describe()[:14]
    'A cycle of 7.0'
    """

    def __init__(
        self,
        kernels: Any = None,
        *,
        change_points: bool = True,
        inference: str | Engine = "auto",
        likelihood: str | Likelihood = "auto",
        noise_variance: Any = None,
        max_rounds: int | None = None,
        max_steps: int | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        batch_size: int | None = None,
        device: Any = "auto",
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())


@documented
class KernelSearchClassifier(_KernelSearch, BayesianClassifier):
    """Classification that searches sums, products and change points of kernels, and averages the best.

    Attributes
    ----------
    kernel_, structures_, structure_weights_, kernel_names_, kernel_weights_, likelihood_, model_, fit_report_
    classes_
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> bk.KernelSearchClassifier(["Linear"], max_rounds=1, max_steps=10).fit(X, X.sum(1) > 0).kernel_names_
    ['Linear']
    """

    def __init__(
        self,
        kernels: Any = None,
        *,
        change_points: bool = True,
        inference: str | Engine = "auto",
        likelihood: str | Likelihood = "auto",
        class_weight: Any = None,
        max_rounds: int | None = None,
        max_steps: int | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        batch_size: int | None = None,
        device: Any = "auto",
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self._store(locals())

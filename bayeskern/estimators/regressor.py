"""What every Bayesian regressor predicts."""

import re
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from torch import Tensor, nn
from torch.distributions import Distribution

from bayeskern import checks
from bayeskern.data.targets import numeric_target, row_variances, target_vector
from bayeskern.engines.base import Model
from bayeskern.engines.posterior import Posterior
from bayeskern.estimators import inputs, joint, settings
from bayeskern.estimators.bayesian import BayesianEstimator
from bayeskern.estimators.prediction import mixture_moments
from bayeskern.likelihoods import Additive, Gaussian, Poisson, Regression, StudentT, with_known_noise
from bayeskern.parameters import Parameter

LIKELIHOODS = ("auto", "gaussian", "student_t", "poisson")
SPELLINGS = {"normal": "gaussian", "t": "student_t", "student": "student_t", "studentt": "student_t"}
NO_NOISE = "likelihood='poisson' has no noise_variance: a count's variance is its rate. Leave it out."


class BayesianRegressor(RegressorMixin, BayesianEstimator):
    likelihood: str
    noise_variance: Any

    def fit(self, X: Any, y: Any, *, noise_variance: Any = None) -> Self:
        """Fit to a table as it is: no scaling or encoding is needed. A failed fit changes nothing.

        Args:
            y: one column or several.
            noise_variance: each row's known variance, in y's units squared. It is all the noise, unless the
                constructor's `noise_variance` starts or fixes a further part that the rows share.
        """
        with self._all_or_nothing() as (worker, seed):
            worker._fit(X, y, seed, noise_variance)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _target_array(self, y: Any, rows: int) -> np.ndarray:
        return target_vector(self, y, rows, several=True)

    def _targets(self, y: np.ndarray) -> Tensor:
        return numeric_target(y)

    def _targets_for(self, x: Tensor, y: Any) -> Tensor:
        targets, likelihood = super()._targets_for(x, y), self._posterior.model.likelihood
        if (columns := targets[0].numel()) != likelihood.n_outputs:
            raise ValueError(f"y had {likelihood.n_outputs} columns at the fit, but has {columns} now.")
        likelihood.check(targets)
        return targets

    def _shared_and_own_noise(self, y: np.ndarray) -> tuple[Any, Any]:
        """The constructor's argument as a variance for each column, or else as one for each row."""
        given, columns = self.noise_variance, y[:1].size
        values = given.start if isinstance(given, Parameter) else given
        shape = tuple(np.shape(values))
        if shape == (columns,) == (len(y),) and columns > 1:
            raise ValueError(
                f"y has {columns} rows and columns, so noise_variance could be for either. "
                f"Give it the shape {y.shape}."
            )
        if not shape or (shape == (columns,) and columns > 1):
            return given, None
        if isinstance(given, Parameter) and not given.is_fixed:
            raise ValueError(
                "A learned noise_variance is one number, or one for each column of y. "
                "Give the rows' known variances as a plain array."
            )
        return None, values

    def _known_noise(self, y: np.ndarray, given: Any) -> Tensor | None:
        _, own = self._shared_and_own_noise(y)
        if own is not None and given is not None:
            raise ValueError("Give each row's noise_variance to the constructor or to fit, not to both.")
        given = own if given is None else given
        return None if given is None else row_variances(given, len(y), y[:1].size)

    def _shaping_arguments(self, y: np.ndarray) -> dict[str, Any]:
        # The rows' own variances are data, and grow with the table.
        return super()._shaping_arguments(y) | {"noise_variance": self._shared_and_own_noise(y)[0]}

    def _likelihood(self, y: np.ndarray, known: Tensor | None) -> Regression:
        letters = re.sub("('s)?[-_ ]", "", str(self.likelihood).lower())
        name = SPELLINGS.get(letters, letters if letters in LIKELIHOODS else self.likelihood)
        checks.choice("likelihood", name, LIKELIHOODS)
        if not isinstance(self.mean, nn.Module):
            checks.choice("mean (a torch module works too)", self.mean, ["constant", "zero"])
        targets, (shared, _) = self._targets(y), self._shared_and_own_noise(y)
        if name != "poisson":
            return (StudentT if name == "student_t" else Gaussian)(targets, shared, known)
        if shared is not None or known is not None:
            raise ValueError(NO_NOISE)
        return Poisson(targets)

    def _keep(self, model: Model, x: Tensor, y: Tensor) -> None:
        super()._keep(model, x, y)
        for name in ("noise_variance_", "noise_scale_", "degrees_of_freedom_"):
            self.__dict__.pop(name, None)
        likelihood = self._posterior.model.likelihood
        if isinstance(likelihood, Additive):
            noise = likelihood.usual_noise
            self.noise_variance_ = _by_column(likelihood.residual_variance(likelihood.baseline, noise))
        if isinstance(likelihood, StudentT):
            self.noise_scale_ = _by_column(noise.sqrt())
            self.degrees_of_freedom_ = _by_column(likelihood.degrees_of_freedom)

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        noise: bool = True,
        noise_variance: Any = None,
    ) -> Any:
        """The predictive mean, with the deviation or the covariance if asked.

        For a y of several columns, results have one more dimension, as in scikit-learn's GP.

        Args:
            noise: whether deviations, intervals and samples are of a new observation, or of the function.
            noise_variance: the known variance of the new rows: one number, or one for each row.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both: the variances are the diagonal.")
        new = self._new_rows(X, noise, noise_variance)
        posterior, likelihood = new.posterior, new.likelihood
        if return_cov:
            moments = joint.mean_and_covariance(posterior, new.rows, new.joint_noise)
            return tuple(inputs.without_nan(moment.squeeze(-1).cpu().numpy()) for moment in moments)
        if not return_std and likelihood.is_linear:
            return self._in_chunks(
                lambda x: [likelihood.in_units(posterior.means(x).mean(0)).squeeze(1)], new.rows
            )[0]

        def summarised(*latent: Any) -> list[Tensor]:
            mean, variance = mixture_moments(*likelihood.moments(*latent))
            return [mean.squeeze(1), variance.sqrt().squeeze(1)][: 1 + bool(return_std)]

        results = self._of_latent(summarised, new)
        return tuple(results) if return_std else results[0]

    def predict_interval(
        self, X: Any, level: float = 0.95, *, noise: bool = True, noise_variance: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`(low, high)`: the central interval of the predictive distribution, which need not be normal."""
        tail = (1 - settings.level(level)) / 2
        new = self._new_rows(X, noise, noise_variance)
        low, high = self._of_latent(
            lambda *latent: [new.likelihood.quantile(p, *latent).squeeze(1) for p in (tail, 1 - tail)], new
        )
        return low, high

    def predict_dist(self, X: Any, *, noise: bool = True, noise_variance: Any = None) -> Distribution:
        """A torch distribution for each row, on the CPU. It may be a mixture over posterior draws."""
        new = self._new_rows(X, noise, noise_variance)

        def by_row(means: Tensor, *others: Tensor | None) -> list[Tensor]:
            return [part.expand_as(means).transpose(0, 1) for part in (means, *others) if part is not None]

        latent = (torch.from_numpy(part).transpose(0, 1) for part in self._of_latent(by_row, new))
        return new.likelihood.predictive(*latent)

    def log_density(self, X: Any, y: Any, *, noise_variance: Any = None) -> np.ndarray:
        """The log predictive density, or log probability, of each row's targets."""
        new = self._new_rows(X, True, noise_variance)
        targets = self._targets_for(new.rows, y)
        return self._in_chunks(
            lambda x, y, *known: [new.posterior.predictive(x, *known).log_prob(y)],
            new.rows,
            targets,
            *new.known,
        )[0]

    def sample_y(
        self,
        X: Any,
        n_samples: int = 1,
        random_state: Any = 0,
        *,
        noise: bool = True,
        noise_variance: Any = None,
    ) -> np.ndarray:
        """Joint samples, of shape (rows, n_samples), or (rows, columns of y, n_samples)."""
        new = self._new_rows(X, noise, noise_variance)
        return inputs.without_nan(
            joint.samples(new.posterior, new.rows, n_samples, random_state, new.joint_noise)
        )

    def to_tensors(self, X: Any, y: Any, *, noise_variance: Any = None) -> tuple[Tensor, Tensor]:
        """The arguments of `model_.model` and `model_.guide`: text and objects become codes.

        With `noise_variance`, each target is paired with its known variance, so that slices keep their own.
        """
        x, targets = super().to_tensors(X, y)
        return x, with_known_noise(targets, self._variances_for(x, noise_variance))

    def _variances_for(self, x: Tensor, given: Any) -> Tensor | None:
        likelihood = self._posterior.model.likelihood
        if given is not None and not isinstance(likelihood, Additive):
            raise ValueError(NO_NOISE)
        return None if given is None else row_variances(given, len(x), likelihood.n_outputs)

    def _new_rows(self, X: Any, noise: bool, noise_variance: Any) -> "_NewRows":
        if np.ndim(noise) or noise not in (True, False):
            raise ValueError("noise must be True or False. Give the new rows' variances as noise_variance.")
        if not noise and noise_variance is not None:
            raise ValueError("noise=False leaves the noise out, so it cannot take a noise_variance.")
        posterior, rows = self._read(X)
        return _NewRows(posterior, rows, noise, self._variances_for(rows, noise_variance))

    def _of_latent(self, function: Callable[..., list[Tensor]], new: "_NewRows") -> list[np.ndarray]:
        """Apply a function of the latent means, the latent variances and the noise, chunk by chunk."""

        def of_chunk(x: Tensor, *known: Tensor) -> list[Tensor]:
            means, variances = new.posterior.marginals(x)
            return function(means, variances, new.noise(means, *known))

        return self._in_chunks(of_chunk, new.rows, *new.known)


class _NewRows:
    """What a prediction is about. `known` holds the rows' variances, or nothing."""

    def __init__(self, posterior: Posterior, rows: Tensor, is_noisy: bool, known: Tensor | None) -> None:
        self.posterior, self.rows, self.is_noisy = posterior, rows, is_noisy
        self.likelihood: Regression = posterior.model.likelihood
        self.known = [] if known is None else [known]

    def noise(self, means: Tensor, *known: Tensor) -> Tensor | None:
        return self.posterior.noise(means, *known) if self.is_noisy else None

    def joint_noise(self, means: Tensor) -> Tensor | None:
        return self.noise(means, *(known.to(means.device) for known in self.known))


def _by_column(values: Tensor) -> Any:
    return values.item() if values.numel() == 1 else values.flatten().numpy(force=True).copy()

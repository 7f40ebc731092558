"""A fitted model's latent function: an equal mixture of Gaussian processes, one for each stored draw."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from bayeskern.binding import without_caches
from bayeskern.data.table import Column
from bayeskern.kernels.encoded import including
from bayeskern.kernels.reading import device_of

Moments = tuple[Tensor, Tensor]


class Posterior:
    """It runs no Pyro code and draws no random numbers, so any thread may use it at any time."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @cached_property
    def draws(self) -> list[Any]:
        """Large, and so rebuilt from the model instead of being pickled."""
        with torch.no_grad():
            return self._build_draws()

    @cached_property
    def device(self) -> torch.device:
        return device_of(self.model)

    @property
    def width(self) -> int:
        """About how many values each new row needs while it is predicted."""
        return 1024

    def _build_draws(self) -> list[Any]:
        raise NotImplementedError

    def including(self, columns: Sequence[Column]) -> "Posterior":
        """The same posterior, for a new table whose objects its kernels have yet to encode."""
        model = including(self.model, columns)
        return self if model is self.model else type(self)(model)

    @property
    def jitter(self) -> float:
        return 0.0

    @property
    def solver_report(self) -> dict[str, float]:
        """What an iterative solver adds to the fit's report."""
        return {}

    def noise(self, means: Tensor, known: Tensor | None = None) -> Tensor:
        """The noise of new rows, for every prediction. It broadcasts to `means`, from `marginals`."""
        return self.model.likelihood.predictive_noise(means, known)

    def predictive(self, x: Tensor, known: Tensor | None = None) -> Any:
        means, variances = self.marginals(x)
        return self.model.likelihood.predictive(means, variances, self.noise(means, known))

    def means(self, x: Tensor) -> Tensor:
        """The means of `marginals`. An override spares the variances."""
        return self.marginals(x)[0]

    def marginals(self, x: Tensor) -> Moments:
        """Means and variances of shape (draws, rows, outputs)."""
        raise NotImplementedError

    def components(self, x: Tensor) -> list[Moments]:
        """The same for each term of the kernel, without the prior mean."""
        raise NotImplementedError

    def joint(self, x: Tensor) -> Iterator[Moments]:
        """Each draw's mean (rows, outputs) and covariance (outputs, rows, rows)."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return without_caches(self)


def stacked(moments: Iterable[Moments]) -> Moments:
    means, variances = zip(*moments, strict=True)
    return torch.stack(means), torch.stack(variances)

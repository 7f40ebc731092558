"""`Process`: what a fitted model says about f at new rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from bayeskern.likelihoods.base import Moments


class Process(nn.Module):
    """f less its prior mean, as an equal mixture of Gaussian processes. A subclass needs only `joint`.

    Its methods take rows `x` of shape (rows, d) and keep their gradient. They run no Pyro code and draw no
    random numbers, so any thread may use them. Kernels that it holds as submodules learn of new objects.

    Attributes
    ----------
    draws : int
        The number of Gaussian processes in the mixture.
    width : int
        About how many values each new row needs while it is predicted.

    Examples
    --------
    >>> class Prior(bk.engines.Process):
    ...     def joint(self, x):
    ...         yield torch.zeros(len(x), 1), torch.eye(len(x))[None]
    >>> Prior().marginals(torch.zeros(3, 2))[1].shape
    torch.Size([1, 3, 1])
    """

    draws, width = 1, 1024

    def joint(self, x: Tensor) -> Iterator[Moments]:
        """Each draw's mean (rows, outputs) and covariance (outputs, rows, rows)."""
        raise NotImplementedError(f"{type(self).__name__} must define joint(x).")

    def marginals(self, x: Tensor) -> Moments:
        """Means and variances, of shape (draws, rows, outputs)."""
        return stacked(
            (mean, matrix.diagonal(dim1=1, dim2=2).mT.clamp_min(0)) for mean, matrix in self.joint(x)
        )

    def means(self, x: Tensor) -> Tensor:
        """The means alone."""
        return self.marginals(x)[0]

    def components(self, x: Tensor) -> list[Moments]:
        """`marginals` for each term of the kernel. Only a kernel of several terms needs an override."""
        return [self.marginals(x)]

    def report(self) -> dict[str, Any]:
        """Numbers for `fit_report_`, such as `jitter`. Of several draws' numbers, the largest is shown."""
        return {}


def stacked(moments: Iterable[Moments], dim: int = 0) -> Moments:
    """The means, and the variances, stacked along a new dimension."""
    means, variances = zip(*moments, strict=True)
    return torch.stack(means, dim), torch.stack(variances, dim)


def concatenated(moments: Iterable[Moments], dim: int = 0) -> Moments:
    """The means, and the variances, joined along a dimension that they have."""
    means, variances = zip(*moments, strict=True)
    return torch.cat(means, dim), torch.cat(variances, dim)

"""An ELBO on all the rows, in the form that quasi-Newton methods take."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bayeskern.training.elbo import ELBO
from bayeskern.training.run import Run
from bayeskern.workers import team


class Objective:
    """The loss, and its gradient over the number of rows, as a function of one vector of all that is learned.

    Parameters
    ----------
    model, X, y, run : object
        The arguments of an engine's `train`. A checkpoint keeps each evaluation. The model's values become
        point estimates, if they had a posterior under weak priors.
    solve : callable, optional
        Sets the model's variational sites to their optimum before each evaluation. The vector omits them.

    Examples
    --------
    >>> fitted = bk.GPRegressor().fit(X := torch.arange(9.0)[:, None], y := X[:, 0].sin())
    >>> objective = bk.engines.Objective(fitted.model_, *fitted.to_tensors(X, y), bk.engines.Run(1))
    >>> loss, gradient = objective(objective.point())
    """

    def __init__(
        self, model: Any, X: Tensor, y: Any, run: Run, solve: Callable[[], None] | None = None
    ) -> None:
        self.model, self.X, self.y, self._checkpoint, self._solve = model, X, y, run.checkpoint, solve
        model.weak_priors = None  # their draws would make the loss random
        stepped = {parameter for group in model._relative_rates().values() for parameter in group}
        self.parameters = [p for p in model.parameters() if p.requires_grad and (p in stepped or not solve)]

    def point(self) -> np.ndarray:
        """The parameters as they stand."""
        return _flatten(self.parameters)

    def assign(self, point: np.ndarray) -> None:
        """Move the parameters to `point`."""
        blocks = torch.tensor(point).split([parameter.numel() for parameter in self.parameters])
        for parameter, block in zip(self.parameters, blocks, strict=True):
            parameter.detach().copy_(block.view_as(parameter))

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        self.assign(point)
        if not (entry := self._checkpoint.entry(point.tobytes())):
            begun = time.monotonic()
            entry.update(result=self._evaluated(), seconds=time.monotonic() - begun)
            self._checkpoint.write_if_due()
        loss, gradient = entry["result"]
        return loss, gradient.copy()

    def _evaluated(self) -> tuple[float, np.ndarray]:
        if self._solve:
            self._solve()
        loss = ELBO().differentiable_loss(self.model.model, self.model.guide, self.X, self.y)
        gradient = _flatten(list(torch.autograd.grad(loss, self.parameters, materialize_grads=True)))
        loss, gradient = team().agreed((loss.detach().cpu(), gradient))
        if not (loss.isfinite() and np.isfinite(gradient).all()):
            raise torch.linalg.LinAlgError(
                "The loss or its gradient is not finite. Test the kernel with bayeskern.testing.check_kernel."
            )
        return loss.item(), gradient / len(self.X)


def _flatten(tensors: "list[nn.Parameter] | list[Tensor]") -> np.ndarray:
    return torch.cat([tensor.detach().reshape(-1).double() for tensor in tensors]).cpu().numpy()

"""An ELBO on all the rows, in the form that quasi-Newton methods take."""

import time

import numpy as np
import torch
from torch import Tensor, nn

from bayeskern.training.checkpoint import Checkpoint
from bayeskern.training.elbo import Program, elbo
from bayeskern.workers import team


class Objective:
    """The loss, and its gradient for each row, as a function of one vector of all that is learned."""

    def __init__(self, program: Program, X: Tensor, y: Tensor, journal: Checkpoint | None = None) -> None:
        assert isinstance(program, nn.Module)
        self.program, self.X, self.y = program, X, y
        self._journal = journal or Checkpoint()
        self.parameters = [parameter for parameter in program.parameters() if parameter.requires_grad]

    def point(self) -> np.ndarray:
        return _flatten(self.parameters)

    def assign(self, point: np.ndarray) -> None:
        blocks = torch.tensor(point).split([parameter.numel() for parameter in self.parameters])
        for parameter, block in zip(self.parameters, blocks, strict=True):
            parameter.detach().copy_(block.view_as(parameter))

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        self.assign(point)
        if not (entry := self._journal.entry(point.tobytes())):
            begun = time.monotonic()
            entry.update(result=self._evaluated(), seconds=time.monotonic() - begun)
            self._journal.write_if_due()
        loss, gradient = entry["result"]
        return loss, gradient.copy()

    def _evaluated(self) -> tuple[float, np.ndarray]:
        loss = elbo(self.program, self.X, self.y, len(self.X)).loss()
        gradient = _flatten(list(torch.autograd.grad(loss, self.parameters, materialize_grads=True)))
        loss, gradient = team().agreed((loss.detach().cpu(), gradient))
        if not (loss.isfinite() and np.isfinite(gradient).all()):
            raise torch.linalg.LinAlgError(
                "The loss or its gradient is not finite. Test the kernel with bayeskern.testing.check_kernel."
            )
        return loss.item(), gradient / len(self.X)


def _flatten(tensors: "list[nn.Parameter] | list[Tensor]") -> np.ndarray:
    return torch.cat([tensor.detach().reshape(-1).double() for tensor in tensors]).cpu().numpy()

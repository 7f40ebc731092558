"""One step of Pyro's SVI. With our own ELBO and optimiser, it never waits for the device."""

from typing import Any

import pyro
import torch
from torch import Tensor

from bayeskern.checks import stepping
from bayeskern.training.elbo import ELBO
from bayeskern.training.isolation import expose
from bayeskern.training.optimisers import Damped, FusedAdam
from bayeskern.training.schedule import Schedule
from bayeskern.workers import Workers, team


class SVI(pyro.infer.SVI):
    """Variational sites take a natural-gradient step, and the optimiser moves every other parameter.

    `guide`, `optimizer` and `loss` are the user's, in place of the program's guide, fused Adam and `ELBO`.
    """

    def __init__(
        self,
        program: Any,
        rows: int,
        schedule: Schedule | None = None,
        guide: Any = None,
        optimizer: Any = None,
        loss: Any = None,
    ) -> None:
        self._rows, self._schedule = rows, schedule or program.schedule
        by_factor = program._relative_rates()
        if guide is not None:
            by_factor[1.0] = [*by_factor.get(1.0, []), *guide.parameters]
        self._learned = [parameter for group in by_factor.values() for parameter in group]
        self.state = [*program.state(), *([] if guide is None else guide.parameters)]
        # Another loss leaves no natural gradients, so ours is evaluated too.
        self._elbo, self._needs_elbo = ELBO(), loss is not None and guide is None and program._has_sites
        self._elbo.collapsed = []
        if optimizer is not None:
            expose(program)  # its settings may depend on a parameter's name
        super().__init__(
            program.model,
            guide or program.guide,
            FusedAdam(by_factor, self._schedule) if optimizer is None else Damped(optimizer),
            loss or (self._elbo if guide is None else pyro.infer.Trace_ELBO()),
        )
        self._message_length = 0

    def step(self, X: Tensor, y: Any, rate_factor: float = 1.0, kl_weight: float = 1.0) -> Tensor:
        """The loss before the update. It stays on the device."""
        self._elbo.kl_weight = kl_weight
        with stepping():
            if isinstance(members := team(), Workers):
                loss, batch = self._pooled_gradients(members, X, y), members.share.batch
            else:
                loss, batch = self._gradients(X, y), len(X)
        natural_rate = self._schedule.natural_rates[batch == self._rows] * rate_factor**0.5
        with torch.no_grad():
            for q in self._elbo.collapsed:
                q.natural_step(natural_rate)
            self.optim(self._learned, rate_factor)
        return loss

    def _gradients(self, X: Tensor, y: Any) -> Tensor:
        arguments = self.model, self.guide, X, y, self._rows
        if self._needs_elbo:
            self._elbo.loss_and_grads(*arguments)
        for parameter in self._learned:
            parameter.grad = None
        loss = self.loss_and_grads(*arguments)
        return loss.detach() if isinstance(loss, Tensor) else X.new_tensor(loss, dtype=torch.float64)

    def _pooled_gradients(self, workers: Workers, X: Tensor, y: Any) -> Tensor:
        """A batch's gradients from those of its shares, in one message.

        Each share estimates the whole loss, so their weighted mean counts the divergence and the priors once.
        """
        failures, sums = X.new_zeros((), dtype=torch.float64), []
        try:
            sums = [self._gradients(X, y), *map(_gradient, self._learned)]
            sums += [total for q in self._elbo.collapsed for total in q.gradient]
        except torch.linalg.LinAlgError:
            failures += 1
        # A process must send a message of the usual length even if its evaluation fails.
        length = sum(map(Tensor.numel, sums))
        self._message_length = self._message_length or max(workers.gathered(length))
        if sums:
            workers.add_up([failures, *sums], workers.share.weight)
        else:
            workers.add_up([failures, X.new_zeros(self._message_length)])
        if failures:
            # A process that stopped halfway has drawn fewer random numbers, so all take rank 0's state.
            generators: Any = torch.cuda if X.is_cuda else torch
            place = [X.device] if X.is_cuda else []
            generators.set_rng_state(workers.agreed(generators.get_rng_state(*place)), *place)
            raise torch.linalg.LinAlgError("A factorisation failed in one of the processes.")
        return sums[0]


def _gradient(parameter: Tensor) -> Tensor:
    """Its gradient, or zeros: one process's rows may not reach a parameter that another's do."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad

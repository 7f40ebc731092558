"""One update of a model, which never waits for the device."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from bayeskern.training.elbo import Program, elbo
from bayeskern.training.schedule import Recipe
from bayeskern.workers import Workers, team


class Trainable(Program, Protocol):
    recipe: Recipe
    splits_rows: bool

    def parameters(self) -> Iterator[nn.Parameter]: ...

    def state(self) -> list[Tensor]: ...

    def relative_rates(self) -> dict[float, list[nn.Parameter]]: ...

    def statistics(self, returned: Any) -> list[Tensor]: ...

    def natural_step(self, returned: Any, pace: float, is_whole_table: bool) -> None: ...


class Evaluation(NamedTuple):
    """Of a batch of so many rows. Its gradients are left on the parameters."""

    loss: Tensor
    returned: Any  # by the model
    batch: int


Evaluate = Callable[[Tensor, Tensor, float], Evaluation]


class Step:
    """Adam's update and the natural gradient's, from one evaluation."""

    def __init__(self, program: Trainable, rows: int) -> None:
        self._program, self._rows = program, rows
        self._optimiser = _Adam(
            {factor * program.recipe.rate: group for factor, group in program.relative_rates().items()},
            program.recipe.betas,
        )
        learned = [parameter for parameter in program.parameters() if parameter.requires_grad]
        self._evaluate: Evaluate = partial(_evaluate, program, learned, rows)
        if isinstance(members := team(), Workers):
            self._evaluate = _Pooled(self._evaluate, program, members)

    def __call__(self, X: Tensor, y: Tensor, pace: float = 1.0, divergence_weight: float = 1.0) -> Tensor:
        """The loss before the update, at the divergence's full weight. It stays on the device."""
        loss, returned, batch = self._evaluate(X, y, divergence_weight)
        with torch.no_grad():
            self._program.natural_step(returned, pace, batch == self._rows)
            self._optimiser.step(pace)
        return loss

    def optimiser_state(self) -> list[Tensor]:
        return [t for group in self._optimiser.by_rate.values() for _, *moments in group for t in moments]


class _Adam:
    """torch's fused Adam without its `Optimizer`, whose first use spends a second importing a compiler."""

    def __init__(self, by_rate: dict[float, list[nn.Parameter]], betas: tuple[float, float]) -> None:
        self._betas = {"beta1": betas[0], "beta2": betas[1]}
        self.by_rate = {
            rate: [
                (p, torch.zeros_like(p), torch.zeros_like(p), p.new_zeros((), dtype=torch.float32))
                for p in group
            ]
            for rate, group in by_rate.items()
        }

    def step(self, pace: float) -> None:
        # Gradients are in nats. A smaller eps turns their rounding into steps, which depend on the units.
        settings: Any = {**self._betas, "eps": 1e-4, "weight_decay": 0.0, "fused": True}
        settings |= {"amsgrad": False, "maximize": False}
        for rate, group in self.by_rate.items():
            if reached := [(p, p.grad, *moments) for p, *moments in group if p.grad is not None]:
                values, gradients, means, squares, counts = map(list, zip(*reached, strict=True))
                adam(values, gradients, means, squares, [], counts, lr=rate * pace, **settings)


class _Pooled:
    """A batch's evaluation from those of its shares, in one message.

    Each share estimates the whole loss, so their weighted mean counts the divergence and the priors once.
    """

    def __init__(self, evaluate: Evaluate, program: Trainable, workers: Workers) -> None:
        self._evaluate, self._program, self._workers = evaluate, program, workers
        self._by_adam = [parameter for group in program.relative_rates().values() for parameter in group]
        self._length = 0  # of the message, which a process must send even if its evaluation fails

    def __call__(self, X: Tensor, y: Tensor, divergence_weight: float) -> Evaluation:
        workers, failures = self._workers, X.new_zeros((), dtype=torch.float64)
        try:
            loss, returned, _ = self._evaluate(X, y, divergence_weight)
        except torch.linalg.LinAlgError:
            self._agree_on_length([])
            workers.add_up([failures.add_(1), X.new_zeros(self._length)])
        else:
            sums = [loss, *map(_gradient, self._by_adam), *self._program.statistics(returned)]
            self._agree_on_length(sums)
            workers.add_up([failures, *sums], workers.share.weight)
        if failures:
            # One that stopped halfway has drawn fewer numbers.
            generators: Any = torch.cuda if X.is_cuda else torch
            place = [X.device] if X.is_cuda else []
            generators.set_rng_state(workers.agreed(generators.get_rng_state(*place)), *place)
            raise torch.linalg.LinAlgError("A factorisation failed in one of the processes.")
        return Evaluation(loss, returned, workers.share.batch)

    def _agree_on_length(self, sums: list[Tensor]) -> None:
        self._length = self._length or max(self._workers.gathered(sum(map(Tensor.numel, sums))))


def _gradient(parameter: nn.Parameter) -> Tensor:
    """Some shares may not reach a parameter that others do."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


def _evaluate(
    program: Trainable, learned: list[nn.Parameter], rows: int, X: Tensor, y: Tensor, divergence_weight: float
) -> Evaluation:
    bound = elbo(program, X, y, rows)
    for parameter in learned:
        parameter.grad = None
    if (loss := bound.loss(divergence_weight)).requires_grad:
        loss.backward(inputs=learned)
    with torch.no_grad():
        return Evaluation(bound.loss(), bound.returned, len(X))

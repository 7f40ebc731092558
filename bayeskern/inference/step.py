"""One update of a model, which never waits for the device."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from bayeskern.inference.capture import Captured
from bayeskern.inference.elbo import Program, elbo
from bayeskern.inference.schedule import Recipe


class Trainable(Program, Protocol):
    recipe: Recipe

    def parameters(self) -> Iterator[nn.Parameter]: ...

    def state(self) -> list[Tensor]: ...

    def relative_rates(self) -> dict[float, list[nn.Parameter]]: ...

    def natural_step(self, returned: Any, pace: Tensor) -> None: ...


class Step:
    """One fused optimiser. What varies between steps is kept in tensors, where a CUDA graph finds it."""

    def __init__(self, program: Trainable, rows: int, device: torch.device, capture: bool = True) -> None:
        optimiser = _Adam(
            {factor * program.recipe.rate: group for factor, group in program.relative_rates().items()}
        )
        learned = [parameter for parameter in program.parameters() if parameter.requires_grad]
        self._pace, self._weight = (torch.ones((), dtype=torch.float64, device=device) for _ in range(2))
        update = partial(_update, program, optimiser, learned, rows, self._pace, self._weight)
        self._update: Callable[[Tensor, Tensor], Tensor] = (
            Captured(update) if device.type == "cuda" and capture else update
        )

    def __call__(self, X: Tensor, y: Tensor, pace: float = 1.0, divergence_weight: float = 1.0) -> Tensor:
        """The loss before the update, at the divergence's full weight. It stays on the device."""
        self._pace.fill_(pace)
        self._weight.fill_(divergence_weight)
        return self._update(X, y)

    @property
    def is_captured(self) -> bool:
        return isinstance(self._update, Captured) and bool(self._update.graphs)


class _Adam:
    """torch's fused Adam without its `Optimizer`, whose first use spends a second importing a compiler."""

    def __init__(self, by_rate: dict[float, list[nn.Parameter]]) -> None:
        self._by_rate = {
            rate: [
                (p, torch.zeros_like(p), torch.zeros_like(p), p.new_zeros((), dtype=torch.float32))
                for p in group
            ]
            for rate, group in by_rate.items()
        }

    def step(self, pace: Tensor) -> None:
        # Gradients are in nats. A smaller eps turns their rounding into steps, which depend on the units.
        settings: Any = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-4, "weight_decay": 0.0, "fused": True}
        settings |= {"amsgrad": False, "maximize": False}
        for rate, group in self._by_rate.items():
            if reached := [(p, p.grad, *moments) for p, *moments in group if p.grad is not None]:
                values, gradients, means, squares, counts = map(list, zip(*reached, strict=True))
                adam(values, gradients, means, squares, [], counts, lr=rate * pace, **settings)


def _update(
    program: Trainable,
    optimiser: _Adam,
    learned: list[nn.Parameter],
    rows: int,
    pace: Tensor,
    divergence_weight: Tensor,
    X: Tensor,
    y: Tensor,
) -> Tensor:
    bound = elbo(program, X, y, rows)
    for parameter in learned:
        parameter.grad = None
    if (loss := bound.loss(divergence_weight)).requires_grad:
        loss.backward(inputs=learned)
    with torch.no_grad():
        program.natural_step(bound.returned, pace)
        optimiser.step(pace.float())
        return bound.loss()

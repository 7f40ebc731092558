"""L-BFGS-B, for an ELBO with no noise in it."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from scipy.optimize import OptimizeResult, minimize
from torch import Tensor, nn

from bayeskern.data.targets import Targets
from bayeskern.parameters import Parameter
from bayeskern.training.objective import Objective
from bayeskern.training.run import Run

REACH = 20.0  # a positive value stays within a factor of e²⁰ of its start
FLAT_GRADIENT = 1e-2  # nats for each row; a line search that fails below it has reached the optimum
OPTIONS = {"ftol": 1e-8, "gtol": 1e-6, "maxcor": 30, "maxiter": 10**9, "maxfun": 10**9}  # `Run` sets limits


def lbfgs(model: nn.Module, X: Tensor, y: Targets, run: Run, solve: Callable[[], None] | None = None) -> None:
    """Minimise the loss on all the rows, and leave the model at the best point seen. See `Objective`."""
    evaluate = Objective(model, X, y, run, solve)
    parameters = evaluate.parameters
    if not run.goes_on():
        return
    if not parameters:
        run.stopped_by = "convergence"
        return
    rows = len(X) if y.weights is None else float(y.weights.amax(1).sum())  # weights act as repeated rows
    sizes = [parameter.numel() for parameter in parameters]
    best_loss, best = math.inf, evaluate.point()

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss for each row, from its starting value, so that tolerances mean the same in any units."""
        nonlocal best_loss, best
        if run.losses and not run.goes_on():
            raise StopIteration
        try:
            loss, gradient = evaluate(vector)
        except torch.linalg.LinAlgError:
            if not run.losses:
                raise
            run.rollbacks += 1
            return 1.0, np.zeros_like(vector)  # worse than the start, so the line search steps back
        run.record([loss])
        if run.losses[-1] < best_loss:
            best_loss, best = run.losses[-1], vector.copy()
        return (run.losses[-1] - run.losses[0]) / rows, gradient * (len(X) / rows)

    def count(intermediate_result: OptimizeResult) -> None:
        run.steps += 1

    bounded = {id(m.raw) for m in model.modules() if isinstance(m, Parameter) and m.constraint != "real"}
    reach = np.repeat([REACH if id(parameter) in bounded else np.inf for parameter in parameters], sizes)
    with suppress(StopIteration), run.interruptible():
        result = minimize(
            objective,
            best,
            jac=True,
            method="L-BFGS-B",
            bounds=np.c_[-reach, reach],
            callback=count,
            options=OPTIONS,
        )
        # A line search also fails at an optimum, once rounding in the loss exceeds what is left to gain.
        at_optimum = result.success or np.abs(result.jac).max() < FLAT_GRADIENT
        run.stopped_by = "convergence" if at_optimum else "a failed line search"
    evaluate.assign(best)

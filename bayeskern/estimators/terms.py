"""The terms fₖ of a latent function at some training rows, beyond the means that a `Posterior` gives."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bayeskern.engines.conditional import Columnwise
from bayeskern.engines.posterior import Posterior
from bayeskern.engines.shallow import AllRowsModel, ShallowProcess
from bayeskern.linalg.factors import differentiable_root, ridged_cholesky

MOST_LEFT_OUT_ROWS = 4096  # in the table, since each draw solves with its Cholesky factor


def memorised(posterior: Posterior, x: Tensor) -> Tensor | float:
    """What each row's own target adds to each term's mean there: (draws, terms, rows, outputs).

    With B = (K + noise)⁻¹ and α = By, it is (KₖB)ᵢᵢ αᵢ/Bᵢᵢ. It is 0 but for a small exact posterior.
    """
    processes: list[Any] = [f for _, f in posterior.parts]
    is_exact = isinstance(posterior.model, AllRowsModel) and isinstance(processes[0], ShallowProcess)
    if not is_exact or posterior.model.is_deep or len(posterior.x) > MOST_LEFT_OUT_ROWS:
        return 0.0
    is_own = _first_matches(x, posterior.x)
    by_draw = []
    for f in processes:
        Kfu = f.basis.Kfu_and_variance(x)[0]
        for weights, conditional in f.conditionals:
            by_output = []
            for q in conditional.parts if isinstance(conditional, Columnwise) else [conditional]:
                B = torch.cholesky_solve(is_own.mT, q.factor).mT
                influence = torch.stack([w * (K * B).sum(1) for w, K in zip(weights, Kfu, strict=True)])
                by_output.append(
                    (influence / (B * is_own).sum(1)).nan_to_num()[..., None] * (is_own @ q.alpha)
                )
            by_draw.append(torch.cat(by_output, 2))
    return posterior.calibration.mean(torch.stack(by_draw))


def errors(posterior: Posterior, x: Tensor, count: int, generator: np.random.Generator) -> Iterator[Tensor]:
    """For each draw, joint samples of the terms less their means: (count, terms, rows, outputs).

    The targets tell only about the sum. So its error e is divided as the prior would divide it, by Matheron's
    rule: eₖ = gₖ + KₖK⁻¹(e − Σ gⱼ), with each gₖ drawn from its prior.
    """

    def normal(covariance: Tensor, outputs: int) -> Tensor:
        white = torch.from_numpy(generator.standard_normal((outputs, len(x), count))).to(x)
        return differentiable_root(covariance) @ white

    for model, f in posterior.parts:
        if isinstance(f, ShallowProcess):
            matrices, weights = f.basis.Kff(x), f.weights
        else:
            matrices = [term.forward(x, x) for term in model.kernel.parts]
            weights = model.kernel.weights.expand(f.draws, -1)
        for own, (_, covariance) in zip(weights, f.joint(x), strict=True):
            K, outputs = own[:, None, None] * torch.stack(matrices), len(covariance)
            g = torch.stack([normal(term, outputs) for term in K])
            shortfall = torch.cholesky_solve(
                normal(covariance, outputs) - g.sum(0), ridged_cholesky(K.sum(0))
            )
            yield (g + torch.einsum("kij,ojs->kois", K, shortfall)).permute(3, 0, 2, 1)


def _first_matches(x: Tensor, table: Tensor) -> Tensor:
    """A one where each row of `x` first occurs in the `table`."""
    _, kinds = torch.cat([x, table]).unique(dim=0, return_inverse=True)
    is_same = kinds[: len(x), None] == kinds[len(x) :]
    return (is_same & (is_same.cumsum(1) == 1)).to(x)

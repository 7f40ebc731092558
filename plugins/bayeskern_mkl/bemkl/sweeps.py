"""Mean-field inference for a ~ N(0, 1/λ), Gₖ ~ N(Kₖa, 1/υ), (b, e) ~ N(0, 1/ω) and f ~ N(b + eᵀG, 1/ε).

Each output has its own a, G and b, and they share e. A row of weight w counts as w rows.
"""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from bayeskern_mkl.bemkl.factors import Gamma, Gaussian, Known

MARGIN = 1.0  # ν: a class is y f > ν
CLASS_PRECISIONS = 100.0, 1.0  # υ and ε, which a classifier does not learn
FIRST_PRECISION = 10.0  # of a regressor's ε, and of its υ for each kernel
SPARSE_PRIOR = Gamma(1e-10, 1e-10)

Products = Callable[[Tensor], Tensor]
"""Kₖvₖ for each k, from and to the shape (kernels, rows, outputs)."""


def sweeps(
    products: Products,
    squared: Tensor,
    count: int,
    y: Tensor,
    weights: Tensor,
    *,
    classes: bool,
    intercept: bool,
    sparse: bool,
) -> Iterator[tuple[Tensor, Tensor, Tensor, float]]:
    """Yield the means of a, b and e, and the ELBO, after each sweep. `squared` is Σₖ KₖWKₖ."""
    (rows, outputs), w = y.shape, weights[:, None]
    cells = outputs * float(weights.sum())
    priors = tuple(map(Known, CLASS_PRECISIONS)) if classes else (Gamma(), Gamma())
    e_prior = SPARSE_PRIOR if sparse else Gamma()

    f = (MARGIN + 1) * y if classes else y
    G = f[..., None].expand(-1, -1, count) / count
    ones = (intercept * torch.eye(outputs).to(y)).expand(rows, -1, -1)
    lam, omega = y.new_ones(outputs, 1, rows), y.new_ones(outputs + count)
    upsilon, epsilon = y.new_tensor(
        CLASS_PRECISIONS if classes else [FIRST_PRECISION * count, FIRST_PRECISION]
    )
    theta = torch.cat([y.new_zeros(outputs), y.new_ones(count)])  # (b, e)
    theta2 = theta.outer(theta)
    while True:
        # q(a)
        pull = products(w * G.permute(2, 0, 1)).sum(0).mT[:, None]
        a = Gaussian.natural(lam[:, 0].diag_embed() + upsilon * squared, upsilon * pull)
        Ka = products(a.mean[:, 0].mT.expand(count, -1, -1)).permute(1, 2, 0)

        # q(G)
        e, be, ee = theta[outputs:], intercept * theta2[:outputs, outputs:], theta2[outputs:, outputs:]
        g = Gaussian.natural(
            upsilon * torch.eye(count).to(y) + epsilon * ee, upsilon * Ka + epsilon * (f[..., None] * e - be)
        )
        G = g.mean

        # q(b, e)
        design = torch.cat([ones, G], -1)
        weighted = (w[..., None] * design).flatten(0, 1)
        moments = weighted.mT @ design.flatten(0, 1)
        moments[outputs:, outputs:] += cells * g.covariance
        q = Gaussian.natural(omega.diag() + epsilon * moments, epsilon * f.flatten()[None] @ weighted)
        theta = q.mean[0]
        theta2 = theta.outer(theta) + q.covariance

        # The precisions and q(f). Each `of_` is a part of the ELBO.
        o = design @ theta
        spread = (theta2 * moments).sum() - (w * o.square()).sum()  # Σ var(b + eᵀG)
        strays = (w[..., None] * (G - Ka).square()).sum() + cells * g.covariance.trace()
        upsilon, of_G = priors[0].fit(strays + (a.covariance * squared).sum(), cells * count)
        lam, of_a = Gamma().fit(a.squares)
        for_b, of_b = Gamma().fit(q.squares[0, :outputs])
        for_e, of_e = e_prior.fit(q.squares[0, outputs:])
        omega = torch.cat([for_b, for_e])
        if classes:
            z = y * o - MARGIN
            log_cdf = torch.special.log_ndtr(z)
            f = o + y * (-z.square() / 2 - log_cdf).exp() / math.sqrt(2 * math.pi)
            of_f = (w * log_cdf).sum() - spread / 2
        else:
            epsilon, of_f = priors[1].fit((w * (y - o).square()).sum() + spread, cells)
            of_f = of_f - cells * math.log(2 * math.pi) / 2
        elbo = of_a + of_G + of_b + of_e + of_f + a.entropy.sum() + cells * g.entropy + q.entropy
        yield a.mean[:, 0].mT, intercept * theta[:outputs], theta[outputs:], float(elbo)

"""The covariance of an RBM's weights, by contrastive divergence (Pandey & Dukkipati 2014).

Visible units are binary and hidden ones rectified. Both learners return F, with Σ = FFᵀ.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from bayeskern.geometry import arc_cosine, root

BATCH_SIZE = 100
MAX_RATE = 0.01  # with few columns, larger steps would leave mostly sampling noise in Σ


def exact_factor(data: Tensor, steps: int) -> Tensor:
    """With infinitely many hidden units, only their weights' covariance is left to update."""
    covariance = torch.eye(data.shape[1]).to(data)
    for x in _batches(data, steps):
        z = _binary((x @ covariance / 2).sigmoid())
        covariance = exact_step(covariance, x, z, _rate(x, z))
    values, vectors = torch.linalg.eigh(covariance)
    return vectors * root(values)


def exact_step(covariance: Tensor, x: Tensor, z: Tensor, rate: float) -> Tensor:
    """E[wwᵀ] after w ← w + η mean(relu(w·x) x − relu(w·z) z), for w ~ N(0, Σ).

    That is Σ + η(ΣD + DΣ)/2 + η² Σᵢⱼ sᵢsⱼ κ(vᵢ, vⱼ) vᵢvⱼᵀ, where v runs over both x and z, s is ±1/rows,
    and D = Σᵢ sᵢvᵢvᵢᵀ. Being a second moment, it stays positive semi-definite.
    """
    v, signed = torch.cat([x, z]), rate * torch.cat([x, -z]) / len(x)
    projected = v @ covariance
    t = projected @ v.T
    kappa = arc_cosine(t.diagonal()[:, None], t.diagonal(), t, 1) / 2
    half = signed.T @ (projected + kappa @ signed) / 2
    return covariance + (half + half.T)


def approximate_factor(data: Tensor, steps: int, units: int) -> Tensor:
    """The same updates on the d × M weights W of a finite machine: Σ = WWᵀ/M."""
    weights = torch.randn(data.shape[1], units, dtype=data.dtype).to(data.device)
    for x in _batches(data, steps):
        hidden = (x @ weights).relu()
        z = _binary((hidden @ weights.T / units).sigmoid())
        weights += _rate(x, z) / len(x) * (x.T @ hidden - z.T @ (z @ weights).relu())
    return torch.linalg.qr(weights.T / units**0.5).R.T  # at most d columns, however many units


def _batches(data: Tensor, steps: int) -> Iterator[Tensor]:
    """Random rows, sampled as bits. The chances themselves vary less than z, which would collapse Σ."""
    return (_binary(data[torch.randint(len(data), (BATCH_SIZE,))]) for _ in range(steps))


def _binary(chances: Tensor) -> Tensor:
    return (torch.rand(chances.shape).to(chances) < chances).to(chances)  # the same draws on any device


def _rate(x: Tensor, z: Tensor) -> float:
    """η = 1/|v|² on average: a step stretches w along v by 1 ± η|v|², so a far larger one would diverge."""
    return 1 / max(float(x.sum()) / len(x), float(z.sum()) / len(z), 1 / MAX_RATE)

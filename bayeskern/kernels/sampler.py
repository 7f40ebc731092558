"""The random draws behind feature maps, from a private generator."""

import math
from typing import Any

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from bayeskern import checks

METHODS = ("orthogonal", "iid", "sobol")
_EDGE = 1e-10  # keeps quantiles off 0 and 1
_CANDIDATES = 20  # for each row that is asked for, among which the distinct ones are sought


class Sampler:
    """Draws float64 tensors on the CPU, for a kernel's `feature_map`.

    Parameters
    ----------
    sampling : {"orthogonal", "iid", "sobol"}, default="orthogonal"
        Whether normal vectors are orthogonal in blocks, independent, or quasi-random.
    random_state : int or numpy.random.Generator, optional
        An integer makes the draws repeatable.

    Attributes
    ----------
    generator : numpy.random.Generator
        For any other draw.

    Examples
    --------
    >>> bk.kernels.Sampler(random_state=0).normal(3, 8).shape
    torch.Size([3, 8])
    """

    def __init__(self, sampling: str = "orthogonal", random_state: Any = None) -> None:
        self.sampling = checks.choice("sampling", sampling, METHODS)
        self.generator = np.random.default_rng(random_state)

    def normal(self, dimension: int, count: int) -> Tensor:
        """`count` standard normal vectors, as columns."""
        if self.sampling == "sobol":
            points = stats.qmc.Sobol(dimension, rng=self.generator).random_base2((count - 1).bit_length())
            shuffled = self.generator.permutation(points[:count])  # or two draws would be dependent
            return torch.from_numpy(special.ndtri(shuffled.T.clip(_EDGE, 1 - _EDGE))).contiguous()
        if self.sampling == "iid":
            return torch.from_numpy(self.generator.standard_normal((dimension, count)))
        # Yu et al. (2016): blocks of Haar-orthogonal directions, with χ-distributed lengths.
        width = min(dimension, count)
        q, r = np.linalg.qr(self.generator.standard_normal((math.ceil(count / width), dimension, width)))
        directions = np.hstack(list(q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None]))[:, :count]
        return torch.from_numpy(directions * np.sqrt(self.generator.chisquare(dimension, count)))

    def quantiles(self, count: int) -> Tensor:
        """Uniform numbers; unless sampling is `"iid"`, one from each of `count` equal intervals."""
        uniform = self.generator.random(count)
        if self.sampling != "iid":
            uniform = (self.generator.permutation(count) + uniform) / count
        return torch.from_numpy(uniform.clip(_EDGE, 1 - _EDGE))

    def rows(self, x: Tensor, count: int) -> Tensor:
        """Up to `count` distinct rows of `x`, in random order."""
        candidates = x[self.generator.permutation(len(x))[: _CANDIDATES * count]]
        _, first = np.unique(candidates.numpy(force=True), axis=0, return_index=True)
        return candidates[np.sort(first)[:count]].detach()

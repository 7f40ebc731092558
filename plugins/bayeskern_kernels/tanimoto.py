"""The similarity of molecular fingerprints."""

import torch
from torch import Tensor

import bayeskern as bk


class Tanimoto(bk.Kernel):
    """Of the bits that are set in either of two rows, the share that is set in both.

    Two rows of zeros are equal, so their value is 1. A row of zeros and any other have the value 0.

    Parameters
    ----------
    counts : {"dot", "minmax"}, default="dot"
        The form for entries other than 0 and 1: ⟨x, z⟩/(⟨x, x⟩ + ⟨z, z⟩ − ⟨x, z⟩), or the slower
        Σ min(x, z)/Σ max(x, z). Both are positive semi-definite, and on bits they are the same.

    Examples
    --------
    >>> bk.kernels.Tanimoto().gram([[1, 1, 0, 0]], [[1, 0, 1, 1], [0, 0, 0, 0]])
    array([[0.25, 0.  ]])
    """

    standardize = False
    gives_way = True  # to a user's own class of this name, which may be older

    def __init__(self, counts: str = "dot") -> None:
        super().__init__()
        self.counts = bk.checks.choice("counts", counts, ["dot", "minmax"])

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        if self.counts == "dot":
            sizes = x.square().sum(-1)[..., :, None] + z.square().sum(-1)[..., None, :]
            in_both = x @ z.mT
        else:
            sizes = x.abs().sum(-1)[..., :, None] + z.abs().sum(-1)[..., None, :]
            in_both = (sizes - torch.cdist(x, z, p=1)) / 2
        are_empty = sizes == 0
        return (in_both + are_empty) / (sizes - in_both + are_empty)

    def diag(self, x: Tensor) -> Tensor:
        return x.new_ones(x.shape[:-1])

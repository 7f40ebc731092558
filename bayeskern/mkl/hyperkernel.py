"""`Hyperkernel`: a kernel between pairs of rows."""

from torch import Tensor

from bayeskern.kernels.configurable import Configurable


class Hyperkernel(Configurable):
    """A kernel on pairs, whose every slice h((x, x2), ·) is itself a kernel. A subclass needs `forward`.

    Examples
    --------
    >>> import bayeskern as bk
    >>> class Products(bk.Hyperkernel):
    ...     def forward(self, x, x2, z, z2):
    ...         return (x * x2).sum(1).square().outer((z * z2).sum(1).square())
    >>> bk.testing.check_hyperkernel(Products())
    """

    def forward(self, x: Tensor, x2: Tensor, z: Tensor, z2: Tensor) -> Tensor:
        """The matrix `(n, m)` between the pairs (x, x2), each `(n, d)`, and (z, z2), each `(m, d)`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(x, x2, z, z2).")

    def initialize(self, x: Tensor) -> None:
        """Set left-out parameters from the training rows. Without it, a fit standardises the columns."""

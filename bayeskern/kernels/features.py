"""Feature maps: φ(x)·φ(z) ≈ k(x, z). A map stores its draws and reads the kernel's parameters on use."""

from typing import Any

import torch
from torch import Tensor, nn

from bayeskern import checks
from bayeskern.data.reader import read_table
from bayeskern.kernels.devices import device_of, on_device
from bayeskern.kernels.reading import read, tensor_of
from bayeskern.kernels.sampler import Sampler
from bayeskern.linalg.factors import ridged_cholesky, solve_lower

NYSTROM_RIDGE = 1e-10  # of the mean diagonal


class FeatureMap(nn.Module):
    """`forward(x)` maps rows `(n, d)` to features `(n, M)`.

    A buffer named `frequencies` must hold standard normal draws: a deep GP may put a posterior in its place,
    in the model's working precision.

    Attributes
    ----------
    is_fourier : bool
        Whether the features are the cosines and sines of `phase(x)`.

    Examples
    --------
    >>> bk.kernels.RBF().random_features([[0.0], [1.0]], n_features=8)([[0.5]]).shape
    torch.Size([1, 8])
    """

    is_fourier = False
    _takes_batches = False  # whether x and `frequencies` may both have a first dimension of draws

    def phase(self, x: Tensor) -> Tensor:
        """The argument of the cosines and sines, where `is_fourier`."""
        raise NotImplementedError


class Exact(FeatureMap):
    """The finite features of a kernel that defines `features`."""

    _takes_batches = True

    def __init__(self, kernel: Any) -> None:
        super().__init__()
        self.kernel = kernel

    def forward(self, x: Tensor) -> Tensor:
        return self.kernel.features(x.flatten(0, -2)).unflatten(0, x.shape[:-1])


class Nystrom(FeatureMap):
    """φ(x) = L⁻¹ k(Z, x), with LLᵀ = k(Z, Z). A ridge stands in for dropping tiny eigenvalues: it keeps the
    width fixed and the gradient finite as the kernel is learned."""

    def __init__(self, kernel: Any, landmarks: Tensor) -> None:
        super().__init__()
        self.kernel = kernel
        self.landmarks = nn.Buffer(landmarks)

    def forward(self, x: Tensor) -> Tensor:
        factor = ridged_cholesky(self.kernel.forward(self.landmarks, self.landmarks), ridge=NYSTROM_RIDGE)
        return solve_lower(factor, self.kernel.forward(x, self.landmarks).mT).mT


class Fourier(FeatureMap):
    """φ = [cos, sin](phase)/√M (Rahimi & Recht 2007)."""

    is_fourier = True

    @property
    def _takes_batches(self) -> bool:  # type: ignore[override]
        return self.is_fourier

    def forward(self, x: Tensor) -> Tensor:
        return Waves.apply(self.phase(x))


class Waves(torch.autograd.Function):
    """Each half of the features is the other's derivative, so the gradient needs no more trigonometry."""

    @staticmethod
    def forward(ctx: Any, phase: Tensor) -> Tensor:
        waves = torch.cat([phase.cos(), phase.sin()], -1).mul_(phase.shape[-1] ** -0.5)
        ctx.save_for_backward(waves)
        return waves

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        (cos, sin), (of_cos, of_sin) = ctx.saved_tensors[0].chunk(2, -1), upstream.chunk(2, -1)
        return (of_sin * cos).addcmul_(of_cos, sin, value=-1)


class Projection(torch.autograd.Function):
    """(offsets × scales) Ω in the precision of Ω, with a positive scale for each column.

    Scaling a column is scaling a row of Ω, so the scales' gradient follows from Ω's without reading the rows.
    """

    @staticmethod
    def forward(ctx: Any, offsets: Tensor, scales: Tensor, frequencies: Tensor) -> Tensor:
        ctx.save_for_backward(offsets, scales, frequencies)
        ctx.inputs = (offsets * scales).to(frequencies.dtype)
        return ctx.inputs @ frequencies

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        offsets, scales, frequencies = ctx.saved_tensors
        # A second derivative needs the inputs with their history.
        inputs = (offsets * scales).to(upstream.dtype) if torch.is_grad_enabled() else ctx.inputs
        of_frequencies = inputs.mT @ upstream
        of_offsets = (upstream @ frequencies.mT) * scales if ctx.needs_input_grad[0] else None
        return of_offsets, (of_frequencies * frequencies).sum(-1) / scales, of_frequencies


class OnInputs(FeatureMap):
    """The features of a kernel that transforms its inputs first."""

    _takes_batches = True

    def __init__(self, wrapper: Any, inner: FeatureMap) -> None:
        super().__init__()
        self.wrapper, self.inner, self.is_fourier = wrapper, inner, inner.is_fourier

    def forward(self, x: Tensor) -> Tensor:
        return self.inner.forward(self.wrapper._transform(x))

    def phase(self, x: Tensor) -> Tensor:
        return self.inner.phase(self.wrapper._transform(x))


class TableFeatures(FeatureMap):
    """A kernel's feature map for arrays and data frames as well as tensors."""

    def __init__(self, kernel: Any, X: Any, n_features: Any, sampler: Sampler) -> None:
        super().__init__()
        checks.count("n_features", n_features)
        kernel, x, _ = read(kernel, X)
        self.names = [column.name for column in read_table(X).columns]
        with torch.no_grad():
            self.inner = kernel.feature_map(x, n_features, sampler).to(x.device)

    def forward(self, X: Any) -> Tensor:
        from bayeskern.kernels.encoded import including

        table = read_table(X)
        names = [column.name for column in table.columns]
        both_named = isinstance(names[0], str) and isinstance(self.names[0], str)
        if len(names) != len(self.names) or (both_named and names != self.names):
            raise ValueError(f"These features were drawn for the columns {self.names}; got {names}.")
        device = X.device if isinstance(X, Tensor) else device_of(self)
        return on_device(including(self.inner, table.columns), device).forward(tensor_of(X, table).to(device))

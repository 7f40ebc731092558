"""One layer of a convolutional kernel network (Mairal 2016). Maps are (images, channels, height, width)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, normalize, pad, unfold
from torch.utils.weak import WeakTensorKeyDictionary

KMEANS_STEPS = 15
_whitenings = WeakTensorKeyDictionary()  # by the filters of a layer


class PatchLayer(nn.Module):
    """ψ(P) = |P| (κ(ZᵀZ) + εI)^−½ κ(ZᵀP/|P|) for each patch P, then Gaussian pooling.

    ψ projects the features of the patch kernel |P||Q| κ(cos(P, Q)) on those of the unit filters Z.
    """

    filters: Tensor | None
    saved_as = "PatchLayer"

    def __init__(self, count: int, size: int, pooling: int, bandwidth: float, *, ridge: float) -> None:
        super().__init__()
        self.count, self.size, self.pooling = count, size, pooling
        self.bandwidth, self.ridge = bandwidth, ridge
        self.register_buffer("filters", None)  # no Parameter: a GP's few rows would overfit them

    def kappa(self, cosines: Tensor) -> Tensor:
        return ((cosines - 1) / self.bandwidth**2).exp()

    def forward(self, maps: Tensor) -> Tensor:
        maps = self._padded(maps)
        z = normalize(self._filters(maps.shape[1]).to(maps), dim=1)
        squares = avg_pool2d(maps.square().sum(1, keepdim=True), self.size, stride=1, divisor_override=1)
        floor = torch.finfo(maps.dtype).tiny ** 0.5  # a blank patch gives zero, with a finite gradient
        lengths = squares.clamp_min(floor).sqrt()
        cosines = conv2d(maps, z.unflatten(1, (-1, self.size, self.size))) / lengths
        responses = lengths * (squares > floor) * self.kappa(cosines)
        whitening = self._whitening(z)
        # Pooling commutes with whitening, and leaves it fewer positions.
        return torch.einsum("gf,nfhw->nghw", whitening, self._pooled(responses))

    def patches(self, maps: Tensor) -> Tensor:
        """Every patch of every map, as rows."""
        return unfold(self._padded(maps), self.size).mT.flatten(0, 1)

    def cluster(self, patches: Tensor) -> None:
        """Set the filters by spherical k-means. Patches count by their length, as they do in the kernel."""
        z = normalize(self._filters(patches.shape[1] // self.size**2).to(patches), dim=1)
        patches = patches[patches.any(1)]
        seeds = patches[torch.randperm(len(patches))[: self.count]]
        z[: len(seeds)] = normalize(seeds, dim=1)
        for _ in range(KMEANS_STEPS if len(patches) else 0):
            sums = torch.zeros_like(z).index_add_(0, (patches @ z.T).argmax(1), patches)
            z = torch.where(sums.any(1, keepdim=True), normalize(sums, dim=1), z)
        self.filters = z

    def _whitening(self, z: Tensor) -> Tensor:
        """(κ(ZᵀZ) + εI)^−½. It is cached until the filters change, since `eigh` waits for a GPU."""
        filters = self.filters
        if filters is None or filters.requires_grad or filters.is_inference() or z.is_inference():
            return InverseRoot.apply(self.kappa(z @ z.T), self.ridge)
        state = filters._version, z.dtype, z.device, self.bandwidth, self.ridge
        if _whitenings.get(filters, [None])[0] != state:
            _whitenings[filters] = state, InverseRoot.apply(self.kappa(z @ z.T), self.ridge)
        return _whitenings[filters][1]

    def _filters(self, channels: int) -> Tensor:
        """Until they are learned, the filters are random, and the same in every call."""
        if self.filters is not None:
            return self.filters
        generator = torch.Generator().manual_seed(0)
        return torch.randn(self.count, channels * self.size**2, generator=generator, device="cpu")

    def _padded(self, maps: Tensor) -> Tensor:
        return pad(maps, [(self.size - 1) // 2, self.size // 2] * 2)

    def _pooled(self, maps: Tensor) -> Tensor:
        if self.pooling == 1:
            return maps
        down, across = (
            _gaussian_rows(length, self.pooling, maps.device).to(maps) for length in maps.shape[2:]
        )
        return down @ (maps @ across.T)


class InverseRoot(torch.autograd.Function):
    """(A + εI)^−½ for a symmetric A, dropping directions that are lost in rounding.

    Autograd through `eigh` divides by differences of eigenvalues; the derivative of the root needs only sums.
    """

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, ridge: float) -> Tensor:
        values, vectors = torch.linalg.eigh(matrix)
        values = values + ridge
        roots = torch.where(values > 8 * torch.finfo(values.dtype).eps * values[-1], values.sqrt(), torch.inf)
        ctx.save_for_backward(roots, vectors)
        return vectors / roots @ vectors.T

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        roots, vectors = ctx.saved_tensors
        slopes = -1 / (roots[:, None] * roots * (roots[:, None] + roots))
        return vectors @ (slopes * (vectors.T @ upstream @ vectors)) @ vectors.T, None


def _gaussian_rows(length: int, stride: int, device: torch.device) -> Tensor:
    """Weights that average a line about every `stride`-th point, with a deviation of half the stride."""
    count = math.ceil(length / stride)
    from_middle = torch.arange(count, dtype=torch.float64, device=device) - (count - 1) / 2
    centres = stride * from_middle + (length - 1) / 2
    return (-2 * ((torch.arange(length, device=device) - centres[:, None]) / stride).square()).softmax(1)

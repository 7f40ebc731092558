"""Convolutional kernel networks (Mairal et al. 2014; Mairal 2016)."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from bayeskern import checks
from bayeskern_deep.fine_tuning import fine_tune, read_targets
from bayeskern_deep.images import Shape, checked_shape, flattened, shape_of_rows
from bayeskern_deep.patch_layer import PatchLayer
from bayeskern_deep.training import Pretrainable, seeded

CHUNK_VALUES = 2**21  # in the largest map of a chunk of images
BLOCK_ROWS = 512  # whose features a matrix-vector product holds at once
SAMPLED_IMAGES = 1000
PATCHES_PER_FILTER = 200
_shapes = WeakTensorKeyDictionary()  # each `image_shape`, as read from its device once


class ConvolutionalKernelNetwork(Pretrainable):
    """The inner product of two images' last maps, in a stack of pooled patch kernels.

    A fit learns the filters by spherical k-means, and `trained_on` can fine-tune them; until then they are
    random. `patch_size`, `pooling` and `bandwidth` take one value, or one for each layer.

    Parameters
    ----------
    filters : int or sequence of int, default=(32, 128)
        How many each layer has.
    patch_size : int or sequence of int, default=3
        The side of a patch, in the pixels of the layer below.
    pooling : int or sequence of int, default=2
        The factor by which a layer shrinks each side of its map.
    bandwidth : float or sequence of float, default=0.6
        σ in the patch kernel |P||Q| exp((cos(P, Q) − 1)/σ²).
    ridge : float, default=1e-3
        ε, which is added to the filters' own kernel matrix.
    shape : tuple of int, optional
        (height, width) or (height, width, channels), for flat rows that are not grey squares.

    Attributes
    ----------
    layers : torch.nn.Sequential
        Each has its `filters`.
    image_shape : Tensor or None
        (height, width, channels), once it is known.
    background, contrast : Tensor
        The first layer sees (pixel − background)/contrast.

    Examples
    --------
    >>> images = np.random.default_rng(0).random((3, 8, 8))
    >>> bk.kernels.ConvolutionalKernelNetwork(filters=(4, 8)).gram(images).shape
    (3, 3)
    """

    reads_numbers = True
    image_shape: Tensor | None
    background: Tensor
    contrast: Tensor

    def __init__(
        self,
        filters: int | Sequence[int] = (32, 128),
        patch_size: int | Sequence[int] = 3,
        pooling: int | Sequence[int] = 2,
        bandwidth: float | Sequence[float] = 0.6,
        ridge: float = 1e-3,
        shape: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        depth = np.size(filters)
        if depth == 0:
            raise ValueError("filters is empty. Give a number of filters for each layer, such as (32, 128).")
        settings: list[Any] = [
            [check(name, value) for value in _for_each_layer(given, name, depth)]
            for check, given, name in (
                (checks.count, filters, "filters"),
                (checks.count, patch_size, "patch_size"),
                (checks.count, pooling, "pooling"),
                (checks.number, bandwidth, "bandwidth"),
            )
        ]
        ridge = checks.number("ridge", ridge, closed=True)
        self.layers: Any = nn.Sequential(
            *(PatchLayer(*layer, ridge=ridge) for layer in zip(*settings, strict=True))
        )
        self.register_buffer("image_shape", None if shape is None else torch.tensor(checked_shape(shape)))
        self.register_buffer("background", torch.zeros(1, dtype=torch.float64))
        self.register_buffer("contrast", torch.ones((), dtype=torch.float64))

    def encode(self, column: Any) -> Tensor:
        rows, shape = flattened(column, self._known_shape)
        self.image_shape = torch.tensor(shape, device=self.contrast.device)
        return rows

    def features(self, x: Tensor) -> Tensor:
        rows = torch.cat([self.layers(maps).flatten(1) for maps in self._chunks(x)])
        return rows.unflatten(0, x.shape[:-1])

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        left = self.features(x)
        return left @ (left if z is x else self.features(z)).mT

    def diag(self, x: Tensor) -> Tensor:
        squares = [self.layers(maps).square().sum((1, 2, 3)) for maps in self._chunks(x)]
        return torch.cat(squares).reshape(x.shape[:-1])

    def matvec(self, x: Tensor, z: Tensor, vectors: Tensor) -> Tensor:
        blocks = zip(z.split(BLOCK_ROWS), vectors.split(BLOCK_ROWS), strict=True)
        weights = sum(self.features(rows).T @ part for rows, part in blocks)
        return torch.cat([self.features(rows) @ weights for rows in x.split(BLOCK_ROWS)])

    @torch.no_grad()
    def initialize(self, x: Tensor) -> None:
        shape = shape_of_rows(x.shape[-1], self._known_shape)
        if self.layers[0].filters is not None:
            return
        x = x[torch.randperm(len(x))[:SAMPLED_IMAGES]]
        pixels = x.reshape(-1, shape[2])
        self.image_shape = torch.tensor(shape, device=x.device)
        # The patch kernel ignores what is zero, as the padding is, so make that the background.
        self.background = pixels.median(0).values
        self.contrast = x.new_tensor(float((pixels - self.background).square().mean().sqrt()) or 1.0)
        chunks = self._chunks(x)
        for depth, layer in enumerate(self.layers):
            chunks = [self.layers[depth - 1](maps) for maps in chunks] if depth else chunks
            share = PATCHES_PER_FILTER * layer.count / len(x)
            samples = []
            for maps in chunks:
                patches = layer.patches(maps)
                samples.append(patches[torch.randperm(len(patches))[: math.ceil(share * len(maps))]])
            layer.cluster(torch.cat(samples))

    def trained_on(
        self, X: Any, y: Any = None, *, epochs: int = 5, learning_rate: float = 0.2, random_state: Any = None
    ) -> Self:
        """A copy with filters from the images `X`, fine-tuned if `y` is given. No later fit changes them.

        Floating-point `y` is a quantity to predict; whole numbers, Booleans and text are class labels.
        """
        epochs, learning_rate = checks.count("epochs", epochs), checks.number("learning_rate", learning_rate)
        kernel = self._copy_to_train()
        x = kernel.encode(_images(X)).to(self.contrast.device)
        targets = None if y is None else read_targets(y, len(x)).to(x.device)
        with seeded(random_state), torch.enable_grad():
            kernel.initialize(x)
            if targets is not None:
                filters = [layer.filters for layer in kernel.layers]
                maps = torch.cat(kernel._chunks(x, torch.float32))  # faster, and precise enough
                fine_tune(kernel.layers, filters, maps, targets, epochs, learning_rate)
        return kernel

    @property
    def _known_shape(self) -> Shape | None:
        if self.image_shape is None:
            return None
        if self.image_shape not in _shapes:
            _shapes[self.image_shape] = checked_shape(self.image_shape.tolist())
        return _shapes[self.image_shape]

    def _chunks(self, x: Tensor, dtype: torch.dtype | None = None) -> list[Tensor]:
        """Rows as maps in standard units, few enough at a time to bound memory."""
        height, width, channels = shape_of_rows(x.shape[-1], self._known_shape)
        images = (x.reshape(-1, height, width, channels) - self.background) / self.contrast
        size = max(1, CHUNK_VALUES // (height * width * self.layers[0].count))
        return list(images.to(dtype or x.dtype).permute(0, 3, 1, 2).contiguous().split(size))


def _for_each_layer(given: Any, name: str, depth: int) -> list[Any]:
    values = list(given) if np.ndim(given) else [given] * depth
    if len(values) != depth:
        raise ValueError(f"{name} has {len(values)} values, but filters gives {depth} layers. Give one each.")
    return values


def _images(X: Any) -> Any:
    """A data frame holds either one column of images, or a column for each pixel."""
    if not hasattr(X, "columns"):
        return X
    table = X.to_numpy()
    return table[:, 0] if table.shape[1] == 1 and table.dtype == object else table

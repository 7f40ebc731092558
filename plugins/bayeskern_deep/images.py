"""Images as flat rows: height, then width, then channels."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

Shape = tuple[int, int, int]
MAX_COLOURS = 4  # red, green, blue and opacity


def checked_shape(shape: Any) -> Shape:
    sizes = tuple(shape) if isinstance(shape, Sequence) else ()
    if len(sizes) not in (2, 3) or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(f"shape must be (height, width) or (height, width, channels); got {shape!r}.")
    height, width, channels = (*map(int, sizes), 1)[:3]
    return height, width, channels


def shape_of_rows(length: int, known: Shape | None) -> Shape:
    """The shape of images with `length` values each: the known one, or else a grey square."""
    if known is not None and math.prod(known) != length:
        raise ValueError(
            f"This kernel takes images of shape {known}, which is {math.prod(known)} values; got {length}. "
            "Resize the images, or select their columns with .on(...)."
        )
    if known is None and math.isqrt(length) ** 2 != length:
        raise ValueError(
            f"{length} values are not a square grey image. Give shape=(height, width, channels), "
            "or pass the images as they are."
        )
    return known or (math.isqrt(length), math.isqrt(length), 1)


def flattened(images: Any, shape: Shape | None) -> tuple[Tensor, Shape]:
    """A row for each image, and their common shape: `shape`, or else that of the first."""
    rows = []
    for row, image in enumerate(images):
        try:
            pixels = _pixels(image)
            own = shape_of_rows(len(pixels), shape) if pixels.ndim == 1 else checked_shape(pixels.shape)
            if shape is None and own[0] <= MAX_COLOURS < own[2]:
                raise ValueError(
                    f"The shape {own} seems to have its channels first. Move them last, "
                    "or give shape= if they are last already."
                )
            if own != (shape := shape or own):
                raise ValueError(f"The image has the shape {own}, not {shape}. Resize it.")
        except (TypeError, ValueError) as error:
            raise type(error)(f"In row {row}: {error}") from None
        rows.append(pixels.ravel())
    if shape is None or not rows:
        raise ValueError("There are no images. Give at least one.")
    return torch.from_numpy(np.stack(rows, dtype=np.float64)), shape


def _pixels(image: Any) -> np.ndarray:
    pixels = image.numpy(force=True) if isinstance(image, Tensor) else np.asarray(image)
    if pixels.dtype.kind not in "biuf" or pixels.ndim == 0:
        raise TypeError(f"An image must be an array of numbers; got {type(image).__name__} {image!r:.40}.")
    if pixels.ndim > 3 or pixels.size == 0:
        raise ValueError(f"An image is (height, width) or (height, width, channels); got {pixels.shape}.")
    if not np.isfinite(pixels).all():
        raise ValueError("A pixel is NaN or infinite. Fill it in, or drop the image.")
    return pixels

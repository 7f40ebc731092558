"""For kernel authors: distances, roots and angles with finite gradients, and lengths to start from."""

from bayeskern.kernels.arccosine import arc_cosine
from bayeskern.kernels.reading import per_column
from bayeskern.linalg.geometry import ROUNDING, cosine, inverse_root, radius, root, spread, squared_distance

__all__ = [
    "ROUNDING",
    "arc_cosine",
    "cosine",
    "inverse_root",
    "per_column",
    "radius",
    "root",
    "spread",
    "squared_distance",
]

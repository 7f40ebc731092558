"""For kernel authors: distances, roots and angles with finite gradients, and lengths to start from."""

from bayeskern.kernels.arccosine import arc_cosine
from bayeskern.kernels.reading import per_column
from bayeskern.linalg.geometry import ROUNDING, cosine, radius, root, spread, squared_distance, varies

__all__ = [
    "ROUNDING",
    "arc_cosine",
    "cosine",
    "per_column",
    "radius",
    "root",
    "spread",
    "squared_distance",
    "varies",
]

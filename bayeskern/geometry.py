"""For kernel authors: distances and roots with finite gradients at zero, and lengths to start from."""

from bayeskern.linalg.geometry import cosine, inverse_root, radius, root, spread, squared_distance

__all__ = ["cosine", "inverse_root", "radius", "root", "spread", "squared_distance"]

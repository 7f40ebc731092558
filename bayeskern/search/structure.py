"""A kernel as a sum of products, with values for all its parameters."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayeskern.engines.weak_priors import LONE_SPREAD
from bayeskern.kernels import Kernel
from bayeskern.kernels.product import Product
from bayeskern.search.coordinates import Coordinates
from bayeskern.search.factors import Factor
from bayeskern.search.observations import Observations, Sites

USUAL_SHARE = 1 / 3  # of f's variance; the median of a term's prior


class Part(NamedTuple):
    factor: Factor
    theta: np.ndarray


class Term(NamedTuple):
    """`log_share` is the logarithm of its mean prior variance at the rows, over f's starting variance."""

    log_share: float
    parts: tuple[Part, ...]

    @property
    def key(self) -> tuple[object, ...]:
        return tuple(sorted(part.factor.key for part in self.parts))

    def product(self) -> Kernel:
        """Without its weight. Cycles come first, and change points last."""
        parts = sorted(self.parts, key=lambda part: (part.factor.period is None, part.factor.is_change))
        first, *others = (factor.kernel_at(theta) for factor, theta in parts)
        return Product([first, *others]) if others else first


class Structure(NamedTuple):
    """A sum of terms. `own` holds the coordinates of the likelihood and the mean.

    `gain` is what the last step added to the log joint density, in nats.
    """

    terms: tuple[Term, ...]
    own: np.ndarray
    sites: Sites | None
    log_evidence: float = -math.inf
    gain: float = math.inf

    @property
    def key(self) -> tuple[object, ...]:
        return tuple(sorted(term.key for term in self.terms))

    @property
    def theta(self) -> np.ndarray:
        by_term = (block for t in self.terms for block in ([t.log_share], *(part.theta for part in t.parts)))
        return np.concatenate([self.own, *by_term])

    def at(self, theta: np.ndarray) -> "Structure":
        entries = iter(theta.tolist())

        def like(block: np.ndarray) -> np.ndarray:
            return np.fromiter(entries, float, len(block))

        own = like(self.own)
        terms = (Term(next(entries), tuple(Part(f, like(old)) for f, old in t.parts)) for t in self.terms)
        return self._replace(terms=tuple(terms), own=own)

    def prior(self, seen: Observations) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation of each entry of `theta`."""

        def blocks() -> Iterator[Coordinates | None]:
            yield seen.coordinates
            for term in self.terms:
                yield from (None, *(part.factor for part in term.parts))

        pairs = [(b.centre, b.spread) if b else ([math.log(USUAL_SHARE)], [LONE_SPREAD]) for b in blocks()]
        centres, spreads = zip(*pairs, strict=True)
        return np.concatenate(centres), np.concatenate(spreads)

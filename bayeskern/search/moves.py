"""The neighbours of a structure (Duvenaud et al. 2013; Lloyd et al. 2014), each started from its values."""

import math
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from bayeskern.kernels import Periodic
from bayeskern.kernels.periods import ROUGH
from bayeskern.search.clues import Clues
from bayeskern.search.factors import Factor
from bayeskern.search.structure import USUAL_SHARE, Part, Structure, Term

MOST_FACTORS = 4  # in a term
ADDED_COLUMNS, MULTIPLYING_COLUMNS = 3, 2  # that one round tries for a new term, and for a new factor
MULTIPLYING_STARTS = 2  # the most periods from which a new factor is tried
WIDEST = 16  # the most columns that one factor reads
LONG, SHORT = 0.0, -3.0  # the logarithms of a new term's lengthscales, over the column's deviation
DRIFT = 1.0  # the same for a new factor, which should change little at first
BEYOND = 4.0  # deviations from the middle, where a growing amplitude starts at zero
UNUSED = 0.01  # a column's share of a factor's variance, below which the factor is tried without it
MOST_TIMES = 13  # the largest factor by which a move changes a period


class Move(NamedTuple):
    """The `new` terms replace the `old` one, if any. `start` tells apart moves that differ in values only."""

    old: Term | None
    new: tuple[Term, ...]
    start: object = None

    @property
    def key(self) -> tuple[object, ...]:
        return self.old and self.old.key, tuple(term.key for term in self.new), self.start

    def of(self, structure: Structure) -> Structure:
        kept = tuple(term for term in structure.terms if term is not self.old)
        return Structure(kept + self.new, structure.own, structure.sites)


def moves(clues: Clues) -> list[Move]:
    """All the moves from the fitted structure, the likeliest to help first."""
    terms = clues.fit.structure.terms
    found = [*_additions(clues)]
    for kind in (_products, _simplifications, _swaps, _changes):
        found += [move for index in range(len(terms)) for move in kind(clues, index, terms[index])]
    return [move for move in found if all(_is_sensible(term, move, terms) for term in move.new)]


def _additions(clues: Clues) -> Iterator[Move]:
    """Moves that add a term: one factor, a drifting cycle, an interaction of two columns, or a step."""
    factors, fit = clues.factors, clues.fit
    left_out = float((1 / fit.inverse.diagonal(dim1=1, dim2=2)).median())  # a row's variance given the others
    share = math.log(min(left_out / fit.seen.variance, USUAL_SHARE))

    def adding(*parts: Part, start: object = None) -> Move:
        return Move(None, (Term(share, parts),), start)

    columns = clues.columns(None, ADDED_COLUMNS)
    cyclic = [at for at in clues.cyclic if at not in columns]
    for positions in [(), *((at,) for at in (*columns, *cyclic))]:
        for factor in factors.on(positions):
            if factor.period is None and set(positions) & set(cyclic):
                continue
            for start, part in _starts(clues, factor, (LONG, SHORT)):
                yield adding(part, start=start)
                if factor.period is not None and (drift := _first_local(clues, positions, DRIFT)):
                    yield adding(part, drift, start=start)
    wide = tuple(sorted(at for at in clues.columns(None, WIDEST) if at in factors.numeric))
    for factor in factors.on(wide) if len(wide) > 1 else ():
        if not isinstance(factor.leaf, Periodic):
            yield adding(Part(factor, factor.centre))
    if pair := clues.pair():
        local = [_first_local(clues, (at,), LONG) for at in pair]
        lines = [Part(f, f.centre) for at in pair for f in factors.on((at,)) if f.origin is not None]
        yield from (adding(*parts) for parts in (list(filter(None, local)), lines) if len(parts) == 2)
    for at in (at for at in columns if at in factors.numeric):
        if (step := factors.get("after", (at,))) and (place := clues.shift(at)) is not None:
            yield adding(_changing(step, place), start=place)


def _products(clues: Clues, index: int, term: Term) -> Iterator[Move]:
    """Moves that multiply the term by one more factor."""
    has_cycle = any(part.factor.period is not None for part in term.parts)
    for positions in [(), *((at,) for at in clues.columns(index, MULTIPLYING_COLUMNS))]:
        for factor in clues.factors.on(positions):
            starts: list[tuple[object, Part]] = []
            if factor.origin is not None:
                starts = [(side, Part(factor, factor.centre + side)) for side in (-BEYOND, BEYOND)]
            elif factor.period is None or not has_cycle:
                starts = _starts(clues, factor, (DRIFT,))[:MULTIPLYING_STARTS]
            for start, part in starts:
                yield Move(term, (term._replace(parts=(*term.parts, part)),), start)


def _simplifications(clues: Clues, index: int, term: Term) -> Iterator[Move]:
    """Moves that drop the term, drop a factor, make a factor a term of its own, or drop columns."""
    yield Move(term, ())
    for place, part in enumerate(term.parts):
        if len(term.parts) > 1:
            yield (rest := _replacing(term, part))
            alone = _replacing(term._replace(parts=(part,)), part, part)
            if place or len(term.parts) > 2:  # splitting a pair from either side gives the same sum
                yield Move(term, rest.new + alone.new)
        if len((old := part.factor).positions) < 2:
            continue
        effects = clues.effects(index, place)
        is_used = effects > max(UNUSED * effects.sum(), effects.min())
        used = tuple(compress(old.positions, is_used))
        if used and (new := clues.factors.get(old.base, used)):
            theta = new.centre
            if old.lengthscale is not None and old.lengthscale.start.shape == is_used.shape:
                old.at(part.theta)
                theta = new.moved(theta, new.lengthscale, old.lengthscale.value[is_used])
            yield _replacing(term, part, Part(new, theta))


def _swaps(clues: Clues, index: int, term: Term) -> Iterator[Move]:
    """Moves that put another base kernel on the same columns, or change the period."""
    for part in term.parts:
        old, theta = part
        if old.period is not None:
            if not old.period.is_fixed:
                yield from _other_periods(clues, term, part)
            continue
        for new in () if old.is_change else clues.factors.on(old.positions):
            if new.period is not None and len(term.parts) == 1:
                yield from (_replacing(term, part, p, start=start) for start, p in _starts(clues, new, ()))
            elif new is not old and not isinstance(new.leaf, Periodic):
                start = new.centre - (BEYOND if new.origin is not None and len(term.parts) > 1 else 0.0)
                if old.lengthscale is not None and new.lengthscale is not None:
                    start[new.place(new.lengthscale)] = _like(theta[old.place(old.lengthscale)], new)
                yield _replacing(term, part, Part(new, start))


def _other_periods(clues: Clues, term: Term, part: Part) -> Iterator[Move]:
    """Moves to a multiple or a fraction of the period. The lengthscale changes to keep the same detail."""
    factor, theta = part
    factor.at(theta)
    period, lengthscale = float(factor.period.value), float(factor.leaf.lengthscale)
    ratios = [other / period for other in clues.periods(factor.positions[0])]
    for times in (2, 1 / 2, *(ratio for ratio in ratios if 1 / MOST_TIMES < ratio < MOST_TIMES)):
        if not clues.are_alike(factor.positions[0], period, times * period):
            start = factor.moved(theta, factor.period, times * period)
            start = factor.moved(start, factor.leaf.parameter("lengthscale"), min(lengthscale / times, 1.0))
            yield _replacing(term, part, Part(factor, start), start=f"{times * period:.3g}")


def _changes(clues: Clues, index: int, term: Term) -> Iterator[Move]:
    """Moves in which the term restarts at a change point, is confined to one side, or is split in two."""
    for at in (at for at in clues.columns(index, 1) if at in clues.factors.numeric):
        sides = {side: clues.factors.get(side, (at,)) for side in ("before", "after", "both")}
        if all(sides.values()) and (change := clues.change(index, at)):
            place, stronger = change
            new = {s: term._replace(parts=(*term.parts, _changing(f, place))) for s, f in sides.items() if f}
            for terms in ((new["both"],), (new[stronger],), (new["before"], new["after"])):
                yield Move(term, terms, place)


def _starts(clues: Clues, factor: Factor, lengths: tuple[float, ...]) -> list[tuple[object, Part]]:
    """The values from which a new factor is tried."""
    if (period := factor.period) is not None and not period.is_fixed:
        periods = clues.periods(factor.positions[0])
        if not period.is_guessed:
            given = float(period.start)
            periods = [p for p in periods if 1 / ROUGH < p / given < ROUGH] or [given]
        return [(f"{p:.3g}", Part(factor, factor.moved(factor.centre, period, p))) for p in periods]
    if factor.lengthscale is None or not factor.lengthscale.is_guessed:
        return [(None, Part(factor, factor.centre))]
    return [(length, _scaled(factor, length)) for length in lengths]


def _first_local(clues: Clues, positions: tuple[int, ...], length: float) -> Part | None:
    """A part from the first base kernel that tells near rows from far ones in these columns."""
    factors = [f for f in clues.factors.on(positions) if f.lengthscale is not None or f.leaf.discrete]
    return _scaled(factors[0], length) if factors else None


def _scaled(factor: Factor, length: float) -> Part:
    theta = factor.centre.copy()
    if factor.lengthscale is not None:
        theta[factor.place(factor.lengthscale)] += length
    return Part(factor, theta)


def _like(growth: np.ndarray, new: Factor) -> np.ndarray:
    """An old factor's log lengthscales for the `new` one, averaged if it has another number of them."""
    return growth if len(growth) == new.lengthscale.start.numel() else growth.mean(keepdims=True)


def _changing(factor: Factor, place: float) -> Part:
    return Part(factor, factor.moved(factor.centre, factor.leaf.parameter("location"), place))


def _replacing(term: Term, old: Part, *new: Part, start: object = None) -> Move:
    parts = (*(part for part in term.parts if part is not old), *new)
    if len(parts) == 1 and (line := parts[0].factor).origin is not None:
        parts = (Part(line, line.centre),)
    return Move(term, (term._replace(parts=parts),), start)


def _is_sensible(term: Term, move: Move, terms: tuple[Term, ...]) -> bool:
    """Whether the term is short, repeats no factor, and has at most one change point.

    It may repeat another term only if it has parameters by which the two can differ.
    """
    repeatable = [part.factor.key for part in term.parts if part.factor.origin is None]
    changes = sum(part.factor.is_change for part in term.parts)
    has_values = any(len(part.theta) and part.factor.origin is None for part in term.parts)
    is_new = has_values or all(other.key != term.key for other in terms if other is not move.old)
    return (
        is_new and len(term.parts) <= MOST_FACTORS and len(set(repeatable)) == len(repeatable) and changes < 2
    )

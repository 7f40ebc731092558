"""Best-first search. Each round tries the neighbours of the best structure that has not had its turn."""

import math
import time
from collections.abc import Sequence
from typing import Any

import torch
from joblib import Parallel, delayed, effective_n_jobs

from bayeskern import progress
from bayeskern.search.clues import Clues, Cycles
from bayeskern.search.evidence import TOLERANCE, Evaluation, improved
from bayeskern.search.factors import Factors
from bayeskern.search.moves import moves
from bayeskern.search.observations import Observations
from bayeskern.search.structure import Structure
from bayeskern.training.isolation import isolated
from bayeskern.training.run import INTERRUPT

HEATS = (2, 12), (3, 5)  # so many steps for each candidate, and then so many of them go on
FINAL_STEPS = 20
PATIENCE, LEAST_GAIN = 3, 1.0  # rounds in a row that gain fewer nats than this end the search
COLUMN_COST = 1.0  # nats in the prior for each that a factor reads, besides the choice of that factor
MOST_PROMISED = 10.0  # nats
HOPELESS = 10.0  # nats below its parent, from which a move is not tried again
ALONE_FOR, START_UP = 5.0, 10.0  # seconds after which other processes join, if the second is still to spare


class Exploration:
    """`found` holds the best values so far of each structure. `deadline` is a value of `time.time()`."""

    def __init__(self, factors: Factors, cycles: Cycles, seen: Observations, jobs: int | None) -> None:
        self.factors, self.cycles, self.seen, self.jobs = factors, cycles, seen, effective_n_jobs(jobs)
        empty = improved(Structure((), seen.coordinates.centre, seen.first_sites()), seen, FINAL_STEPS)
        self.found = {empty.key: empty._replace(sites=seen.first_sites())}
        self.rounds = self.tried = 0
        self._expanded: set[Any] = set()
        self._hopeless: set[Any] = set()
        self._begun, self._has_workers = time.time(), False

    def score(self, structure: Structure) -> float:
        """Its log posterior probability, up to a constant."""
        widths = [max(len(part.factor.positions), 1) for term in structure.terms for part in term.parts]
        return structure.log_evidence - len(widths) * self.factors.log_choices - sum(widths) * COLUMN_COST

    def ranked(self) -> list[Structure]:
        return sorted(self.found.values(), key=self.score, reverse=True)

    def run(self, max_rounds: float, deadline: float, verbose: bool | str) -> str:
        """The result is why it stopped."""
        bar, idle = progress.bar(verbose, desc="search", unit=" rounds"), 0
        try:
            while idle < PATIENCE and (waiting := [s for s in self.ranked() if s.key not in self._expanded]):
                if self.rounds >= max_rounds:
                    return "max_rounds"
                before = self.score(self.ranked()[0])
                self._expand(waiting[0], deadline)
                if time.time() > deadline:
                    return "max_time"
                idle = 0 if self.score(self.ranked()[0]) > before + LEAST_GAIN else idle + 1
                if bar is not None:
                    bar.update()
            return "convergence"
        except KeyboardInterrupt:
            if self.rounds < 2:  # there is nothing to keep yet
                raise
            return INTERRUPT
        finally:
            if bar is not None:
                bar.close()

    def improved(
        self, structures: Sequence[Structure], seen: Observations, steps: int, deadline: float
    ) -> list[Structure]:
        """Starting processes takes seconds, so a short search does without them. The result is the same."""
        now = time.time()
        self._has_workers |= self.jobs > 1 and self._begun + ALONE_FOR < now < deadline - START_UP
        jobs = min(self.jobs, len(structures)) if self._has_workers else 1
        if jobs <= 1:
            return [improved(structure, seen, steps, deadline) for structure in structures]
        work = (delayed(_in_worker)(structures[job::jobs], seen, steps, deadline) for job in range(jobs))
        results = list(structures)
        for job, share in enumerate(Parallel(self.jobs, backend="loky", max_nbytes=None)(work)):
            results[job::jobs] = (
                old.at(theta)._replace(**rest)
                for old, (theta, rest) in zip(structures[job::jobs], share, strict=True)
            )
        return results

    @torch.no_grad()
    def _expand(self, parent: Structure, deadline: float) -> None:
        self._expanded.add(parent.key)
        self.rounds += 1
        if not math.isfinite(parent.log_evidence):
            return
        clues = Clues(Evaluation(parent, self.seen), self.factors, self.cycles, deadline)
        field = [(move, move.of(parent)) for move in moves(clues) if move.key not in self._hopeless]
        field = [(move, s) for move, s in field if s.key == parent.key or s.key not in self._expanded]
        for heat, (steps, kept) in enumerate([*HEATS, (FINAL_STEPS, len(field))]):
            moving = [structure for _, structure in field if structure.gain >= TOLERANCE]
            after = iter(self.improved(moving, self.seen, steps, deadline))
            field = [(move, next(after) if s.gain >= TOLERANCE else s) for move, s in field]
            field = [(move, s) for move, s in field if math.isfinite(s.log_evidence)]
            field.sort(key=lambda entry: self._promise(entry[1]), reverse=True)
            self.tried += 0 if heat else len(field)
            bar = self.score(parent) - HOPELESS
            self._hopeless |= {
                move.key for move, s in field if move.old and move.new and self._promise(s) < bar
            }
            field = _varied(field)[:kept]
        for _, structure in field:
            if structure.key not in self.found or self.score(structure) > self.score(
                self.found[structure.key]
            ):
                if structure.key == parent.key and self.score(structure) > self.score(parent) + LEAST_GAIN:
                    self._expanded.discard(parent.key)  # other values make it another structure
                self.found[structure.key] = structure

    def _promise(self, structure: Structure) -> float:
        """Further steps may gain as much as the last one did, unless that only mended a bad start."""
        return self.score(structure) + min(structure.gain, MOST_PROMISED)


def _varied(field: list[tuple[Any, Structure]]) -> list[tuple[Any, Structure]]:
    """Without a structure's other starts, if they have come to the same place."""
    kept: list[tuple[Any, Structure]] = []
    for move, s in field:
        if not any(
            s.key == other.key and abs(s.log_evidence - other.log_evidence) < LEAST_GAIN for _, other in kept
        ):
            kept.append((move, s))
    return kept


def _in_worker(structures: Sequence[Structure], seen: Observations, steps: int, deadline: float) -> list[Any]:
    """Only numbers go back, so that each factor stays one object."""
    with isolated(0, seen.x.device):
        results = [improved(structure, seen, steps, deadline) for structure in structures]
    return [(s.theta, {"sites": s.sites, "log_evidence": s.log_evidence, "gain": s.gain}) for s in results]

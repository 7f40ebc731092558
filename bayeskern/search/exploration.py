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

STAGES = (2, 12), (3, 5)  # in each, every candidate takes so many steps, and the best so many go on
FINAL_STEPS = 20
PATIENCE, LEAST_GAIN = 3, 1.0  # the search ends after so many rounds in a row that gain fewer nats
COLUMN_COST = 1.0  # nats that the prior charges for each column that a factor reads
MOST_PROMISED = 10.0  # nats that further steps are expected to gain, at most
HOPELESS = 10.0  # a move that ends so many nats below its parent is not tried again
ALONE_FOR = 5.0  # seconds after which other processes join
START_UP = 10.0  # seconds that must be left, for starting them to pay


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
        """Search until there is no more to gain or a limit is reached, and return the reason for stopping."""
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
        """Each structure after so many steps.

        Other processes join only a long search, with the same result.
        """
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
        """Try all the moves from this structure, and keep the best of them in `found`."""
        self._expanded.add(parent.key)
        self.rounds += 1
        if not math.isfinite(parent.log_evidence):
            return
        clues = Clues(Evaluation(parent, self.seen), self.factors, self.cycles, deadline)
        candidates = [(move, move.of(parent)) for move in moves(clues) if move.key not in self._hopeless]
        candidates = [
            (move, s) for move, s in candidates if s.key == parent.key or s.key not in self._expanded
        ]
        for stage, (steps, kept) in enumerate([*STAGES, (FINAL_STEPS, len(candidates))]):
            moving = [structure for _, structure in candidates if structure.gain >= TOLERANCE]
            after = iter(self.improved(moving, self.seen, steps, deadline))
            candidates = [(move, next(after) if s.gain >= TOLERANCE else s) for move, s in candidates]
            candidates = [(move, s) for move, s in candidates if math.isfinite(s.log_evidence)]
            candidates.sort(key=lambda entry: self._promise(entry[1]), reverse=True)
            self.tried += 0 if stage else len(candidates)
            least = self.score(parent) - HOPELESS
            self._hopeless |= {
                move.key for move, s in candidates if move.old and move.new and self._promise(s) < least
            }
            candidates = _varied(candidates)[:kept]
        for _, structure in candidates:
            known = self.found.get(structure.key)
            if known is None or self.score(structure) > self.score(known):
                if structure.key == parent.key and self.score(structure) > self.score(parent) + LEAST_GAIN:
                    self._expanded.discard(parent.key)  # with better values, it deserves another round
                self.found[structure.key] = structure

    def _promise(self, structure: Structure) -> float:
        """The score that it may reach, if further steps gain as much as the last one did."""
        return self.score(structure) + min(structure.gain, MOST_PROMISED)


def _varied(candidates: list[tuple[Any, Structure]]) -> list[tuple[Any, Structure]]:
    """The candidates without duplicates: the same structure from another start, at the same evidence."""
    kept: list[tuple[Any, Structure]] = []
    for move, s in candidates:
        if not any(
            s.key == other.key and abs(s.log_evidence - other.log_evidence) < LEAST_GAIN for _, other in kept
        ):
            kept.append((move, s))
    return kept


def _in_worker(structures: Sequence[Structure], seen: Observations, steps: int, deadline: float) -> list[Any]:
    """`improved` in another process. Only numbers go back, so that each factor stays one object."""
    with isolated(0, seen.x.device):
        results = [improved(structure, seen, steps, deadline) for structure in structures]
    return [(s.theta, {"sites": s.sites, "log_evidence": s.log_evidence, "gain": s.gain}) for s in results]

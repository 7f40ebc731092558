"""A structure's log evidence, by Laplace's method around the mode of its parameters.

With B = (K + noise)⁻¹ and α = Br, the log density has the slopes ½ tr((ααᵀ − B) ∂K), and about the curvature
½ (∂K α)ᵀ B (∂K α): the average information of Gilmour et al. (1995). Newton's method on these needs a few
steps where L-BFGS needs dozens, and finite differences give ∂K for any kernel.
"""

import math
import operator
import time
from functools import cached_property, reduce

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from bayeskern.likelihoods.base import Moments
from bayeskern.linalg.factors import inverse_
from bayeskern.search.observations import Observations
from bayeskern.search.structure import Structure, Term

NUDGE = 1e-6  # the step of the finite differences
LONGEST_STEP = 2.0  # of any coordinate
STEP_RATES = (1.0, 1 / 4, 1 / 16)  # the fractions of Newton's step that are tried in turn
FIRST_DAMPING, DAMPING_GROWTH = 0.1, 1.5
TOLERANCE = 0.1  # nats
JITTER = 1e-9  # of f's variance, in every entry and again on the diagonal


class Evaluation:
    """The GP of one structure, at its present values. It raises `LinAlgError` if that is no covariance."""

    def __init__(self, structure: Structure, seen: Observations) -> None:
        self.structure, self.seen = structure, seen
        self.grams = [[factor.gram(theta, seen) for factor, theta in term.parts] for term in structure.terms]
        self.products = [reduce(operator.mul, grams) for grams in self.grams]
        self.weights = list(map(self._weight, structure.terms, self.products))
        self.noise, self.residual = seen.as_normal(structure.own, structure.sites)

        outputs, n = self.noise.shape
        K = self.noise.new_full((n, n), JITTER * seen.variance)
        for weight, product in zip(self.weights, self.products, strict=True):
            K.add_(product, alpha=weight)
        K = K.repeat(outputs, 1, 1) if outputs > 1 else K[None]
        K.diagonal(dim1=1, dim2=2).add_(self.noise + JITTER * seen.variance)
        self._factor = torch.linalg.cholesky(K.mT)
        whitened = torch.linalg.solve_triangular(self._factor, self.residual[..., None], upper=False)
        self.alpha = torch.linalg.solve_triangular(self._factor.mT, whitened, upper=True)[..., 0]
        log_determinant = 2 * self._factor.diagonal(dim1=1, dim2=2).log().sum()
        log_normal = -(whitened.square().sum() + log_determinant + outputs * n * math.log(math.tau)) / 2

        self._remainder = seen.remainder(structure.own, structure.sites, self.f)
        centre, self.spread = structure.prior(seen)
        self._deviations = (structure.theta - centre) / self.spread
        self.log_joint = float(log_normal + self._remainder.sum()) - self._deviations @ self._deviations / 2
        if not math.isfinite(self.log_joint):
            raise torch.linalg.LinAlgError("The density is not finite.")

    @cached_property
    def inverse(self) -> Tensor:
        """B, for each output."""
        for factor in self._factor:
            inverse_(factor)
        return self._factor.mT

    @cached_property
    def slope(self) -> Tensor:
        """The gradient of the log density in each entry of K."""
        B = self.inverse[0] if len(self.alpha) == 1 else self.inverse.sum(0)
        return B.addmm(self.alpha.mT, self.alpha, beta=-0.5, alpha=0.5)

    @cached_property
    def f(self) -> Moments | None:
        """The posterior moments of f at the rows, if there are variational sites to update."""
        if (sites := self.structure.sites) is None:
            return None
        variance = self.noise - self.noise.square() * self.inverse.diagonal(dim1=1, dim2=2)
        mean = sites.shift / sites.precision - self.noise * self.alpha
        return mean, variance.clamp_min(JITTER * self.seen.variance)

    def term_means(self) -> list[Tensor]:
        return [
            weight * self.alpha @ product for weight, product in zip(self.weights, self.products, strict=True)
        ]

    def gradient_and_information(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of `log_joint` in `theta`, and the average information as its curvature."""
        slopes, changes, shifts, scores = self._of_own()
        for term, grams, product in zip(self.structure.terms, self.grams, self.products, strict=True):
            slope, change = self._response(term, product)
            slopes.append(slope)
            changes.append(change)
            for index, (factor, theta) in enumerate(term.parts):
                others = grams[:index] + grams[index + 1 :]
                rest = reduce(operator.mul, others) if others and len(theta) else None
                is_held = rest is None and factor.origin is not None  # the mean already shifts a lone line
                for nudged in theta + NUDGE * np.eye(len(theta)):
                    gram = product if is_held else factor.gram(nudged, self.seen)
                    new_slope, new_change = self._response(term, gram if rest is None else gram.mul_(rest))
                    slopes.append((new_slope - slope) / NUDGE)
                    changes.append((new_change - change) / NUDGE)
        information = self._squared(changes) / 2 + np.diag(self.spread**-2.0)
        own = slice(len(self.structure.own))
        information[own, own] += self._squared(shifts) + scores @ scores.T
        return np.array(slopes) - self._deviations / self.spread, information

    def _weight(self, term: Term, product: Tensor) -> float:
        return math.exp(term.log_share) * self.seen.variance / (float(product.diagonal().mean()) or math.inf)

    def _response(self, term: Term, product: Tensor) -> tuple[float, Tensor]:
        """tr(slope Kₜ) and Kₜα, which are both linear in the term's matrix."""
        weight = self._weight(term, product)
        return weight * float(self.slope.flatten() @ product.flatten()), weight * (self.alpha @ product)

    def _of_own(self) -> tuple[list[float], list[Tensor], list[Tensor], np.ndarray]:
        """For the likelihood and the mean: the slopes, ∂K α, ∂r, and the rows' own scores under sites."""
        own, sites = self.structure.own, self.structure.sites
        slopes, changes, shifts, scores = [], [], [], list[ArrayLike]()
        of_noise = (self.alpha.square() - self.inverse.diagonal(dim1=1, dim2=2)) / 2
        for nudged in own + NUDGE * np.eye(len(own)):
            noise, residual = self.seen.as_normal(nudged, sites)
            noise, residual = (noise - self.noise) / NUDGE, (residual - self.residual) / NUDGE
            score = (self.seen.remainder(nudged, sites, self.f) - self._remainder) / NUDGE
            slopes.append(float((of_noise * noise - self.alpha * residual).sum() + score.sum()))
            changes.append(noise * self.alpha)
            shifts.append(residual)
            scores.append(score.numpy() if sites else [])
        return slopes, changes, shifts, np.array(scores, ndmin=2)[: len(own)]

    def _squared(self, vectors: list[Tensor]) -> np.ndarray:
        """vᵢᵀ B vⱼ, over all outputs."""
        if not vectors:
            return np.zeros((0, 0))
        V = torch.stack(vectors, 1)
        return (V @ self.inverse @ V.mT).sum(0).numpy()


@torch.no_grad()
def improved(structure: Structure, seen: Observations, steps: int, deadline: float = math.inf) -> Structure:
    """The structure after up to so many steps, with its log evidence. `deadline` is a `time.time()`."""
    if time.time() > deadline or not (now := _evaluation(structure, seen)):
        return structure
    for _ in range(steps):
        gradient, information = now.gradient_and_information()
        if not (np.isfinite(gradient).all() and np.isfinite(information).all()):
            return structure
        before, now = now.log_joint, _after_a_step(now, _bounded_step(gradient, information))
        if now.log_joint - before < TOLERANCE or time.time() > deadline:
            break
    occam = np.linalg.slogdet(information * np.outer(now.spread, now.spread))[1] / 2
    return now.structure._replace(
        log_evidence=float(now.log_joint - occam), gain=float(now.log_joint - before)
    )


def _after_a_step(now: Evaluation, step: np.ndarray) -> Evaluation:
    structure, seen = now.structure, now.seen
    for rate in STEP_RATES:
        sites = seen.towards_best(structure.own, structure.sites, now.f, rate)
        trial = _evaluation(structure.at(structure.theta + rate * step)._replace(sites=sites), seen)
        if trial and trial.log_joint > now.log_joint - TOLERANCE:
            return max(trial, now, key=lambda each: each.log_joint)
    return now


def _bounded_step(gradient: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Newton's step, with Levenberg's damping until no coordinate moves too far."""
    curvatures, axes = np.linalg.eigh(information)
    damping = 0.0
    while True:
        step = axes @ (gradient @ axes / (np.abs(curvatures) + damping))
        if not np.abs(step).max(initial=0) > LONGEST_STEP:
            return step
        damping = max(DAMPING_GROWTH * damping, FIRST_DAMPING)


def _evaluation(structure: Structure, seen: Observations) -> Evaluation | None:
    try:
        return Evaluation(structure, seen)
    except torch.linalg.LinAlgError:
        return None

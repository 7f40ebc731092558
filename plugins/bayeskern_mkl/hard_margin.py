"""Descent on an estimate of the leave-one-out error of the hard-margin SVM on K + I/C."""

import copy
from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from torch import Tensor

import bayeskern as bk
from bayeskern.mkl import SVM, Solution
from bayeskern_mkl.descent import descend
from bayeskern_mkl.family import Family, with_isotropic_rbf

Estimate = Callable[[Tensor, Solution, SVM], Tensor]
"""An error estimate. It takes K + I/C, in which it is differentiable, and the SVM's solution there."""

RANGE = 9.0  # how far a logarithm may move: much further, and I/C is lost in libsvm's single precision


def minimize(problem: bk.Problem, estimate: Estimate, tol: float, max_steps: int) -> bk.Kernel:
    """Learn the kernels' parameters, their weights and C, all as logarithms.

    Scaling K does the same as scaling C, so the weights sum to one: that lets a given C keep its meaning.
    """
    given = cast(SVM, problem.machine)
    svm = SVM(given.y, given.C, "squared_hinge", None, given.row_weights, given.tolerance)
    if given.nu is None:  # a ν-SVM has no C to learn, so it only takes over the learned kernel
        problem.machine = svm
        problem.report(loss=svm.loss)
    problem = _with_own_kernels(problem)
    parameters = [p for p in torch.nn.ModuleList(problem.kernels).parameters() if p.requires_grad]
    logits = problem.y.new_zeros(len(problem.kernels))

    def matrix(x: Tensor, z: Tensor) -> Tensor:
        terms = zip(logits.softmax(0), problem.kernels, strict=True)
        return cast(Tensor, sum(weight * kernel.forward(x, z) for weight, kernel in terms))

    family = Family(matrix, problem.x, [logits, *parameters])
    first_C = given.C or 1 / (float(family.gram(family.start).diagonal().mean()) or 1.0)
    inner = copy.copy(problem)
    inner.machine = svm

    def objective(point: np.ndarray) -> tuple[float, Callable[[], np.ndarray]]:
        svm.C = first_C * float(np.exp(point[0]))
        gram, ridge = family.gram(point[1:]), svm.dual().ridge[:, 0]
        ridged = (gram + ridge.diag()).requires_grad_()
        value = estimate(ridged, inner.solve(gram), svm)

        def gradient() -> np.ndarray:
            (in_gram,) = torch.autograd.grad(value, ridged)
            in_log_C = 0.0 if given.C else -float(in_gram.diagonal() @ ridge)
            return np.r_[in_log_C, family.gradient(point[1:], in_gram)]

        return value.item(), gradient

    start = np.r_[0.0, family.start]
    low, high = start - RANGE, start + RANGE
    best = descend(
        problem, objective, start, lambda p: p.clip(low, high), tol=tol, max_steps=max_steps, reach=1
    )
    svm.C = first_C * float(np.exp(best[0]))
    family.move_to(best[1:])
    return problem.combination(logits.softmax(0))


def _with_own_kernels(problem: bk.Problem) -> bk.Problem:
    """The problem, with kernels whose parameters may be changed."""
    if not problem.kernels_given:
        return with_isotropic_rbf(problem)
    problem.gram(np.zeros(len(problem.kernels)))  # refuses an indefinite kernel
    learnable = any(p.requires_grad for kernel in problem.kernels for p in kernel.parameters())
    return problem.with_kernels(copy.deepcopy(problem.kernels)) if learnable else problem

"""The triangular algebra of a sparse GP's step, for which torch has no routines that skip the zeros.

SciPy has, and at these sizes they take half the time. But its idle threads would starve torch's, so it is
used only where it is held to one.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from threadpoolctl import ThreadpoolController
from torch import Tensor

from bayeskern.linalg.factors import invert_lower, ridged_cholesky

SIZES = range(64, 384)  # for which SciPy is faster; torch's batches win below, and its threads above
_thread_pools = functools.cache(ThreadpoolController)
_has_one_thread = ContextVar("has_one_thread", default=False)


@contextmanager
def scipy_on_one_thread() -> Iterator[None]:
    """Its idle BLAS threads spin, which makes torch ten times slower on two cores."""
    pools = _thread_pools().select(prefix="libscipy_openblas")
    token = _has_one_thread.set(len(pools) > 0)
    try:
        with pools.limit(limits=1):
            yield
    finally:
        _has_one_thread.reset(token)


def factor_and_inverse(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """L and L⁻¹, of one matrix or a batch. It never waits for the device: failure gives NaN."""
    if not _suits_scipy(matrix):
        return (factor := ridged_cholesky(matrix, ridge=0)), invert_lower(factor)
    factors = matrix.numpy(force=True).copy()
    inverses, shape = np.empty_like(factors), (-1, *matrix.shape[-2:])
    potrf, trtri = get_lapack_funcs(("potrf", "trtri"), [factors])
    for factor, inverse in zip(factors.reshape(shape), inverses.reshape(shape), strict=True):
        if potrf(factor.T, overwrite_a=True)[1]:  # in place, since a transpose has LAPACK's layout
            factor.fill(np.nan)
        inverse[:] = factor
        trtri(inverse.T, overwrite_c=True)
    return torch.from_numpy(factors), torch.from_numpy(inverses)


def times_lower(matrix: Tensor, factor: Tensor, scale: float) -> Tensor:
    """scale × matrix @ L."""
    if not _suits_scipy(factor, matrix):
        return scale * (matrix @ factor)
    arrays = factor.numpy(force=True).T, matrix.numpy(force=True).T
    return torch.from_numpy(get_blas_funcs("trmm", arrays)(scale, *arrays).T)


def _suits_scipy(*matrices: Tensor) -> bool:
    needs_gradient = torch.is_grad_enabled() and any(matrix.requires_grad for matrix in matrices)
    return (
        _has_one_thread.get() and matrices[0].is_cpu and matrices[0].shape[-1] in SIZES and not needs_gradient
    )

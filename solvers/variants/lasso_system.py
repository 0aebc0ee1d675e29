"""Newton's system for a lasso variant on a working set of rows. For view m it is

    (2 K_m' K_m + diag(s_m) + H_m) d_m - w_m * sum_l (w_l * d_l) = -gradient_m,

where * multiplies entry by entry. The row norms' Jacobian gives w and a part of s, entrywise
penalties give the rest of s, and a PSD constraint gives H_m. Each view's block is factorised, and
Woodbury's identity takes the term that joins the views. A penalty that is known only by its prox is
added as a dense matrix, or through conjugate gradients.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array, Indices, Mask
from cvxmetric.formulations.operators.kernels import Kernels
from cvxmetric.proof.deadline import checkpoint, chunks
from cvxmetric.solvers.envelopes import (
    SpectralJacobian,
)
from cvxmetric.solvers.group_lasso.working_set import Passes, WorkingSet
from cvxmetric.solvers.linalg import (
    cholesky,
    conjugate_gradients,
    definite_solver,
)

LARGEST_PROBED = 1500  # unknowns, up to which a user's Jacobian is written out


class OutgrownError(Exception):
    """The working set would not fit."""


class Columns:
    """A working set of the kernels' columns, as an operator on the whole of A."""

    def __init__(self, kernels: Kernels, shape: tuple[int, int]) -> None:
        self.shape = shape
        self.set = WorkingSet(kernels, Passes(shape[0]))

    @property
    def rows(self) -> Indices:
        return self.set.rows

    def choose(self, wanted: Mask) -> None:
        count = np.count_nonzero(wanted)
        if count > self.set.most_rows:
            raise OutgrownError(f"the support outgrew memory at {count:,} rows: raise lam")
        self.set.replace(wanted[self.rows], np.setdiff1d(np.flatnonzero(wanted), self.rows))

    def masked(self, A: Array) -> Array:
        return self.spread(A[self.rows].T)

    def spread(self, by_view: Array) -> Array:
        A = np.zeros((*by_view.shape[:-2], *self.shape))
        A[..., self.rows, :] = by_view.mT
        return A

    def apply(self, A: Array) -> Array:
        return self.set.apply(self.set.unit * A[self.rows].T.copy())

    def adjoint(self, theta: Array) -> Array:
        return self.spread(self.set.unit * self.set.adjoint(theta))


def newton_direction(
    columns: Columns,
    gradient: Array,
    jacobians: Sequence[Any],
    cones: Sequence[tuple[int, Array, SpectralJacobian]],
    damping: float,
) -> Array:
    """The first Jacobian is the row norms'. Woodbury's identity takes its rank-one terms."""
    rows = columns.rows
    blocks = 2 * columns.set.unit * columns.set.unit * columns.set.grams
    (norms, *others) = jacobians
    if not len(rows):
        return np.zeros_like(gradient)
    diagonal = sum((J for J in others if isinstance(J, np.ndarray)), norms.diagonal + damping)
    places = np.arange(len(rows))
    blocks[:, places, places] += diagonal[rows].T
    for view, Q, J in cones:
        blocks[view] += _cone_hessian(Q[rows], J)
    right = -gradient[rows].T
    probed = [J for J in others if not isinstance(J, np.ndarray)]
    outer = norms.outer[rows].T
    if not probed:
        return columns.spread(_woodbury(blocks, outer)(right))

    def product(D: Array) -> Array:
        own = np.einsum("mij,...mj->...mi", blocks, D) - outer * (outer * D).sum(-2, keepdims=True)
        return own + sum(J(columns.spread(D))[..., rows, :].mT for J in probed)

    if right.size > LARGEST_PROBED:
        direction, _ = conjugate_gradients(product, _woodbury(blocks.copy(), outer), right)
        return columns.spread(direction)
    hessian = np.eye(right.size)
    for part in chunks(right.size, gradient.size):
        hessian[part] = product(hessian[part].reshape(-1, *right.shape)).reshape(-1, right.size)
    return columns.spread(definite_solver(hessian)(right.ravel()).reshape(right.shape))


def _woodbury(blocks: Array, outer: Array) -> Any:
    """The inverse of the views' blocks less one w_n w_n' for each row."""
    # LAPACK writes and reads only the lower triangles.
    inverses = [linalg.lapack.dpotri(cholesky(b), lower=True, overwrite_c=True)[0] for b in blocks]
    coupling = np.zeros_like(inverses[0])
    for inverse, w in zip(inverses, outer, strict=True):
        coupling -= w[:, None] * inverse * w
    couple = definite_solver(coupling.T, 1.0)

    def by_view(right: Array) -> Array:
        pairs = zip(inverses, right, strict=True)
        return np.array([linalg.blas.dsymv(1.0, inverse, r, lower=True) for inverse, r in pairs])

    def solve(right: Array) -> Array:
        first = by_view(right)
        return first + by_view(outer * couple(np.sum(outer * first, axis=0)))

    return solve


def _cone_hessian(Q: Array, jacobian: SpectralJacobian) -> Array:
    """sum_ab ratio_ab P_ia P_ib P_ja P_jb. The ratios of mixed sign have a low numerical rank."""
    P = Q @ jacobian.vectors
    ratios = jacobian.ratios
    binding = np.diagonal(ratios) > 0
    inner = P[:, binding]
    free = P[:, ~binding]
    hessian = ratios.max() * (inner @ inner.T) ** 2
    if binding.any() and not binding.all():
        left, sizes, right = np.linalg.svd(ratios[np.ix_(binding, ~binding)], full_matrices=False)
        for k in np.flatnonzero(sizes > 1e-9 * sizes[0]):
            checkpoint()
            hessian += ((inner * (2 * sizes[k] * left[:, k])) @ inner.T) * (
                (free * right[k]) @ free.T
            )
    return hessian

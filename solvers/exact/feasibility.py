"""Exactly feasible points of eq. 3 where no point is strictly feasible."""

from __future__ import annotations

import numpy as np

from cvxmetric.formulations.checks import Mask
from cvxmetric.proof.rational import arb, arb_mat, fmpz_mat
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Exact
from cvxmetric.solvers.exact.step import ExactStep, Factored

ROUNDS = 6  # each adds the pairs that the last one broke


def onto_constraints(step: ExactStep, point: Factored, strict: Mask) -> Factored | None:
    """Change the core so that the `strict` pairs that it breaks lie exactly on their thresholds.

    Two constraints that force an equality, as at mu = beta, are met by no rounded point. The
    change is as small as the violation, so a positive definite core stays so.
    """
    factor, unit = exact.integers(point.factor)
    (i, j), start = np.triu_indices(len(point.core)), step.excess(point)
    moved, excess, held = point, start, np.zeros(len(start), dtype=bool)
    for _ in range(ROUNDS):
        if not (broken := strict & (excess > 0)).any():
            return moved if exact.is_psd(moved.core) else None
        held |= broken
        rows = np.flatnonzero(held)
        u = exact.product(step.differences(rows).reshape(-1, step.d), factor, kind=fmpz_mat)
        u = u.reshape(len(rows), -1, len(point.core))
        wanted = -(step.labels * start)[rows] * unit**2 / (2 * step.unit)
        upper = exact.any_solution((u[:, :, i] * u[:, :, j]).sum(axis=1), wanted)
        if upper is None:
            return None
        change = point.core * 0
        change[i, j] = upper
        moved = Factored(point.factor, point.core + change + change.T)
        excess = step.excess(moved)
    return None


def forced_face(step: ExactStep, lam: Exact, basis: Exact, strength: int) -> Exact | None:
    """A guess at a smaller basis in which every feasible M lies, or None.

    Multipliers that grow with their caps, near 2^strength, tend to a ray with b'lam = 0, and each
    feasible M is orthogonal to its G(lam). That matrix's null space is guessed by continued
    fractions. A wrong guess costs only time, as every point is judged on the whole problem.
    """
    G, size = (exact.product(basis.T, step.scatter(w), basis) for w in (step.labels * lam, lam))
    scale = np.array([exact.power_of_two(-exact.log2(s) // 2) for s in np.diagonal(size)])
    with exact.precision(2 * strength + 128):
        cutoff = arb(2) ** -(strength // 4)
        factor, _ = exact.pivoted_cholesky(G * np.outer(scale, scale), cutoff)
        if not 0 < factor.shape[1] < len(G):
            return None
        pivots = np.abs(factor).argmax(axis=0)
        inverse = exact.entries(exact.solved(exact.matrix(arb_mat, factor[pivots])))
        echelon = exact.fractions(exact.product(factor, inverse, kind=arb_mat))
    simple = [entry.limit_denominator(1 << strength // 8) for entry in echelon.flat]
    spanned = exact.rationals(simple).reshape(echelon.shape) / scale[:, None]
    return exact.product(basis, exact.null_space(spanned.T))

"""Polishing a hinge program's answer: Newton's method on its optimality conditions.

With N_k = F_k F_k' of the optimum's rank, they are S_k(lam) F_k = 0, and a residual of zero for
each hinge whose multiplier lies inside (0, c). A step solves their linearisation with lam kept
in [0, c] (sequential quadratic programming), so it finds those hinges as it goes.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from functools import partial

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.hinges import PairHinges
from cvxmetric.formulations.operators.psd import EPSILON
from cvxmetric.solvers.box_qp import box_minimum
from cvxmetric.solvers.hinge import columns
from cvxmetric.solvers.hinge.space import Whitened
from cvxmetric.solvers.hinge.working_set import WorkingSet
from cvxmetric.solvers.linalg import joined, smallest, split_like
from cvxmetric.solvers.solver import Iterate

MOST_STEPS = 30  # a healthy run takes 3 to 6, and a column that must grow doubles in each
PATIENCE = 6  # steps without a better gap
SETTLED = 1e-13  # a gap from which no step gains anything that rounding would keep
PROMISING = 1e-9  # above this, the interior-point method's own answer may be as good
DAMPING = 1e-6  # the Hessian's floor: each step gains six digits, and the system keeps ten
LEAST_DAMPING = 1e-10  # for flat optima, along which the steps crawl
FAINT = 1e-6  # a column's share of N over its slack; a needless one above this dies in a step
NEAR = 1e-4  # of the largest offset: how far a residual moves from a gap of 1e-6
JACOBIAN_ENTRIES = 1 << 25  # 256 MiB
MOST_HINGES = 2500  # in one step: 0.1 s a factorisation


def polish(
    space: Whitened, factors: Sequence[Array], lam: Array
) -> Generator[Iterate, None, float]:
    """Take a point within about 1e-5 of the optimum to the limit of float64.

    `factors` and `lam`, which has one entry for every hinge, are in the units of `space`. It ends
    within `MOST_STEPS`, also where the point was too rough or the optimum too degenerate for it to
    gain anything. Returns an estimate of the least gap.
    """
    whole = space.program
    factors = list(factors)
    best = partial(space.candidate, factors, lam)
    least = np.inf
    idle = 0
    part = None
    damping = DAMPING
    residuals = whole.residuals(factors)
    guess = _snapped(whole, lam, residuals)
    for _ in range(MOST_STEPS):
        rows = _doubtful(whole, factors, guess, residuals)
        if rows is None:
            break
        part = WorkingSet.of(whole, rows, residuals > 0, part)
        factors, lam = _step(part, factors, lam[part.rows], guess[part.rows], damping)
        guess = lam
        residuals = whole.residuals(factors)
        gap = _estimated_gap(part, factors, lam, residuals)
        idle = 0 if gap < least / 2 else idle + 1
        if least / 10 < gap < 2 * least:
            damping = max(damping / 30, LEAST_DAMPING)
        is_better = gap < least
        if is_better:
            best = partial(space.candidate, factors, lam)
            least = gap
        yield best() if is_better and gap < PROMISING else best
        if least < SETTLED or idle >= (1 if least < PROMISING / 100 else PATIENCE):
            break
    if least >= PROMISING:
        yield best(steps=0)
    return least


class Linearisation:
    """How the factors and some hinges' residuals answer to a change in those hinges' multipliers.

    The Hessian in F_k is S_k, which vanishes on the optimum's range. Its floor keeps the step
    short along rotations of F_k, and along the optima where there are many.
    """

    def __init__(
        self, hinges: PairHinges, slacks: Sequence[Array], factors: Sequence[Array], floor: float
    ) -> None:
        spectra = [np.linalg.eigh(S) for S in slacks]
        self.roots = [V / np.sqrt(np.abs(e) + floor) for e, V in spectra]  # of the inverse Hessian
        self.rows = hinges.jacobian(factors, self.roots)
        self.matrix = 2 * self.rows @ self.rows.T
        # Duplicate hinges make it singular, and a hinge that no factor moves has a row of zeros.
        diagonal = np.diagonal(self.matrix)
        least = 1e-20 * (diagonal.max(initial=0.0) or 1.0)
        np.fill_diagonal(self.matrix, diagonal * (1 + 64 * EPSILON) + least)

    def excess_after(self, gradients: Sequence[Array], residuals: Array) -> Array:
        """After a step with lam fixed, given the S_k F_k. A change in lam acts by `matrix`."""
        scaled = [R.T @ G for R, G in zip(self.roots, gradients, strict=True)]
        return residuals - 2 * self.rows @ joined(scaled)

    def moves(self, gradients: Sequence[Array], change: Array) -> list[Array]:
        """The step in each factor when the multipliers change by this much."""
        blocks = zip(self.roots, gradients, split_like(change @ self.rows, gradients), strict=True)
        return [-R @ (R.T @ G + added) for R, G, added in blocks]


def _snapped(program: HingeProgram, lam: Array, residuals: Array) -> Array:
    """Of a multiplier and its hinge's slack, an interior point leaves the lesser just above 0."""
    shifted = lam + np.minimum(program.weights, lam.max()) * residuals
    return np.where(shifted <= 0, 0.0, np.where(shifted >= program.weights, program.weights, lam))


def _doubtful(
    program: HingeProgram, factors: Sequence[Array], lam: Array, residuals: Array
) -> Indices | None:
    """The hinges whose multipliers the next step may change. None if they are too many."""
    unknowns = sum(F.size for F in factors)
    room = min(MOST_HINGES, JACOBIAN_ENTRIES // max(unknowns, 1))
    unsettled = lam != program.weights * (residuals > 0)
    if np.count_nonzero(unsettled) > room:
        return None
    distance = np.where(unsettled, -1.0, np.where(program.weights > 0, np.abs(residuals), np.inf))
    spare = min(unknowns, 100) + 20  # in case the point is further off than it should be
    return smallest(distance, min(int(np.count_nonzero(distance < NEAR)) + spare, room))


def _step(
    part: WorkingSet, factors: list[Array], own: Array, guess: Array, damping: float
) -> tuple[list[Array], Array]:
    """New factors, and new multipliers of the whole."""
    lam = np.append(own, part.weights[-1])
    caps = part.weights[:-1]
    slacks = part.slack(lam)
    unit = part.slack_unit(factors, lam)
    factors = _reshaped(factors, slacks, unit)
    model = Linearisation(part.hinges, slacks, factors, damping * unit)
    gradients = [S @ F for S, F in zip(slacks, factors, strict=True)]
    # A hinge costs less on one side of its kink; for a hard constraint, that is the only side.
    margins = _margin(part) * np.abs(part.offsets[:-1]) * (own < caps / 4)
    residuals = part.hinges.forward(factors) - part.offsets[:-1] + margins
    descent = model.excess_after(gradients, residuals)
    # Where the multipliers are not unique, noise would send them to a corner where S is not PSD.
    # A proximal term of the error's size holds them back (stabilised SQP).
    error = np.abs(residuals[(guess > 0) & (guess < caps)]).max(initial=0.0)
    matrix = model.matrix + np.diag(error / np.minimum(caps, own.max(initial=0.0) or 1.0))
    lam[:-1], change = box_minimum(matrix, descent, own, caps, guess)
    moves = model.moves(gradients, change)
    return [F + move for F, move in zip(factors, moves, strict=True)], part.spread(lam)


def _margin(part: WorkingSet) -> float:
    """What rounding M, and raising its diagonal to prove it PSD, can add to a residual."""
    side = max(part.hinges.sides)
    return EPSILON * (32 + 2 * side * (side + 4))


def _reshaped(factors: Sequence[Array], slacks: Sequence[Array], unit: float) -> list[Array]:
    """Drop the columns that the slack outweighs, and add one where it is negative beyond them."""
    size = sum(np.vdot(F, F) for F in factors) or 1.0
    reshaped = []
    for F, S in zip(columns.surviving(factors, slacks, unit, FAINT), slacks, strict=True):
        values, vectors = columns.spectrum_beyond(F, S / unit)
        wanted = values < -100 * EPSILON
        fresh = vectors[:, wanted] * np.sqrt(size * np.minimum(-values[wanted], NEAR))
        reshaped.append(np.hstack([F, fresh]))
    return reshaped


def _estimated_gap(
    part: WorkingSet, factors: Sequence[Array], lam: Array, residuals: Array
) -> float:
    """The complementarity terms of objective - bound, and what repairing the dual would cost."""
    whole = part.whole
    error = float((whole.weights * (residuals > 0) - lam) @ residuals)
    size = sum(np.vdot(F, F) for F in factors) or 1.0
    for S, F in zip(part.slack(np.append(lam[part.rows], part.weights[-1])), factors, strict=True):
        error += abs(np.vdot(S @ F, F)) + max(-np.linalg.eigvalsh(S)[0], 0.0) * size
    return error / (whole.objective(factors, residuals) or 1.0)

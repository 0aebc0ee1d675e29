"""The last digits of a hinge program: Newton's method on its optimality conditions.

With N_k = F_k F_k' of the optimum's rank, they are S_k(lam) F_k = 0, and an excess of zero for
each hinge whose multiplier lies inside (0, c). A step solves their linearisation with lam kept
in [0, c] (sequential quadratic programming), so it finds those hinges as it goes.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import lapack

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.hinges import PairHinges
from cvxmetric.formulations.operators.psd import EPSILON
from cvxmetric.solvers.hinge.restriction import Restriction, smallest
from cvxmetric.solvers.hinge.whitening import Whitened
from cvxmetric.solvers.solver import Iterate

MOST_STEPS = 30  # a healthy run takes 3 to 6, and a column that must grow doubles in each
PATIENCE = 6  # steps without a better gap
SETTLED = 1e-13  # a gap from which no step gains anything that rounding would keep
PROMISING = 1e-9  # above this, the interior-point method's own answer may be as good
DAMPING = 1e-6  # the Hessian's floor: each step gains six digits, and the system keeps ten
LEAST_DAMPING = 1e-10  # for flat optima, along which the steps crawl
FAINT = 1e-6  # a column's share of N over its slack; a needless one above this dies in a step
NEAR = 1e-4  # of the largest offset: how far an excess moves from a gap of 1e-6
JACOBIAN_ENTRIES = 1 << 25  # 256 MiB
MOST_HINGES = 2500  # in one step: 0.1 s a factorisation
PIVOT_FLOPS = 2e10  # for one step's pivots together: about a second


@dataclass(frozen=True, eq=False)
class Finished:
    """The best point of a finish, in the whitened program's units."""

    factors: list[Array]
    lam: Array
    gap: float  # an estimate, for steering only


def finish(
    space: Whitened, factors: Sequence[Array], lam: Array
) -> Generator[Iterate, None, Finished]:
    """Take a point within about 1e-5 of the optimum to the limit of float64.

    `factors` and `lam`, which has one entry for every hinge, are in the units of `space`. Each
    step yields; a step that may be the last yields a `Candidate`. It ends within `MOST_STEPS`,
    also where the point was too rough or the optimum too degenerate for it to gain anything.
    """
    whole, factors = space.program, list(factors)
    best, idle, part = Finished(factors, lam, np.inf), 0, None
    excess = whole.operator.forward(factors) - whole.offsets
    guess, damping = _snapped(whole, lam, excess), DAMPING
    for _ in range(MOST_STEPS):
        rows = _doubtful(whole, factors, guess, excess)
        if rows is None:
            break
        part = Restriction.of(whole, rows, excess > 0, part)
        factors, lam = _step(part, factors, lam[part.rows], guess[part.rows], damping)
        guess, excess = lam, whole.operator.forward(factors) - whole.offsets
        gap = _estimated_gap(part, factors, lam, excess)
        idle = 0 if gap < best.gap / 2 else idle + 1
        if best.gap / 10 < gap < 2 * best.gap:
            damping = max(damping / 30, LEAST_DAMPING)
        improved = gap < best.gap
        if improved:
            best = Finished(factors, lam, gap)
        answer = partial(space.candidate, best.factors, best.lam)
        yield answer() if improved and gap < PROMISING else answer
        if best.gap < SETTLED or idle >= (1 if best.gap < PROMISING / 100 else PATIENCE):
            break
    if best.gap >= PROMISING:
        yield space.candidate(best.factors, best.lam, steps=0)
    return best


class Linearisation:
    """How the factors and some hinges' excesses answer to a change in those hinges' multipliers.

    The Hessian in F_k is S_k, which vanishes on the optimum's range. Its floor keeps the step
    short along rotations of F_k, and along the optima where there are many.
    """

    def __init__(
        self, hinges: PairHinges, slacks: Sequence[Array], factors: Sequence[Array], floor: float
    ) -> None:
        spectra = [np.linalg.eigh(S) for S in slacks]
        self.roots = [V / np.sqrt(np.abs(e) + floor) for e, V in spectra]  # of the inverse Hessian
        self.rows = []  # A_p F_k, in those bases
        for block, R, F in zip(hinges.blocks, self.roots, factors, strict=True):
            vectors = block.vectors(slice(None))
            products = (vectors @ R).transpose(0, 2, 1) @ (vectors @ F)
            self.rows.append(hinges.mixing @ products.reshape(len(vectors), F.size))
        self.matrix = 2 * sum((J @ J.T for J in self.rows), np.zeros((len(hinges),) * 2))
        # Duplicate hinges make it singular, and a hinge that no factor moves has a row of zeros.
        diagonal = np.diagonal(self.matrix)
        least = 1e-20 * (diagonal.max(initial=0.0) or 1.0)
        np.fill_diagonal(self.matrix, diagonal * (1 + 64 * EPSILON) + least)

    def excess_after(self, gradients: Sequence[Array], excess: Array) -> Array:
        """The excess after a step with lam fixed, given the S_k F_k. `matrix` lowers it by lam."""
        blocks = zip(self.rows, self.roots, gradients, strict=True)
        return excess - 2 * sum(J @ (R.T @ G).ravel() for J, R, G in blocks)

    def moves(self, gradients: Sequence[Array], change: Array) -> list[Array]:
        """The step in each factor when the multipliers change by this much."""
        blocks = zip(self.rows, self.roots, gradients, strict=True)
        return [-R @ (R.T @ G + (change @ J).reshape(G.shape)) for J, R, G in blocks]


def slack_unit(program: HingeProgram, factors: Sequence[Array], lam: Array) -> float:
    """The size of the terms that cancel in S_k on the range of F_k."""
    cost = sum(np.vdot(C @ F, F) for C, F in zip(program.costs, factors, strict=True))
    size = sum(np.vdot(F, F) for F in factors)
    return float((cost + lam @ np.abs(program.offsets)) / size) if size else 1.0


def _snapped(program: HingeProgram, lam: Array, excess: Array) -> Array:
    """Of a multiplier and its hinge's slack, an interior point leaves the lesser just above 0."""
    shifted = lam + np.minimum(program.weights, lam.max()) * excess
    return np.where(shifted <= 0, 0.0, np.where(shifted >= program.weights, program.weights, lam))


def _doubtful(
    program: HingeProgram, factors: Sequence[Array], lam: Array, excess: Array
) -> Indices | None:
    """The hinges whose multipliers the next step may change. None if they are too many."""
    unknowns = sum(F.size for F in factors)
    room = min(MOST_HINGES, JACOBIAN_ENTRIES // max(unknowns, 1))
    unsettled = lam != program.weights * (excess > 0)
    if np.count_nonzero(unsettled) > room:
        return None
    distance = np.where(unsettled, -1.0, np.where(program.weights > 0, np.abs(excess), np.inf))
    spare = min(unknowns, 100) + 20  # in case the point is further off than it should be
    return smallest(distance, min(int(np.count_nonzero(distance < NEAR)) + spare, room))


def _step(
    part: Restriction, factors: list[Array], own: Array, guess: Array, damping: float
) -> tuple[list[Array], Array]:
    """New factors, and new multipliers of the whole."""
    lam, caps = np.append(own, part.weights[-1]), part.weights[:-1]
    slacks, unit = part.slack(lam), slack_unit(part.whole, factors, part.spread(lam))
    factors = _reshaped(factors, slacks, unit)
    model = Linearisation(part.hinges, slacks, factors, damping * unit)
    gradients = [S @ F for S, F in zip(slacks, factors, strict=True)]
    # A hinge costs less on one side of its kink; for a hard constraint, that is the only side.
    margins = _margin(part) * np.abs(part.offsets[:-1]) * (own < caps / 4)
    excess = part.hinges.forward(factors) - part.offsets[:-1] + margins
    descent = model.excess_after(gradients, excess)
    # Where the multipliers are not unique, noise would send them to a corner where S is not PSD.
    # A proximal term of the residual's size holds them back (stabilised SQP).
    residual = np.abs(excess[(guess > 0) & (guess < caps)]).max(initial=0.0)
    matrix = model.matrix + np.diag(residual / np.minimum(caps, own.max(initial=0.0) or 1.0))
    lam[:-1], change = _box_minimum(matrix, descent, own, caps, guess)
    moves = model.moves(gradients, change)
    return [F + move for F, move in zip(factors, moves, strict=True)], part.spread(lam)


def _margin(part: Restriction) -> float:
    """What rounding M, and raising its diagonal to prove it PSD, can add to an excess."""
    side = max(part.hinges.sides)
    return EPSILON * (32 + 2 * side * (side + 4))


def _reshaped(factors: Sequence[Array], slacks: Sequence[Array], unit: float) -> list[Array]:
    """Drop the columns that the slack outweighs, and add one where it is negative beyond them."""
    size = sum(np.vdot(F, F) for F in factors) or 1.0
    reshaped = []
    for F, S in zip(factors, slacks, strict=True):
        left, lengths, _ = np.linalg.svd(F, full_matrices=False)
        curvature = np.sum(left * (S @ left), axis=0) / unit
        alive = lengths**2 / size > np.maximum(FAINT * curvature, EPSILON)
        rest = np.linalg.qr(left[:, alive], mode="complete")[0][:, alive.sum() :]
        values, vectors = np.linalg.eigh(rest.T @ S @ rest / unit)
        wanted = values < -100 * EPSILON
        fresh = rest @ vectors[:, wanted] * np.sqrt(size * np.minimum(-values[wanted], NEAR))
        reshaped.append(np.hstack([left[:, alive] * lengths[alive], fresh]))
    return reshaped


def _box_minimum(
    Q: Array, descent: Array, start: Array, caps: Array, guess: Array
) -> tuple[Array, Array]:
    """Minimise d'Q d / 2 - descent'd with 0 <= start + d <= caps. Returns start + d, and d.

    A primal active-set method from `guess`. d is kept apart: Q magnifies the sum's rounding.
    """
    low, high, change = -start, caps - start, guess - start
    free, scale, flops = (guess > 0) & (guess < caps), np.sqrt(np.diagonal(Q)), 0.0
    for _ in range(4 * len(start)):
        rows = np.flatnonzero(free)
        flops += len(rows) ** 3 / 3 + 50 * Q.size
        if len(rows):
            factor, failed = lapack.dpotrf(Q[np.ix_(rows, rows)], lower=True, clean=False)
            if failed or flops > PIVOT_FLOPS:
                break
            step = lapack.dpotrs(factor, (descent - Q @ change)[rows], lower=True)[0]
            bounds = np.where(step < 0, low[rows], high[rows])
            reach = np.divide(bounds - change[rows], step, out=np.ones(len(rows)), where=step != 0)
            first = reach.argmin()
            change[rows] += min(reach[first], 1.0) * step
            if reach[first] < 1:
                change[rows[first]], free[rows[first]] = bounds[first], False
                continue
        remaining = descent - Q @ change
        noise = 4 * EPSILON * (1 + scale * (scale @ np.abs(change)))
        gain = np.where(free, 0.0, np.where(change == low, remaining, -remaining) - noise) / scale
        if gain.max() <= 0:
            break
        free[gain.argmax()] = True
    return np.where(change == high, caps, np.clip(start + change, 0, caps)), change


def _estimated_gap(part: Restriction, factors: Sequence[Array], lam: Array, excess: Array) -> float:
    """The complementarity terms of objective - bound, and what repairing the dual would cost."""
    whole = part.whole
    cost = float(sum(np.vdot(C @ F, F) for C, F in zip(whole.costs, factors, strict=True)))
    hinges = float(whole.weights @ np.maximum(excess, 0))
    error = float((whole.weights * (excess > 0) - lam) @ excess)
    size = sum(np.vdot(F, F) for F in factors) or 1.0
    for S, F in zip(part.slack(np.append(lam[part.rows], part.weights[-1])), factors, strict=True):
        error += abs(np.vdot(S @ F, F)) + max(-np.linalg.eigvalsh(S)[0], 0.0) * size
    return error / ((cost + hinges) or 1.0)

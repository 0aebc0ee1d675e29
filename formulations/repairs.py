"""Repairs that the problems share. They only propose: the kernel checks what they return.

A point is moved into the PSD cone, and a dual is scaled down until its slack is PSD.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.psd import psd_factor, signed_factors, symmetrised
from cvxmetric.proof import rational
from cvxmetric.proof.ball import UNIT, Ball
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.definite import Pencil, cholesky_error, gram, is_psd, margin
from cvxmetric.proof.hinges import HingeDual
from cvxmetric.proof.pairs import ORDINARY, Precision
from cvxmetric.proof.verdict import REFUSED, Bound

NEGLIGIBLE = 1e-100  # of a dual's largest entry: a multiple of anything smaller might underflow
FEW = 100  # hinges, whose exact slack takes milliseconds
CAUTIONS = (1.5, 8.0, 100.0)  # times a proof's margin: an eigenvalue has rounding of its own
SMALL_SIDE = 6  # an exact test of this size costs no more than the NumPy calls around it


def nearest_psd(matrix: Array, exactly: bool = False) -> Array:
    """The projection on the PSD cone, with the diagonal raised until that is proved.

    It is raised by about d^2 roundings, or with `exactly` by as few as will do.
    """
    if not matrix.any():
        return np.zeros(matrix.shape)
    matrix = symmetrised(matrix)
    exactly = len(matrix) <= (rational.LARGEST_SIDE if exactly else SMALL_SIDE)
    raised = _raised(matrix, exactly)
    if raised is not None:
        return raised
    # The balanced factor keeps small columns, but is no projection of an indefinite matrix.
    factor, negative = signed_factors(matrix)
    projected = gram(psd_factor(matrix) if negative.size else factor)
    raised = _raised(projected, exactly) if projected.any() else None
    return projected if raised is None else raised


def _raised(matrix: Array, exactly: bool) -> Array | None:
    """The matrix, with a larger diagonal if rounding alone keeps it from the cone."""
    used = np.flatnonzero(matrix.any(axis=0))
    part = matrix[np.ix_(used, used)]
    enough = 2 * cholesky_error(len(used))
    if is_psd(Ball(part)):
        return matrix
    if not (np.isfinite(part).all() and is_psd(Ball(_with_diagonal_raised(part, enough)))):
        return None
    shares = [0.0, *(2 * UNIT * 4**k for k in range(6))] if exactly else []
    for share in (share for share in shares if share < enough):
        if is_psd(rational.matrix(_with_diagonal_raised(part, share))):
            return _with_diagonal_raised(matrix, share)
    return _with_diagonal_raised(matrix, enough)


def _with_diagonal_raised(matrix: Array, share: float) -> Array:
    raised = matrix.copy()
    raised.flat[:: len(matrix) + 1] *= 1 + share
    return raised


def largest_step(pencil: Pencil, most: float = 1.0) -> tuple[float, float]:
    """A t <= most at which the pencil is proved PSD, or 0; and the t that rounding may hide."""
    if most == 1 and pencil.is_psd_at(1.0):
        return 1.0, 1.0
    if pencil.balls is None:
        return 0.0, 0.0
    base, change = pencil.balls
    hoped = _boundary(base, change, 0.0, most) or most
    for caution in CAUTIONS:
        step = _boundary(base, change, caution, most)
        if step and pencil.is_psd_at(step):
            return step, max(hoped, step)
    return 0.0, hoped


def _boundary(base: Ball, change: Ball, caution: float, most: float) -> float:
    """Where base + t change turns singular, once each has lost `caution` times its margin."""
    side = len(base.mid)
    checkpoint(4 * side**3)
    first, second = (M.mid - np.diag(caution * margin(M)) for M in (base, change))
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        return 0.0
    try:
        ratios = linalg.eigvalsh(-second, first, check_finite=False, driver="gv")
    except linalg.LinAlgError:
        return 0.0
    worst = ratios[-1] + caution * side * UNIT * np.abs(ratios).max()
    return min(1 / worst, most) if worst > 0 else most * math.isfinite(most)


def best_multiple(
    duals: Callable[[Precision], Iterable[HingeDual]],
    precisions: Iterable[Precision],
    accuracy: float,
) -> Bound:
    """The best bound from multiples of these duals, in as low a precision as will do.

    Either a whole dual is scaled, or only its far pairs' multipliers. That loses far less where
    the near and the far sums nearly cancel, and dwarf the cost.
    """
    best = REFUSED
    hoped = math.inf
    count = 0
    for precision in precisions:
        is_ordinary = best.value >= hoped - ORDINARY * abs(hoped)
        if precision is Precision.EXACT and count > FEW and is_ordinary:
            break
        hoped = -math.inf
        for dual in duals(precision):
            count = len(dual.lam)
            has_near_pairs = dual.is_far is not None and dual.lam[~dual.is_far].any()
            for far_only in (False, True) if has_near_pairs else (False,):
                steps = [largest_step(pencil) for pencil in dual.pencils(far_only)]
                step, unproved = np.min(steps, axis=0)
                found = dual.bound(step, far_only)
                best = max(best, found, key=lambda bound: bound.value)
                if step >= 1 - accuracy and not far_only:
                    return best
                if unproved > step * (1 + accuracy / 4):
                    found = dual.value_if_feasible(unproved, far_only)
                hoped = max(hoped, found.value)
        if not hoped - best.value > accuracy * abs(hoped):
            break
    return best


def largest_share(holds: Callable[[float], object]) -> float:
    """Nearly the largest t <= 1 that `holds`, if smaller ones do too; otherwise 0."""
    if holds(1.0):
        return 1.0
    fails, passes = -53.0, 75.0  # t = 1 / (1 + 2^k), so that both t and 1 - t are found to 3%
    share = 0.0
    while passes - fails > 0.04:
        middle = (fails + passes) / 2
        if holds(t := 1 / (1 + 2**middle)):
            passes, share = middle, t
        else:
            fails = middle
    return share

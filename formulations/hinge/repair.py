"""What the M-step proposes to its checks: which figures to recompute, and a feasible dual."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.psd import psd_factor, symmetrised
from cvxmetric.formulations.repairs import FEW, best_multiple, nearest_psd
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.proof import rational
from cvxmetric.proof.ball import UNIT, Ball
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.definite import margin
from cvxmetric.proof.hinges import HingeDual, Slack
from cvxmetric.proof.pairs import ORDINARY, Precision
from cvxmetric.proof.rational import fmpq_mat
from cvxmetric.proof.step import Step
from cvxmetric.proof.verdict import REFUSED, Bound

RESTORABLE = 1e-5  # a larger relative violation passes no usual tolerance, so needs no witness


def enclose(step: Step, M: Array, accuracy: float, unit: float) -> tuple[Ball, float]:
    """The objective and the violation. Residuals whose rounding would show are made exact."""
    residuals = step.residuals(M)
    r = residuals.values
    if step.is_hard:
        surely = r.lower.max(initial=0.0)
        allowed = accuracy * max(surely, unit) if surely else 0.0
        is_vague = (r.upper > surely) & ~(r.rad <= allowed)
    else:
        value = step.objective(residuals)
        if value.is_within(accuracy if len(r.mid) <= FEW else max(accuracy, ORDINARY)):
            return value, step.violation(residuals)
        allowed = accuracy * max(value.lower, -value.upper, 0.0) / (2 * len(r.mid) + 1)
        is_vague = ~(step.costs(residuals).rad <= allowed) & (r.rad > 0)
    residuals = step.recomputed(residuals, np.flatnonzero(is_vague))
    return step.objective(residuals), step.violation(residuals)


def best_bound(
    step: Step, penalties: Sequence[Penalty], lam: Array, Zs: list[Array], accuracy: float
) -> Bound:
    """From multiples of an admissible guess, before which a penalty may take up the deficit."""
    if not (lam.any() or any(Z.any() for Z in Zs)):  # that is the bound which needs no dual
        return REFUSED
    if not penalties and step.loss.one_sided and not lam @ (step.labels * step.b()) < 0:
        return REFUSED
    choices = [Zs]

    def duals(precision: Precision) -> Iterator[HingeDual]:
        of_pairs = step.dual(lam, precision)
        if of_pairs is None:
            return
        given = of_pairs.completed(Zs)
        yield given
        if penalties and precision is Precision.PLAIN:
            choices.extend(_absorbing(penalties, Zs, given.slacks[0], len(step.pairs.views)))
        yield from map(of_pairs.completed, choices[1:])

    return best_multiple(duals, step.pairs.precisions(int(np.count_nonzero(lam))), accuracy)


def _absorbing(
    penalties: Sequence[Penalty], Zs: list[Array], slack: Slack, views: int
) -> Iterator[list[Array]]:
    """The Z_j, with the slack's negative part added to each of them in turn."""
    whole = (slack.cost + slack.near - slack.far) / views
    shortfall = np.diag(4 * margin(whole)) - whole.mid
    if np.isfinite(shortfall).all():
        deficit = psd_factor(shortfall)
        for j, penalty in enumerate(penalties):
            yield [*Zs[:j], penalty.admissible(Zs[j] + deficit @ deficit.T), *Zs[j + 1 :]]


def shifted_into_cone(matrix: Array) -> Array:
    """PSD by a larger diagonal alone, which keeps what a constraint asks of the other entries."""
    matrix = symmetrised(matrix)
    values = np.linalg.eigvalsh(matrix)
    shift = max(-values[0], 0.0) + 1e-13 * values[-1]
    return nearest_psd(matrix + np.diag(shift * matrix.any(axis=0)))


def on_the_face(step: Step, M: Array) -> tuple[rational.Matrix, rational.Matrix] | None:
    """(N, core) with N core N' near M, where some pairs must be exactly at distance zero.

    That leaves no interior. The columns of N span the exact null space of those pairs, and the
    core is scaled so that the dissimilar pairs are far enough (facial reduction).
    """
    pairs = step.pairs
    b = step.b()
    counts = step.counts()
    joined = np.flatnonzero(counts & (step.labels > 0) & (b == 0))
    is_small = pairs.side <= 2 * rational.LARGEST_SIDE and pairs.can_be_exact(10 * len(b))
    if not (len(joined) and is_small and M.any()):
        return None
    checkpoint(rational.FLOPS_A_PRODUCT * len(joined) * pairs.side**2)
    differences = rational.scaled(*pairs.take(joined).exact_differences(slice(None)))
    kernel, nullity = differences.numer_denom()[0].nullspace()
    if not nullity:
        return None
    columns = kernel.transpose().tolist()[:nullity]
    N = fmpq_mat([[rational.number(int(v)) / max(map(abs, own)) for v in own] for own in columns])
    basis = rational.enclosure(N).mid.T
    factor = linalg.lstsq(basis, psd_factor(M))[0]
    apart = np.flatnonzero(counts & (step.labels < 0) & (b > 0))
    distances = pairs.take(apart).forms((basis @ factor) @ (basis @ factor).T)
    stretch = (b[apart] * len(pairs.views) / (distances.mid - 4 * distances.rad)).max(initial=0.0)
    if not 0 < stretch < math.inf:
        return None
    root = rational.matrix(factor)
    return N.transpose(), root * root.transpose() * rational.number(stretch * (1 + 64 * UNIT))

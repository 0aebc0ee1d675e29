"""The columns of thin factors N_k = F_k F_k': the first ones, and which to drop and to add.

A stationary F has S F = 0 for the dual slack S. It is optimal only if S is PSD as well, and an
eigenvector with a negative eigenvalue is a column that lowers the objective (Journee, Bach, Absil
and Sepulchre, 2010).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.psd import EIGH_FLOPS, EPSILON
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.solvers.hinge.descent import Curvature
from cvxmetric.solvers.hinge.lagrangian import State
from cvxmetric.solvers.hinge.working_set import WorkingSet

FIRST_RANK = 8  # optima of real M-steps have a rank of 3 to 8
DEAD = 0.01  # a column's share of the trace over its slack, below which it is dropped
LEAST_ADDED = 4  # a factor may gain so many columns at once, or double
MOST_BACKTRACKS = 6  # each divides the new columns' share by 8


def freedom(factors: Sequence[Array]) -> int:
    """The dimension of the matrices of these ranks, which bounds the hinges on their kink."""
    return sum(F.shape[1] * (2 * len(F) - F.shape[1] + 1) // 2 for F in factors)


def first_factors(part: WorkingSet) -> list[Array]:
    """The directions in which the objective falls fastest while every hinge is active.

    Their common length is the best among powers of two.
    """
    checkpoint(EIGH_FLOPS * sum(len(C) ** 3 for C in part.costs))
    factors = [np.linalg.eigh(S)[1][:, :FIRST_RANK] for S in part.slack(part.weights)]
    values = part.forward(factors)
    cost = part.whole.factored_cost(factors)
    scales = 2.0 ** np.arange(-3, 5) / (np.abs(values).mean() or 1.0)
    losses = [part.weights @ part.whole.loss.value(t * values - part.offsets) for t in scales]
    return [F * math.sqrt(scales[np.argmin(scales * cost + losses)]) for F in factors]


def surviving(
    factors: Sequence[Array], slacks: Sequence[Array], unit: float, dead: float
) -> list[Array]:
    """The factors with orthogonal columns, less those that the slack outweighs.

    A column goes if its share of the trace is below `dead` times its slack, in this unit.
    """
    size = sum(np.vdot(F, F) for F in factors) or 1.0
    kept = []
    for F, S in zip(factors, slacks, strict=True):
        axes, lengths, _ = np.linalg.svd(F, full_matrices=False)
        prices = np.sum(axes * (S @ axes), axis=0) / unit
        is_alive = lengths**2 / size > np.maximum(dead * prices, EPSILON)
        kept.append((axes * lengths)[:, is_alive])
    return kept


def spectrum_beyond(factor: Array, slack: Array) -> tuple[Array, Array]:
    """The rising eigenvalues and the eigenvectors of the slack, off the factor's range."""
    checkpoint(2 * EIGH_FLOPS * len(slack) ** 3)
    rest = np.linalg.qr(factor, mode="complete")[0][:, factor.shape[1] :]
    values, vectors = np.linalg.eigh(rest.T @ slack @ rest)
    return values, rest @ vectors


def revised(state: State, curvature: Curvature) -> list[Array]:
    """The factors without dead columns, and with a projected gradient step in N off their range."""
    kept = surviving(state.factors, state.slacks, curvature.unit, DEAD)
    # The slack is known no better than it vanishes on the factors.
    noise = float(np.linalg.norm(state.gradient) / (2 * np.linalg.norm(state.x) or 1.0))
    noise = max(noise, 100 * EPSILON * curvature.unit)
    fresh = []
    for F, S in zip(kept, state.slacks, strict=True):
        values, vectors = spectrum_beyond(F, S)
        wanted = np.flatnonzero(values < min(0.1 * values.min(initial=0.0), -noise))
        wanted = wanted[: max(F.shape[1], LEAST_ADDED)]
        fresh.append(vectors[:, wanted] * np.sqrt(-values[wanted]))
    slope = sum(float(np.sum(np.sum(D * D, axis=0) ** 2)) for D in fresh)
    if not slope:
        return kept

    def with_fresh(factors: Sequence[Array], t: float) -> list[Array]:
        return [np.hstack([F, math.sqrt(t) * D]) for F, D in zip(factors, fresh, strict=True)]

    # The model's minimum along the step, but at most a tenth of the trace.
    t = 0.1 * (float(state.x @ state.x) or 1.0) / sum(float(np.vdot(D, D)) for D in fresh)
    t = min(t, slope / (curvature.along(fresh) or EPSILON))
    for _ in range(MOST_BACKTRACKS):
        if state.function.at(with_fresh(state.factors, t)).value <= state.value - t * slope / 4:
            break
        t /= 8
    return with_fresh(kept, t)

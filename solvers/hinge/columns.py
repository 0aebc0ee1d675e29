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
from cvxmetric.solvers.hinge.lagrangian import State
from cvxmetric.solvers.hinge.working_set import WorkingSet

FIRST_RANK = 8  # optima of real M-steps have a rank of 3 to 8
DEAD = 0.01  # a column's share of the trace over its slack, below which it is dropped
LEAST_ADDED = 4  # a factor may gain so many columns at once, or double
# A new column's share of the trace, over the root of the relative error. A line search would give
# it far less, as it does not let the other columns make room.
FRESH = 0.03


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


def revised(state: State) -> list[Array]:
    """The factors without dead columns, and with new ones where the slack is most negative."""
    part = state.function.part
    unit = part.slack_unit(state.factors, part.weights * state.slopes)
    kept = surviving(state.factors, state.slacks, unit, DEAD)
    # The slack is known little better than it vanishes on the factors.
    trace = float(state.x @ state.x) or 1.0
    noise = max(
        0.05 * float(np.linalg.norm(state.gradient)) / math.sqrt(trace), 100 * EPSILON * unit
    )
    spectra = list(map(spectrum_beyond, kept, state.slacks))
    lowest = min(values.min(initial=0.0) for values, _ in spectra)
    error = min(abs(state.errors.sum() + state.stationarity), 1.0)  # rounding can flip its sign
    largest = FRESH * math.sqrt(error) * trace

    factors = []
    for F, (values, vectors) in zip(kept, spectra, strict=True):
        wanted = np.flatnonzero(values < min(0.1 * values.min(initial=0.0), -noise))
        wanted = wanted[: max(F.shape[1], LEAST_ADDED)]
        fresh = vectors[:, wanted] * np.sqrt(largest * values[wanted] / lowest)
        factors.append(np.hstack([F, fresh]))
    return factors

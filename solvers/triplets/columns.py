"""Choosing the columns of thin factors, in a program whose costs are the identity."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.solvers.hinge.restriction import sample_rows

FIRST_RANK = 24  # above the usual optimal rank, as dropping columns is cheaper than adding
NEW_COLUMNS = 8  # the most that a block gains in a round, if its own span the worst directions
SAMPLED_HINGES = 10_000  # enough for a start


def first_factors(program: HingeProgram, unit: float) -> list[Array]:
    """The directions of steepest descent from zero, at the best length, on a sample of hinges."""
    count = len(program.offsets)
    rows = sample_rows(count, SAMPLED_HINGES)
    hinges, offsets = program.operator.take(rows), program.offsets[rows]
    weights = program.weights[rows] * count / len(rows)
    slopes = hinges.adjoint(weights * (offsets < 0))
    factors = [np.linalg.eigh(G)[1][:, :FIRST_RANK] for G in slopes]
    values, trace = hinges.forward(factors), sum(F.shape[1] for F in factors)
    scales = 2.0 ** np.arange(-4, 12) * unit / (np.abs(values).mean() or 1.0)
    costs = [t * trace + weights @ np.maximum(t * values - offsets, 0) for t in scales]
    return [F * math.sqrt(scales[np.argmin(costs)]) for F in factors]


def renewed(
    factors: Sequence[Array], spectra: Sequence[tuple[Array, Array]], gap: float
) -> list[Array]:
    """Drop columns that have died, and add short ones where the dual slack is negative.

    `spectra` are the slacks' eigenvalues and vectors. What counts as short shrinks with the gap.
    """
    shapes = [np.linalg.svd(F, full_matrices=False)[:2] for F in factors]
    longest = max(lengths.max(initial=0.0) for _, lengths in shapes) or 1.0
    short = longest * min(1.0, math.sqrt(10 * max(gap, 1e-16)))
    worst = min(0.0, *(values[0] for values, _ in spectra))
    renewed = []
    for (left, lengths), (values, vectors) in zip(shapes, spectra, strict=True):
        alive = lengths > 0.01 * short
        kept, wanted = left[:, alive], vectors[:, values < 0.1 * worst]
        wanted = wanted[:, : len(lengths) + NEW_COLUMNS]
        fresh, novelty, _ = np.linalg.svd(wanted - kept @ (kept.T @ wanted), full_matrices=False)
        renewed.append(np.hstack([kept * lengths[alive], 0.1 * short * fresh[:, novelty > 0.5]]))
    return renewed

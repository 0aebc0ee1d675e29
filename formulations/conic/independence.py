"""Choosing the equations that the kernel is to prove independent, and solving them accurately."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.proof.ball import Ball
from cvxmetric.proof.conic.equations import Equations, gram_matrix, ldl, scaled
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.sparse import BallMatrix

DEPENDENT = 1e-11  # a smaller pivot of the Gram matrix may be rounding, and could not be proved
QR_DEPENDENT = 1e-14  # the same for a QR factorisation, which does not square the condition number
QR_FLOPS = 2e10  # about a second
MOST_FILL = 30  # times the entries, that the Gram matrix may have before long columns are left out
UNMET = 1e-7  # of the correction's terms: an implied row is left with far less
CORRECTIONS = 2  # each gains at least five digits

Solve = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class System:
    """Equations M v = r, of which those that the proposal names are independent."""

    matrix: BallMatrix
    proposal: Equations  # in the numbers of the matrix's own rows
    least_change: Solve  # the v that meets the independent ones, given their r
    combinations: Callable[[], Array]  # for each implied row, its weights on the independent ones

    def correction(self, residual: Ball) -> Array:
        """A v that leaves far less than a rounding of the residual."""
        rows = self.proposal.independent
        change, part = np.zeros(self.matrix.shape[1]), self.matrix.mid[rows]
        for _ in range(CORRECTIONS if residual.mid[rows].any() else 0):
            change += self.least_change(residual.mid[rows] - part @ change)
        return change

    def among(self, numbers: Indices) -> Equations:
        """The proposal, for rows that have these numbers in a larger matrix."""
        named = ("independent", "implied", "support")
        return self.proposal._replace(**{n: numbers[getattr(self.proposal, n)] for n in named})

    def solved(self, residual: Ball, numbers: Indices) -> tuple[Array, Equations]:
        """`correction` and `among`, without the claim that rows are implied if they are not met.

        The kernel would refuse that claim too, but only after an exact elimination.
        """
        change, equations = self.correction(residual), self.among(numbers)
        part = self.matrix.mid[self.proposal.implied]
        left = residual.mid[self.proposal.implied] - part @ change
        weights = self.proposal.weights
        moved = np.abs(change[weights > 0] / weights[weights > 0]).max(initial=0.0)
        is_vague = residual.radii.max(initial=0.0) > UNMET * np.abs(residual.mid).max(initial=0.0)
        if is_vague or (np.abs(left) <= UNMET * moved * (abs(part) @ weights)).all():
            return change, equations
        return change, equations._replace(implied=numbers[:0])


def systems(matrix: BallMatrix, weights: Array) -> Iterator[System]:
    """One from the Gram matrix, and then, in case that took rows for dependent, one from QR."""
    counts = np.bincount(matrix.mid.indices, minlength=len(weights)) * (weights > 0)
    products = np.sum(counts.astype(float) ** 2)
    is_long = (counts > MOST_FILL) & (products > max(MOST_FILL * matrix.mid.nnz, 1e6))
    with suppress(np.linalg.LinAlgError):
        system = _by_gram(matrix, weights * ~is_long)
        if is_long.any() and len(system.proposal.implied):
            system = _by_gram(matrix, weights)
        yield system
    height, width = matrix.shape[0], int(np.count_nonzero(counts))
    if 0 < 4 * height * width * min(height, width) <= QR_FLOPS:
        with suppress(np.linalg.LinAlgError):
            yield _by_qr(matrix, weights)


def _by_gram(matrix: BallMatrix, weights: Array) -> System:
    G, row_units, column_units = scaled(matrix, weights)
    gram, kept = gram_matrix(G.mid), np.flatnonzero(np.diff(G.mid.indptr))
    solve: Solve = np.copy
    shift = 0.5
    if len(kept):
        kept, solve = (_dense_rows if isinstance(gram, np.ndarray) else _sparse_rows)(gram, kept)
        shift = min(_least_eigenvalue(solve, len(kept)) / 4, shift)
    rest, part = np.setdiff1d(np.arange(matrix.shape[0]), kept), G.mid[kept]

    def least_change(residual: Array) -> Array:
        return column_units * (solve(row_units[kept] * residual) @ part)

    def fitted(mixture: Array) -> Array:
        return solve(part @ (mixture @ G.mid[rest]))

    return _system(matrix, Equations(kept, weights, shift), least_change, fitted, row_units)


def _dense_rows(gram: Array, rows: Indices) -> tuple[Indices, Solve]:
    checkpoint(len(rows) ** 3 / 3)
    factor, pivots, rank, _ = linalg.lapack.dpstrf(gram[np.ix_(rows, rows)], tol=DEPENDENT)
    upper = np.asfortranarray(factor[:rank, :rank])
    return rows[pivots[:rank] - 1], partial(linalg.cho_solve, (upper, False), check_finite=False)


def _sparse_rows(gram: Any, rows: Indices) -> tuple[Indices, Solve]:
    for _ in range(4):
        part = gram[rows][:, rows] if len(rows) < gram.shape[0] else gram
        factors = ldl(
            part + 1e-16 * sparse.eye_array(len(rows)) + 1e-15 * sparse.diags_array(part.diagonal())
        )
        _, pivots, order = factors.factors()
        is_kept = np.empty(len(rows), dtype=bool)
        is_kept[order] = pivots > DEPENDENT
        if is_kept.all():
            return rows, factors.solve
        rows = rows[is_kept]
    raise np.linalg.LinAlgError("the rank is unclear")


def _least_eigenvalue(solve: Solve, count: int) -> float:
    """By inverse iteration, which is within a factor of two after a few steps."""
    v, growth = np.random.default_rng(0).normal(size=count), 1.0
    for _ in range(5):
        v = solve(v / np.linalg.norm(v))
        growth = float(np.linalg.norm(v))
    return 1 / growth if growth > 0 else 0.0


def _by_qr(matrix: BallMatrix, weights: Array) -> System:
    G, row_units, column_units = scaled(matrix, weights)
    used = np.unique(G.mid.indices)
    checkpoint(4 * G.shape[0] * len(used) * min(G.shape[0], len(used)))
    R, pivots = linalg.qr(G.mid[:, used].toarray().T, mode="r", pivoting=True)
    rank = int(np.count_nonzero(np.abs(np.diagonal(R)) > QR_DEPENDENT))
    kept, left = pivots[:rank], linalg.solve_triangular(R[:rank, :rank], np.eye(rank)).T
    rest, part = np.setdiff1d(np.arange(matrix.shape[0]), kept), G.mid[kept]
    orthonormal = left @ part

    def least_change(residual: Array) -> Array:
        return column_units * ((left @ (row_units[kept] * residual)) @ orthonormal)

    def fitted(mixture: Array) -> Array:
        return (orthonormal @ (mixture @ G.mid[rest])) @ left

    return _system(matrix, Equations(kept, weights, 0.25, left), least_change, fitted, row_units)


def _system(
    matrix: BallMatrix, proposal: Equations, least_change: Solve, fitted: Solve, units: Array
) -> System:
    """`fitted` gives the weights on the independent rows of a mixture of the others."""
    kept = proposal.independent
    rest = np.setdiff1d(np.arange(matrix.shape[0]), kept)
    if len(rest):
        shares = np.abs(fitted(np.random.default_rng(0).uniform(1, 2, len(rest))))
        support = kept[shares > 1e-13 * shares.max(initial=0.0)]
        proposal = proposal._replace(implied=rest, support=support)

    def combinations() -> Array:
        each = np.array([fitted(unit) for unit in np.eye(len(rest))]).reshape(len(rest), len(kept))
        return each * units[kept] / units[rest, None]

    return System(matrix, proposal, least_change, combinations)

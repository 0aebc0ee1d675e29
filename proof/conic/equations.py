"""Proofs that linear equations have an exact solution near a given point (lemma 14).

No float vector meets a set of equations exactly. But if they are independent, a change about as
small as the residual does. Further equations hold too if they are exact combinations of those.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import qdldl
from scipy import sparse
from scipy.sparse.csgraph import structural_rank

from cvxmetric.proof.ball import OUTWARD, TINY, UNIT, Array, Ball, Indices, gamma
from cvxmetric.proof.conic.folding import ExactRow
from cvxmetric.proof.deadline import checkpoint, interruptibly
from cvxmetric.proof.definite import is_psd
from cvxmetric.proof.rational import fmpq_mat
from cvxmetric.proof.sparse import BallMatrix, magnified

DENSE_SHARE = 0.05  # of a matrix's entries, from which a dense factorisation is the quicker
LONG_SHARE = 0.02  # of the same, from which a column's outer product is quicker in dense form
MOST_DENSE = 50_000_000  # entries: 400 MB
MOST_OPERATIONS = 3_000_000  # of an exact elimination, on 256 bits each: a few seconds
MOST_DENSE_OPERATIONS = 3e8  # of a dense one, on short numbers: a second or two
SMALLEST_SCALE = 2.0**-300  # so that no scaled entry of ordinary size underflows


class Equations(NamedTuple):
    """A proposal for the proof."""

    independent: Indices
    weights: Array  # about how far each unknown may move; zero fixes it
    shift: float  # a number below the least eigenvalue of their scaled Gram matrix
    left: Array | None = None  # a matrix that makes the scaled equations well conditioned
    implied: Indices = np.empty(0, dtype=np.intp)  # equations that follow from the `support`
    support: Indices = np.empty(0, dtype=np.intp)  # some of the independent ones


def scaled(matrix: BallMatrix, weights: Array) -> tuple[BallMatrix, Array, Array]:
    """(R M C, R, C), for powers of two C near the weights, and R that leave rows shorter than 1."""
    columns = np.where(weights > 0, _power_of_two(weights), 0.0)
    lengths = np.sqrt(matrix.largest.power(2) @ columns**2)
    rows = 0.5 / _power_of_two(lengths)
    parts = []
    for part in (matrix.mid, matrix.rad):
        factors = np.repeat(rows, np.diff(part.indptr)) * columns[part.indices]
        part = sparse.csr_array(
            (part.data * factors, part.indices, part.indptr), part.shape, copy=True
        )
        part.eliminate_zeros()
        parts.append(part)
    return BallMatrix(*parts), rows, columns


def _power_of_two(sizes: Array) -> Array:
    return np.clip(np.ldexp(0.5, np.frexp(sizes)[1]), SMALLEST_SCALE, 1 / SMALLEST_SCALE)


def solution_radii(matrix: BallMatrix, residual: Ball, proposal: Equations) -> Array | None:
    """Radii within which some e has matrix e = residual. None unless the rows are independent."""
    if not matrix.shape[0]:
        return np.zeros(matrix.shape[1])
    G, rows, columns = scaled(matrix, proposal.weights)
    right = residual * rows
    if proposal.left is not None:
        if proposal.left.shape != (len(rows),) * 2:
            return None
        dense = Ball(proposal.left) @ Ball(G.mid.toarray(), G.rad.toarray() + TINY)
        G = BallMatrix(sparse.csr_array(dense.mid), sparse.csr_array(dense.rad))
        right = Ball(proposal.left) @ right
    least = _least_singular_value(G, proposal.shift)
    if not least > 0:
        return None
    if residual.is_zero.all():
        return np.zeros(len(columns))
    is_touched = np.bincount(matrix.largest.indices, minlength=len(columns)) > 0
    return np.where(is_touched & (columns > 0), (right.norms() / least * columns).upper, 0.0)


def _least_singular_value(G: BallMatrix, shift: float) -> float:
    """A lower bound for every matrix in the ball, or 0."""
    if not (0 < shift < 1 and np.isfinite(G.mid.data).all()):
        return 0.0
    # Each entry of the Gram matrix is a sum of this many products (lemma 2).
    terms = int(np.diff(G.mid.indptr).max())
    error = gamma(terms + 2) * _norm_bound(abs(G.mid)) ** 2 + UNIT * shift + math.sqrt(TINY)
    gram = gram_matrix(G.mid)
    if isinstance(gram, np.ndarray):
        shifted = Ball(gram) - shift * np.eye(len(gram))
        error += 0.0 if is_psd(shifted) else math.inf
    else:
        error += gamma(1) * gram.diagonal().max()
        error += _factorisation_error(gram - shift * sparse.eye_array(gram.shape[0]))
    if not error < shift / 2:
        return 0.0
    return 0.7 * math.sqrt(shift) - _norm_bound(G.rad) - math.sqrt(TINY)  # 0.7 < sqrt(1 / 2)


def gram_matrix(matrix: sparse.csr_array) -> Any:
    """M M', as an array if it is nearly full."""
    height, width = matrix.shape
    products = np.bincount(matrix.indices, minlength=width).astype(float) ** 2  # of each column
    is_long = products > LONG_SHARE * height**2
    is_full = products.max(initial=0.0) > DENSE_SHARE * height**2 or 2 * is_long.sum() > width
    if is_full and height * max(height, is_long.sum()) <= MOST_DENSE:
        checkpoint(100 * products[~is_long].sum() + height**2 * is_long.sum())
        long, short = matrix[:, is_long].toarray(), matrix[:, ~is_long]
        return long @ long.T + (short @ short.T).toarray()
    checkpoint(100 * products.sum())
    gram = matrix @ matrix.T
    return gram.toarray() if gram.nnz > DENSE_SHARE * height**2 <= MOST_DENSE else gram


def _norm_bound(magnitudes: Any) -> float:
    """The 2-norm is at most the root of the largest row sum of M M'."""
    ones = np.ones(magnitudes.shape[0])
    sums = magnified(magnitudes, magnified(magnitudes.T, ones))
    return math.sqrt(sums.max()) * OUTWARD


def ldl(matrix: Any) -> Any:
    """L D L' of a sparse symmetric matrix, in a fill-reducing order and without pivoting."""
    upper = sparse.csc_matrix(sparse.triu(matrix, format="csc"))
    try:
        return interruptibly(lambda: qdldl.Solver(upper, upper=True), upper.nnz)
    except (RuntimeError, ValueError) as error:
        raise np.linalg.LinAlgError(str(error)) from None


def _factorisation_error(matrix: Any) -> float:
    """How far the matrix is from a PSD one, in the 2-norm (lemma 6)."""
    try:
        L, D, _ = ldl(matrix).factors()
    except np.linalg.LinAlgError:
        return math.inf
    if not (D > 0).all():
        return math.inf
    L = sparse.csr_array(abs(L)) + sparse.eye_array(len(D))
    terms = int(np.diff(L.indptr).max())
    sums = magnified(L, D * magnified(L.T, np.ones(len(D))))
    return float(gamma(terms + 6) * sums.max())


def has_rank_at_most(pattern: sparse.csr_array, rank: int) -> bool:
    """By the places of the entries alone."""
    return bool(structural_rank(sparse.csr_matrix(pattern)) <= rank)


def exact_rank(rows: Sequence[ExactRow]) -> float:
    """By sparse elimination, with the shortest row first. Infinite if that is too much work."""
    left = {number: dict(row) for number, row in enumerate(rows) if row}
    holders: dict[int, set[int]] = defaultdict(set)
    for number, row in left.items():
        for column in row:
            holders[column].add(number)
    queue = [(len(row), number) for number, row in left.items()]
    heapq.heapify(queue)
    rank, operations = 0, 0.0
    while queue:
        length, number = heapq.heappop(queue)
        if len(left.get(number, ())) != length:
            continue
        column = min(left[number], key=lambda k: len(holders[k]))
        work = length * (len(holders[column]) - 1)
        if work > 200 and length * len(holders[column]) > DENSE_SHARE * len(left) * len(holders):
            return rank + _dense_rank(list(left.values()), list(holders))
        operations += work * (1 + left[number][column].height_bits() / 256)
        if operations > MOST_OPERATIONS:
            return math.inf
        checkpoint()
        for changed in _eliminate(left, holders, number, column):
            heapq.heappush(queue, (len(left[changed]), changed))
        rank += 1
    return rank


def _eliminate(
    rows: dict[int, ExactRow], holders: dict[int, set[int]], number: int, column: int
) -> list[int]:
    """Take the pivot's row out, and clear its column from the others. Give those that remain."""
    pivot_row = rows.pop(number)
    pivot = pivot_row.pop(column)
    for k in pivot_row:
        holders[k].discard(number)
    others = holders.pop(column) - {number}
    for other in others:
        row = rows[other]
        factor = row.pop(column) / pivot
        for k, value in pivot_row.items():
            row[k] = row.get(k, 0) - factor * value
            holders[k].add(other)
            if not row[k]:
                del row[k]
                holders[k].discard(other)
        if not row:
            del rows[other]
    for k in pivot_row:
        if not holders[k]:
            del holders[k]
    return [other for other in others if other in rows]


def _dense_rank(rows: list[ExactRow], columns: list[int]) -> float:
    """FLINT's work grows about as the square of the entries' length."""
    bits = max(value.height_bits() for row in rows for value in row.values())
    operations = len(rows) * len(columns) * min(len(rows), len(columns)) * (1 + bits / 16) ** 2
    if operations > MOST_DENSE_OPERATIONS:
        return math.inf
    checkpoint(100 * operations)
    matrix = fmpq_mat([[row.get(k, 0) for k in columns] for row in rows])
    return int(matrix.rref()[1])

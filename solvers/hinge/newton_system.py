"""The linear system of an interior-point step on a working set, by Cholesky's method.

In the Nesterov-Todd basis, with a positive diagonal D, it is

    X + G(u) = P,    A(X) - D u = q

for symmetric blocks X and one u a hinge. Eliminating u leaves sum d (d + 1) / 2 unknowns, however
many hinges there are. Eliminating X leaves one unknown a hinge, however large d is. The smaller of
the two is factorised.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.hinges import PairHinges
from cvxmetric.proof.deadline import checkpoint, chunks
from cvxmetric.solvers.hinge.working_set import WorkingSet
from cvxmetric.solvers.linalg import definite_solver, pack, packed_size, smallest, triangle, unpack

LARGEST_SYSTEM = 8000  # unknowns: 0.5 GiB a copy
ROW_ENTRIES = 1 << 22  # the most that is ever written out as rows at once
STIFF = 1e5  # |A_p|^2 / D_p, from which a hinge's term would cost the I five digits
FEW_STIFF = 500  # a Schur complement of this side costs next to nothing


def system_size(sides: Sequence[int], hinges: int) -> int:
    return min(hinges, packed_size(sides))


class NewtonSystem:
    """The factorised system."""

    def __init__(self, scaled: WorkingSet, diagonal: Array) -> None:
        self.scaled = scaled
        self.diagonal = diagonal
        by_hinge = system_size(scaled.hinges.sides, len(diagonal)) == len(diagonal)
        self._invert = (_HingeSide if by_hinge else _EntrySide)(scaled, diagonal).invert

    def solve(self, P: Sequence[Array], q: Array, refinements: int) -> tuple[list[Array], Array]:
        """X is taken from the first equation, so that holds whatever the rounding."""
        X = list(P)
        u = np.zeros_like(q)
        for _ in range(1 + refinements):
            step = self._invert(self.scaled.inner(X) - self.diagonal * u - q)
            X = [B - G for B, G in zip(X, self.scaled.adjoint(step), strict=True)]
            u = u + step
        return X, u


class _HingeSide:
    """(A G + D)^-1, from the matrix itself."""

    def __init__(self, scaled: WorkingSet, diagonal: Array) -> None:
        hinges = scaled.hinges
        checkpoint(len(diagonal) ** 3 / 3)
        matrix = np.empty((len(diagonal),) * 2)
        pairs = reduce(np.add, map(_pair_products, hinges.blocks))
        matrix[:-1, :-1] = hinges.mixed(hinges.mixed(pairs).T)
        matrix[-1] = matrix[:, -1] = scaled.inner(scaled.mean)
        self.invert = definite_solver(matrix, diagonal)


class _EntrySide:
    """(A G + D)^-1 by Woodbury's identity, through H = I + G D^-1 A.

    D vanishes for a hinge on its kink, which would drown the I. The stiffest of those stay out
    of H and form a small Schur complement.
    """

    def __init__(self, scaled: WorkingSet, diagonal: Array) -> None:
        self.scaled = scaled
        last = _pack(scaled.mean)
        ratios = np.append(scaled.hinges.row_sizes() ** 2, last @ last) / diagonal
        stiff = smallest(-ratios, max(len(last), FEW_STIFF))
        self.stiff = stiff[ratios[stiff] > STIFF]
        self.inverse_diagonal = 1 / diagonal
        self.inverse_diagonal[self.stiff] = 0

        matrix = np.zeros((len(last),) * 2)
        size = max(ROW_ENTRIES // len(last), 1)
        for start in range(0, len(diagonal), size):
            checkpoint()
            rows = np.arange(start, min(start + size, len(diagonal)))
            packed = self._rows(rows) * np.sqrt(self.inverse_diagonal[rows, None])
            matrix += packed.T @ packed
        self.solve_entries = definite_solver(matrix, 1.0)
        if len(self.stiff):
            stiff_rows = self._rows(self.stiff)
            self.stiff_solves = self.solve_entries(stiff_rows.T)
            self.solve_stiff = definite_solver(stiff_rows @ self.stiff_solves, diagonal[self.stiff])

    def _rows(self, rows: Indices) -> Array:
        """Packed A_p for sorted rows, of which the last may be the aggregated hinge."""
        own = rows[rows < len(self.scaled.hinges)]
        packed = _hinge_rows(self.scaled.hinges.take(own))
        return packed if len(own) == len(rows) else np.vstack([packed, _pack(self.scaled.mean)])

    def invert(self, right: Array) -> Array:
        packed = _pack(self.scaled.adjoint(right * self.inverse_diagonal))
        X, u = self.solve_entries(packed), np.zeros_like(right)
        if len(self.stiff):
            u[self.stiff] = self.solve_stiff(right[self.stiff] - packed @ self.stiff_solves)
            X += self.stiff_solves @ u[self.stiff]
        moved = self.scaled.inner(_unpack(X, self.scaled.hinges.sides))
        return u + (right - moved) * self.inverse_diagonal


def _pack(blocks: Sequence[Array]) -> Array:
    return np.concatenate([pack(B) for B in blocks])


def _unpack(packed: Array, sides: Sequence[int]) -> list[Array]:
    parts = np.split(packed, np.cumsum([packed_size([side]) for side in sides])[:-1])
    return list(map(unpack, parts, sides))


def _pair_rows(block: Differences) -> Array:
    positions, weights, _ = triangle(block.side)
    packed = np.empty((len(block), len(positions)))
    for rows in chunks(len(block), block.side**2, least=1):
        vectors = block.vectors(rows)
        # The copy makes NumPy call gemm, which is faster here than its syrk path.
        products = vectors.transpose(0, 2, 1) @ vectors.copy()
        products.reshape(len(vectors), -1).take(positions, axis=1, out=packed[rows], mode="clip")
    packed *= weights
    return packed


def _hinge_rows(hinges: PairHinges) -> Array:
    return hinges.mixed(np.hstack([_pair_rows(block) for block in hinges.blocks]))


def _pair_products(block: Differences) -> Array:
    """<B_p, B_q>: from packed rows if those are short, else as sum_kl (u_pk' u_ql)^2."""
    count = len(block)
    (_, views, side) = block.samples.shape
    length = side * (side + 1) // 2
    if length < views**2 * (side + 30) and count * length <= 4 * ROW_ENTRIES:
        packed = _pair_rows(block)
        checkpoint(count * packed.size)
        return packed @ packed.T
    by_view = np.ascontiguousarray(block.vectors(slice(None)).transpose(1, 0, 2))
    half = np.zeros((count, count))
    for k in range(views):
        half += np.square(by_view[k] @ by_view[k].T) / 2
        for other in by_view[:k]:
            checkpoint(2 * count * other.size)
            half += np.square(by_view[k] @ other.T)
    return half + half.T

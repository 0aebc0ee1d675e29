"""The linear system of an interior-point step, solved on its smaller side."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.hinges import PairHinges
from cvxmetric.proof.deadline import checkpoint, chunks
from cvxmetric.solvers.hinge.restriction import Restriction, smallest

LARGEST_SYSTEM = 8000  # unknowns: 0.5 GiB a copy
ROW_ENTRIES = 1 << 22  # the most that is ever written out as rows at once
STIFF = 1e5  # |A_p|^2 / D_p
FEW_STIFF = 500  # a Schur complement of this side costs next to nothing


def packed_size(sides: Sequence[int]) -> int:
    """The free entries of symmetric blocks with these sides."""
    return sum(side * (side + 1) // 2 for side in sides)


def system_size(sides: Sequence[int], hinges: int) -> int:
    return min(hinges, packed_size(sides))


class NewtonSystem:
    """Solves  X + G(u) = P,  A(X) - D u = q  for symmetric blocks X and one u a hinge.

    Eliminating u leaves sum d(d+1)/2 unknowns however many hinges there are. Eliminating X
    leaves one unknown a hinge however large d is, which is how a working set opens wide blocks.
    """

    def __init__(self, scaled: Restriction, diagonal: Array) -> None:
        self.scaled, self.diagonal = scaled, diagonal
        by_hinge = system_size(scaled.hinges.sides, len(diagonal)) == len(diagonal)
        self._invert = (_HingeSide if by_hinge else _EntrySide)(scaled, diagonal).invert

    def solve(self, P: Sequence[Array], q: Array, refinements: int) -> tuple[list[Array], Array]:
        """X is taken from the first equation, so that holds whatever the rounding."""
        X, u = list(P), np.zeros_like(q)
        for _ in range(1 + refinements):
            step = self._invert(self.scaled.inner(X) - self.diagonal * u - q)
            X, u = [B - G for B, G in zip(X, self.scaled.adjoint(step), strict=True)], u + step
        return X, u


class _HingeSide:
    """(A G + D)^-1, from the matrix itself."""

    def __init__(self, scaled: Restriction, diagonal: Array) -> None:
        hinges = scaled.hinges
        checkpoint(len(diagonal) ** 3 / 3)
        matrix = np.empty((len(diagonal),) * 2)
        pairs = sum(_pair_products(block) for block in hinges.blocks)
        matrix[:-1, :-1] = hinges.mixing @ (hinges.mixing @ pairs).T
        matrix[-1] = matrix[:, -1] = scaled.inner(scaled.mean)
        self.factor = _cholesky(matrix, diagonal)

    def invert(self, right: Array) -> Array:
        return _cholesky_solve(self.factor, right)


class _EntrySide:
    """(A G + D)^-1 by Woodbury's identity, through H = I + G D^-1 A.

    D vanishes for a hinge on its kink, which would drown the I. The stiffest of those stay out
    of H and form a small Schur complement.
    """

    def __init__(self, scaled: Restriction, diagonal: Array) -> None:
        self.scaled, last = scaled, _pack(scaled.mean)
        stiffness = np.append(scaled.hinges.row_sizes() ** 2, last @ last) / diagonal
        stiff = smallest(-stiffness, max(len(last), FEW_STIFF))
        self.stiff = stiff[stiffness[stiff] > STIFF]
        self.compliance = 1 / diagonal
        self.compliance[self.stiff] = 0

        matrix = np.zeros((len(last),) * 2)
        size = max(ROW_ENTRIES // len(last), 1)
        for start in range(0, len(diagonal), size):
            checkpoint()
            rows = np.arange(start, min(start + size, len(diagonal)))
            packed = self._rows(rows) * np.sqrt(self.compliance[rows, None])
            matrix += packed.T @ packed
        self.factor = _cholesky(matrix, np.ones(len(last)))
        if len(self.stiff):
            stiff_rows = self._rows(self.stiff)
            self.stiff_solves = _cholesky_solve(self.factor, stiff_rows.T)
            self.schur = _cholesky(stiff_rows @ self.stiff_solves, diagonal[self.stiff])

    def _rows(self, rows: Indices) -> Array:
        """Packed A_p for sorted rows, of which the last may be the folded hinge."""
        own = rows[rows < len(self.scaled.hinges)]
        packed = _hinge_rows(self.scaled.hinges.take(own))
        return packed if len(own) == len(rows) else np.vstack([packed, _pack(self.scaled.mean)])

    def invert(self, right: Array) -> Array:
        packed = _pack(self.scaled.adjoint(right * self.compliance))
        X, u = _cholesky_solve(self.factor, packed), np.zeros_like(right)
        if len(self.stiff):
            u[self.stiff] = _cholesky_solve(
                self.schur, right[self.stiff] - packed @ self.stiff_solves
            )
            X += self.stiff_solves @ u[self.stiff]
        moved = self.scaled.inner(_unpack(X, self.scaled.hinges.sides))
        return u + (right - moved) * self.compliance


def _cholesky(matrix: Array, added: Array) -> Array:
    """Of matrix + diag(added). Duplicate hinges make that singular in the limit, hence a shift."""
    checkpoint(len(matrix) ** 3 / 3)
    diagonal = np.diagonal(matrix) + added
    for shift in (0.0, 1e-14, 1e-12, 1e-10):
        np.fill_diagonal(matrix, diagonal * (1 + shift))
        factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True, clean=False)
        if not failed:
            return factor
    raise np.linalg.LinAlgError("the Newton system is singular")


def _cholesky_solve(factor: Array, right: Array) -> Array:
    return linalg.lapack.dpotrs(factor, right, lower=True)[0]


@cache
def _triangle(side: int) -> tuple[Indices, Array]:
    """Flat positions of the upper triangle, and weights that make packing an isometry."""
    i, j = np.triu_indices(side)
    return i * side + j, np.where(i == j, 1.0, np.sqrt(2))


def _pack(blocks: Sequence[Array]) -> Array:
    return np.concatenate([B.take(_triangle(len(B))[0]) * _triangle(len(B))[1] for B in blocks])


def _unpack(packed: Array, sides: Sequence[int]) -> list[Array]:
    blocks = []
    for side in sides:
        positions, weights = _triangle(side)
        half = np.zeros((side, side))
        half.flat[positions], packed = packed[: len(weights)] * weights / 2, packed[len(weights) :]
        blocks.append(half + half.T)
    return blocks


def _pair_rows(block: Differences) -> Array:
    positions, weights = _triangle(block.side)
    packed = np.empty((len(block), len(positions)))
    for rows in chunks(len(block), block.side**2, least=1):
        vectors = block.vectors(rows)
        # The copy makes NumPy call gemm, which is faster here than its syrk path.
        products = vectors.transpose(0, 2, 1) @ vectors.copy()
        products.reshape(len(vectors), -1).take(positions, axis=1, out=packed[rows], mode="clip")
    packed *= weights
    return packed


def _hinge_rows(hinges: PairHinges) -> Array:
    return hinges.mixing @ np.hstack([_pair_rows(block) for block in hinges.blocks])


def _pair_products(block: Differences) -> Array:
    """<B_p, B_q>: from packed rows if those are short, else as sum_kl (u_pk' u_ql)^2."""
    count, (_, views, side) = len(block), block.samples.shape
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

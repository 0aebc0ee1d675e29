"""Proof that A'y = c can be met exactly, by a change in y that is as small as the residual.

It needs columns that are proved independent, with every other column and its cost proved to be a
combination of them. Then those others' equations hold by themselves.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from flint import fmpz_mat
from scipy import linalg, sparse
from scipy.sparse.csgraph import structural_rank
from scipy.sparse.linalg import splu

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic.form import ConicForm, inverse_power_of_two
from cvxmetric.proof import rational
from cvxmetric.proof.ball import OUTWARD, TINY, UNIT, Ball, gamma
from cvxmetric.proof.deadline import checkpoint, chunks
from cvxmetric.proof.definite import distance_from_identity
from cvxmetric.proof.sparse import exact_product, magnified

SHORT_ROW = 16  # most columns are settled by rows this short, whose Gram matrix stays sparse
LONGEST_ROW = 4000  # of those that enter a Gram matrix at all
SHIFTS = 1e-8, 1e-12  # tried as the Gram matrix's least eigenvalue, with columns of length near 1
MOST_DROPPING_ROUNDS = 6
SIMPLE_BITS = 16  # a coefficient of a structural dependence has no more
EXACT_FLOPS = 3e7  # rows x columns x rank of an elimination in integers: a few seconds
DENSE_FLOPS = 1e10


@dataclass(frozen=True, eq=False)
class Stage:
    """diag(row_units) A[rows, columns] diag(column_units) has no singular value below `least`."""

    rows: Indices
    columns: Indices
    row_units: Array
    column_units: Array
    least: float


@dataclass(frozen=True, eq=False)
class Basis:
    """Independent columns. No stage's rows touch the columns of an earlier stage."""

    stages: list[Stage]
    is_complete: bool  # whether their equations are proved to imply all the others
    null: sparse.csc_array  # a d with A d near 0 for each of the other columns

    @property
    def columns(self) -> Indices:
        return np.sort(np.concatenate([stage.columns for stage in self.stages]))

    def correction(self, form: ConicForm, residual: Ball) -> Array:
        """A bound on each entry of some e with A'e = residual, in the basis's columns."""
        radii, sizes = np.zeros(len(form.b)), np.maximum(residual.upper, -residual.lower)
        for stage in self.stages:
            left = ((sizes + magnified(form.transposed, radii)) * OUTWARD)[stage.columns]
            if left.any():
                length = (Ball(left) * stage.column_units).norms() / stage.least
                radii[stage.rows] += (length * stage.row_units).upper
                radii *= OUTWARD
        return radii


def basis_of(form: ConicForm) -> Basis:
    lengths, every = np.diff(form.A.indptr), np.arange(len(form.c))
    short, usable = (
        np.flatnonzero((lengths > 0) & (lengths <= n)) for n in (SHORT_ROW, LONGEST_ROW)
    )
    settled = np.unique(form.A[short].indices)
    parts = [(usable, np.setdiff1d(every, settled)), (short, settled)]
    stages = [_independent(form, rows, columns, SHIFTS[0])[0] for rows, columns in parts]
    if sum(len(stage.columns) for stage in stages) == len(every):
        return Basis(stages, True, sparse.csc_array((len(every), 0)))
    for shift in SHIFTS:
        stage, null = _independent(form, usable, every, shift, with_null=True)
        if _spans(form, stage.columns, null):
            return Basis([stage], True, null)
    whole = _ill_conditioned(form)
    return Basis([whole], True, null[:, :0]) if whole else Basis([stage], False, null)


def _scaled(form: ConicForm, rows: Indices, columns: Indices) -> tuple[Any, Stage]:
    """That part of A without its empty rows and columns, in units that make the columns short."""
    part = form.A[rows][:, columns]
    held, touched = np.flatnonzero(np.diff(part.indptr)), np.unique(part.indices)
    rows, columns = rows[held], columns[touched]
    part = part[held][:, touched].multiply(form.units[1][columns]).tocsr()
    row_units = inverse_power_of_two(abs(part).max(axis=1).toarray()) if part.nnz else np.empty(0)
    part = sparse.diags_array(row_units) @ part
    units = inverse_power_of_two(np.sqrt(part.power(2).sum(axis=0)))
    stage = Stage(rows, columns, row_units, units * form.units[1][columns], 0.0)
    return part.multiply(units).tocsc(), stage


def _independent(
    form: ConicForm, rows: Indices, columns: Indices, shift: float, with_null: bool = False
) -> tuple[Stage, Any]:
    """Columns are dropped for as long as the shifted Gram matrix has a pivot below zero."""
    part, stage = _scaled(form, rows, columns)
    dense = part.toarray() if part.nnz > 0.1 * math.prod(part.shape) else part
    checkpoint(np.square(np.diff(part.tocsr().indptr), dtype=float).sum())
    gram, kept, least = sparse.csc_array(dense.T @ dense), np.arange(part.shape[1]), 0.0
    for _ in range(MOST_DROPPING_ROUNDS if len(kept) else 0):
        shifted = gram[kept][:, kept] - shift * sparse.eye_array(len(kept))
        factors = symmetric_factors(shifted)
        is_positive = factors.U.diagonal()[factors.perm_c] > 0
        if is_positive.all():
            least = shift - _error(part[:, kept], factors)
        if is_positive.all() or not with_null:
            break
        kept = kept[is_positive]
    kept = kept if least > shift / 4 else kept[:0]
    units = stage.column_units[kept]
    found = Stage(stage.rows, stage.columns[kept], stage.row_units, units, math.sqrt(shift / 5))
    return found, _null_vectors(len(form.c), stage, gram, kept) if with_null else None


def symmetric_factors(matrix: Any) -> Any:
    checkpoint()
    options = {"SymmetricMode": True, "Equil": False}
    try:
        return splu(sparse.csc_array(matrix), "COLAMD", diag_pivot_thresh=0.0, options=options)
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from None


def _error(part: Any, factors: Any) -> float:
    """A bound on the 2-norm of part'part - shift I - L D L', where L U are the computed factors.

    Any Gaussian elimination has |L U - G| <= gamma |L| |U| (Higham, 2002, theorem 9.3).
    """
    if (factors.perm_r != factors.perm_c).any():
        return math.inf
    L, U, ones = factors.L, factors.U, np.ones(part.shape[1])
    terms = int(np.bincount(L.indices).max()) + 4
    skew = abs(U - sparse.diags_array(U.diagonal()) @ L.T) * OUTWARD + gamma(terms) * abs(U)
    sums = magnified(L, magnified(skew, ones)), magnified(skew.T, magnified(L.T, ones))
    products = magnified(part.T, magnified(part, ones)).max()
    rounding = gamma(int(np.diff(part.indptr).max()) + 2) * products + UNIT
    # The last term is for underflow, also in the scaling of `part`, whose units are below 2^600.
    return (max(sums[0].max(), sums[1].max()) + rounding) * OUTWARD + 2.0**-300


def _null_vectors(count: int, stage: Stage, gram: Any, kept: Indices) -> sparse.csc_array:
    """For each other column, its unit vector minus its least-squares fit by those kept."""
    empty = np.setdiff1d(np.arange(count), stage.columns)
    dropped = np.setdiff1d(np.arange(len(stage.columns)), kept)
    identity, units = sparse.eye_array(count, format="csc"), stage.column_units
    vectors = [identity[:, empty]]
    if len(kept) and len(dropped):
        factors, right = symmetric_factors(gram[kept][:, kept]), gram[kept]
        for piece in (dropped[piece] for piece in chunks(len(dropped), len(kept))):
            fit = factors.solve(right[:, piece].toarray())
            fit[np.abs(fit) < 2.0 ** (-2 * SIMPLE_BITS + 8)] = 0
            fit = sparse.csc_array(fit * units[kept, None] / units[piece])
            vectors.append(
                identity[:, stage.columns[piece]] - identity[:, stage.columns[kept]] @ fit
            )
    return sparse.hstack(vectors, format="csc")


def _spans(form: ConicForm, columns: Indices, null: sparse.csc_array) -> bool:
    """Whether [A; c'] has no more rank than these independent columns give it."""
    others = np.setdiff1d(np.arange(len(form.c)), columns)
    whole = sparse.vstack([form.A, sparse.csr_array(form.c[None])], format="csr")
    if structural_rank(sparse.csr_matrix(whole)) == len(columns):
        return True
    if null.shape[1] != len(others):
        return False
    fractions, exponents = np.frexp(null.data)
    simple = null.copy()
    simple.data = np.ldexp(np.rint(np.ldexp(fractions, SIMPLE_BITS)), exponents - SIMPLE_BITS)
    if (abs(whole @ null) - 1e-6 * (abs(whole) @ abs(null))).max() > 0:
        return False
    if abs(simple - null).max() < 1e-9 * abs(null).max():
        product = exact_product(whole, simple)
        if product is not None and not product.nnz:
            return True
    involved = np.unique(null.indices)
    part = whole[:, involved]
    part, rank = part[np.flatnonzero(np.diff(part.indptr))], len(involved) - len(others)
    if math.prod(part.shape) * max(rank, 15) > EXACT_FLOPS:
        return False
    checkpoint(rational.FLOPS_A_PRODUCT * math.prod(part.shape) * rank)
    return fmpz_mat(rational.integers(part.toarray())[0].tolist()).rank() == rank


def _ill_conditioned(form: ConicForm) -> Stage | None:
    """All the columns, if a QR factorisation can show them independent where their Gram cannot."""
    (height, width), every = form.A.shape, np.arange(len(form.c))
    if not 0 < width <= height or height * width**2 > DENSE_FLOPS:
        return None
    part, stage = _scaled(form, np.arange(height), every)
    if part.shape[0] < width or part.shape[1] < width:
        return None
    checkpoint(10 * height * width**2)
    inverse, singular = linalg.lapack.dtrtri(np.linalg.qr(part.toarray(), mode="r"))
    Q = Ball(part.toarray(), 2.0**600 * TINY) @ inverse
    if singular or not distance_from_identity(Q.T @ Q) < 0.75:
        return None
    least = float((0.5 / Ball(inverse).norms()).lower)
    return Stage(stage.rows, every, stage.row_units, stage.column_units, least)

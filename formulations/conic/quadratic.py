"""Writing a quadratic form x'P x on a tape, with a factor of P that the kernel can check.

CVXPY's own factor drops every pivot below 2e-10 of the largest, whatever its sign, so it bounds
another function than the user's. Ours is the first of these that exists:

1. a Cholesky factor of a little less than P, for a definite P;
2. an exact P = L D L' in rationals, for a singular one that is small or sparse;
3. a pivoted factor, for one that is semidefinite only to rounding.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic.factorisation import refuse_dense
from cvxmetric.formulations.conic.functions import square
from cvxmetric.proof import rational
from cvxmetric.proof.ball import UNIT
from cvxmetric.proof.conic.equations import DENSE_SHARE, ldl
from cvxmetric.proof.conic.folding import rows_of
from cvxmetric.proof.conic.quadratic import deficits
from cvxmetric.proof.conic.tape import ZERO, Tape, prints_exactly
from cvxmetric.proof.sparse import BallMatrix

ROUNDING = 1e-14  # times the order: what forming and factoring a singular Gram matrix may leave
SHIFTS = (1e-14, 1e-12, 1e-10)  # of the diagonal, given up so that a factor's rounding is covered
MOST_OPERATIONS = 500_000  # of the exact factorisation: about a second


class Deficit(NamedTuple):
    """The constant `register` must become a bound on sum_i weights_i x_i^2."""

    register: int
    x: Indices
    weights: Array


def quad_form(tape: Tape, x: Indices, P: BallMatrix, image: Any, pending: list[Deficit]) -> Indices:
    """x'P x for a P of one sign. `image` gives the registers of P x, if they are needed."""
    if not np.isfinite(P.mid.data).all():
        raise ValueError("the matrix of a quad_form contains NaN or infinity")
    if P.mid.diagonal().sum() < 0:
        negated = BallMatrix(-P.mid, P.rad)
        return tape.negative(quad_form(tape, x, negated, lambda: tape.negative(image()), pending))
    given, P = P, _symmetric_part(P)
    used = np.unique(P.largest.indices)
    P, x_used = BallMatrix(P.mid[used][:, used], P.rad[used][:, used]), x[used]
    if not len(used):
        return ZERO
    is_diagonal = P.mid.nnz == np.count_nonzero(P.mid.diagonal() > 0) and not P.rad.nnz
    if is_diagonal:
        return tape.dot(tape.constants(P.mid.diagonal()), square(tape, x_used))
    F, deficit = _definite_factor(P), ZERO
    if F is None:
        exact = None if given.rad.nnz else _exact_squares(tape, x_used, given.mid[used][:, used])
        if exact is not None:
            return exact
        F, deficit = _pivoted_factor(P.mid), tape.number(0.0)
        pending.append(Deficit(int(deficit), x_used, deficits(P, F)))
    inputs = x, image(), tape.product(F, x_used), deficit
    return tape.atom("quad_form", *(part[None] for part in inputs))[0, ...]


def _symmetric_part(P: BallMatrix) -> BallMatrix:
    if not (P.mid != P.mid.T).nnz:
        return BallMatrix(P.mid, P.rad.maximum(P.rad.T))
    mid = (P.mid + P.mid.T) / 2
    return BallMatrix(mid, P.rad.maximum(P.rad.T) * (1 + 4 * UNIT) + 4 * UNIT * abs(mid))


def _definite_factor(P: BallMatrix) -> sparse.csr_array | None:
    diagonal = sparse.diags_array(P.mid.diagonal())
    for shift in SHIFTS if (P.mid.diagonal() > 0).all() else ():
        F = _cholesky(P.mid - shift * math.sqrt(P.shape[0]) * diagonal)
        if F is None or not deficits(P, F).any():
            return F
    return None


def _cholesky(P: Any) -> sparse.csr_array | None:
    with suppress(np.linalg.LinAlgError):
        if P.nnz > DENSE_SHARE * P.shape[0] ** 2:
            refuse_dense(P.shape[0])
            return sparse.csr_array(np.linalg.cholesky(P.toarray()).T)
        L, D, order = ldl(P).factors()
        if (D > 0).all():
            F = sparse.diags_array(np.sqrt(D)) @ (L.T + sparse.eye_array(len(D)))
            return sparse.csr_array(F)[:, np.argsort(order)]
    return None


def _exact_squares(tape: Tape, x: Indices, P: sparse.csr_array) -> Indices | None:
    """sum_k d_k (l_k'x)^2, by symmetric elimination with the shortest rows first."""
    lengths = np.diff(P.indptr)
    if np.sum(lengths.astype(float) ** 2) > 3 * MOST_OPERATIONS:
        return None
    rows, mirrored = (rows_of(M, np.zeros(len(x))) for M in (P, P.T.tocsr()))
    for row, other in zip(rows, mirrored, strict=True):
        row.update({k: (row.get(k, 0) + other.get(k, 0)) / 2 for k in row.keys() | other.keys()})
    pivots: list[Any] = []
    entries, operations = [], 0
    for k in np.argsort(lengths, kind="stable").tolist():
        row = {j: value for j, value in rows[k].items() if value}
        if not row:
            continue
        pivot = row.pop(k, 0)
        operations += len(row) ** 2
        if pivot <= 0 or operations > MOST_OPERATIONS:
            return None
        entries += [(len(pivots), j, value / pivot) for j, value in [(k, pivot), *row.items()]]
        pivots.append(pivot)
        for i, value in row.items():
            del rows[i][k]
            factor = value / pivot
            rows[i].update({j: rows[i].get(j, 0) - factor * other for j, other in row.items()})
    if not pivots:
        return ZERO
    tape.has_float_factor |= not all(map(prints_exactly, np.unique(P.data).tolist()))
    numbers, columns, values = zip(*entries, strict=True)
    D, L = (tape.exact_constants([*map(rational.fraction, part)]) for part in (pivots, values))
    return tape.dot(D, square(tape, tape.sums((len(D),), numbers, L, x[list(columns)])))


def _pivoted_factor(P: sparse.csr_array) -> sparse.csr_array:
    refuse_dense(P.shape[0])
    dense = P.toarray()
    # Units of its own suit each row, unless a row holds nothing but rounding.
    for sizes in (np.abs(np.diagonal(dense)), np.full(len(dense), np.abs(dense).max())):
        units = np.sqrt(np.where(sizes > 0, sizes, np.abs(dense).max()))
        balanced = dense / units / units[:, None]
        U, pivots, rank, _ = linalg.lapack.dpstrf(balanced)
        F = np.triu(U)[: max(rank, 1), np.argsort(pivots)]
        error = np.abs(F.T @ F - balanced).max()
        if error <= ROUNDING * len(dense):
            return sparse.csr_array(F * units)
    raise ValueError(
        f"the matrix of a quad_form misses being semidefinite by {error:.0e} of its size, so the "
        "model is not convex: write it as sum_squares of a factor, such as the centred data"
    )

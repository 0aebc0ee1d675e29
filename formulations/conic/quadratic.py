"""The matrix of a quadratic form as F'F.

CVXPY's own factor drops every pivot below 2e-10 of the largest, whatever its sign. That would
bound another function than the user's, and for a negative pivot a larger one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import linalg, sparse

from cvxmetric.formulations.conic.factorisation import refuse_dense
from cvxmetric.formulations.conic.form import inverse_power_of_two
from cvxmetric.formulations.conic.rank import symmetric_factors

ROUNDING = 1e-14  # times the order: what forming and factoring a singular Gram matrix may leave


def square_root(P: Any) -> sparse.csr_array:
    """An F with F'F = P to rounding. Raises ValueError if P is not semidefinite to rounding."""
    P = sparse.csr_array(P + P.T, dtype=np.float64) / 2
    if not np.isfinite(P.data).all():
        raise ValueError("the matrix of a quad_form contains NaN or infinity")
    used = np.unique(P.nonzero()[0])
    selection, P = sparse.eye_array(P.shape[0], format="csr")[used], P[used][:, used]
    if not len(used):
        return selection
    # Units of its own suit each row, unless a row holds nothing but rounding.
    for sizes in (np.abs(P.diagonal()), np.full(len(used), abs(P).max())):
        units = inverse_power_of_two(np.sqrt(sizes))
        for F, error in _factors(P.multiply(units).multiply(units[:, None]).tocsr()):
            if error <= ROUNDING * len(used) and sizes.all():
                return sparse.csr_array(F).multiply(1 / units).tocsr() @ selection
    raise ValueError(
        f"the matrix of a quad_form misses being semidefinite by {error:.0e} of its size, so the "
        "model is not convex: clip its eigenvalues, or write it as sum_squares of a factor"
    )


def _factors(P: sparse.csr_array) -> Iterator[tuple[Any, float]]:
    """With their errors: one that keeps P's sparsity, then one that finds its rank."""
    order = P.shape[0]
    if P.nnz < 0.2 * order**2:
        with suppress(np.linalg.LinAlgError):
            factors = symmetric_factors(P)
            roots = sparse.diags_array(np.sqrt(np.maximum(factors.U.diagonal(), 0)))
            F = (roots @ factors.L.T).tocsc()[:, factors.perm_c]
            yield F, abs(F.T @ F - P).max()
    refuse_dense(order)
    U, pivots, rank, _ = linalg.lapack.dpstrf(dense := P.toarray())
    F = np.triu(U)[:rank, np.argsort(pivots)]
    yield F, np.abs(F.T @ F - dense).max()

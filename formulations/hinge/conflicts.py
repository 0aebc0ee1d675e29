"""Proofs that no metric keeps similar pairs within mu and dissimilar ones beyond beta."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.differences import Differences, chunks

MARGIN = 1e-7  # the proof must hold with this much to spare, so that rounding cannot make it
RANK_CUTOFF = 1e-13  # directions this much shorter than the longest are rounding


def conflict_proof(
    differences: Differences, similar: NDArray[np.bool_], mu: float, beta: float, guess: Array
) -> Array | None:
    """A Farkas certificate made from the multipliers `guess`, or None.

    Let S and D sum lam_p B_p over similar and dissimilar pairs, and let rho be least with
    D <= rho S. A feasible M has beta sum_dis lam <= <D, M> <= rho <S, M> <= rho mu sum_sim lam.
    If these ends are in the wrong order there is none, whatever the data's units, and lam with
    its similar part times rho has sum y_p lam_p B_p PSD and a positive dual value.
    """
    lam = np.maximum(guess, 0)
    if beta * lam[~similar].sum() <= 0.5 * mu * lam[similar].sum():
        return None
    lam /= lam.max()
    # Small multipliers are mostly noise, and a short proof is easier to read.
    for cutoff in (1e-2, 1e-5, 1e-9, 0.0):
        kept = np.where(lam > cutoff, lam, 0.0)
        apart, together = np.where(similar, 0.0, kept), np.where(similar, kept, 0.0)
        rho = _least_multiple(_root(differences, apart), _root(differences, together))
        rho *= 1 + MARGIN
        if np.isfinite(rho) and beta * apart.sum() > (1 + MARGIN) * rho * mu * together.sum():
            return apart + rho * together
        if np.count_nonzero(kept) == np.count_nonzero(lam):
            break
    return None


def _root(differences: Differences, weights: Array) -> Array:
    """R with R'R = sum_p w_p B_p. QR keeps the digits that forming the sum would lose."""
    used, side = np.flatnonzero(weights), differences.side
    root = np.zeros((side, side))
    for part in chunks(len(used), differences.width, least=side):
        rows = differences.vectors(used[part]) * np.sqrt(weights[used[part]])[:, None, None]
        root = np.asarray(np.linalg.qr(np.vstack([root, rows.reshape(-1, side)]), mode="r"))
    return root


def _least_multiple(above: Array, below: Array) -> float:
    """The least rho with above'above <= rho below'below."""
    if not above.any():
        return 0.0
    lengths = np.linalg.norm(np.vstack([above, below]), axis=0)
    above, below = (root[:, lengths > 0] / lengths[lengths > 0] for root in (above, below))
    _, singular, right = linalg.svd(below, lapack_driver="gesvd")
    spanned = singular > RANK_CUTOFF
    if not spanned.any() or np.linalg.norm(above @ right[~spanned].T) > RANK_CUTOFF:
        return np.inf
    return float(np.linalg.norm(above @ right[spanned].T / singular[spanned], 2) ** 2)

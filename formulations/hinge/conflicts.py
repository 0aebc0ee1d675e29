"""Proofs that no metric keeps similar pairs within mu and dissimilar ones beyond beta.

A proof is a lam >= 0 with sum_p y_p lam_p A_p PSD and beta sum_dis lam > mu sum_sim lam. A
feasible M would make the inner product of that sum with M negative (Farkas).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.deadline import checkpoint, chunks
from cvxmetric.formulations.verified import rational
from cvxmetric.formulations.verified.ball import Ball
from cvxmetric.formulations.verified.definite import independent_columns, is_psd
from cvxmetric.formulations.verified.pairs import Pairs, Precision

RANK_CUTOFF = 1e-13  # directions this much shorter than the longest are rounding
CUTOFFS = (
    1e-2,
    1e-5,
    1e-9,
    0.0,
)  # small multipliers are mostly noise, and short proofs read better
NEAR_MISS = 1 + 1e-9  # of the factor that a proof needs, within which the guess is tried as it is


def conflict_proof(
    pairs: Pairs, labels: Array, mu: float, beta: float, guess: Array
) -> Array | None:
    """A verified proof made from the multipliers `guess`, or None."""
    proofs = _plausible(pairs, labels > 0, mu, beta, np.maximum(guess, 0))
    return next((lam for lam in proofs if proves_conflict(pairs, labels, mu, beta, lam)), None)


def proves_conflict(pairs: Pairs, labels: Array, mu: float, beta: float, lam: Array) -> bool:
    """Whether lam >= 0 is a proof, exactly."""
    used = np.flatnonzero(lam)
    if not (len(used) and np.isfinite(lam).all()):
        return False
    pairs, labels, lam = pairs.take(used), labels[used], lam[used]
    whole = rational.integers(lam)[0]
    if Fraction(beta) * whole[labels < 0].sum() <= Fraction(mu) * whole[labels > 0].sum():
        return False
    if (narrow := _on_spanning_columns(pairs)) is None:
        return True
    for precision in narrow.precisions(len(lam)):
        near, far = (narrow.scatter(lam * (labels == y), precision) for y in (1, -1))
        if is_psd(near - far):
            return True
        # Only a matrix that is singular to rounding is worth more precision.
        if isinstance(near, Ball) and not is_psd(near * (1 + 1e-6) - far + _floor(near + far)):
            break
    return False


def _floor(size: Ball) -> Array:
    return np.diag(1e-9 * np.diagonal(size.upper) + 1e-300)


def _on_spanning_columns(pairs: Pairs) -> Pairs | None:
    """The same pairs on columns that determine all of their differences. None if all are zero.

    The sum of a proof is singular as a rule, and no margin can prove a singular matrix PSD.
    """
    samples, renumbered = np.unique(pairs.pairs, return_inverse=True)
    count, varies = len(pairs.pairs), np.zeros(pairs.side, dtype=bool)
    for rows in chunks(count, pairs.side):
        for view in pairs.views:
            varies |= pairs.differences(view, rows).any(axis=0)
    columns = np.flatnonzero(varies)
    few = count * len(pairs.views) < min(len(columns), rational.LARGEST_SIDE + 1)
    if few and count * len(pairs.views) * pairs.side <= rational.MOST_NUMBERS:
        exact = rational.scaled(*pairs.exact_differences(slice(None)))
        columns = np.array(independent_columns(exact), dtype=np.intp)
    views = [view[np.ix_(samples, columns)] for view in pairs.views]
    return Pairs(views, renumbered.reshape(-1, 2)) if len(columns) else None


def _plausible(pairs: Pairs, similar: Array, mu: float, beta: float, lam: Array) -> Iterator[Array]:
    """Multipliers that float64 takes for a proof.

    Let S and D sum lam_p A_p over similar and dissimilar pairs, and let rho be least with
    D <= rho S. The similar part times anything from rho up to beta sum_dis / (mu sum_sim) is one.
    """
    if not beta * lam[~similar].sum() > 0.5 * mu * lam[similar].sum():
        return
    given, lam, size = lam, lam / lam.max(), -1
    for cutoff in CUTOFFS:
        kept = np.where(lam > cutoff, lam, 0.0)
        if size == (size := len(np.flatnonzero(kept))):
            continue
        apart, together = kept * ~similar, kept * similar
        least = _least_multiple(_root(pairs, apart), _root(pairs, together))
        most = beta * apart.sum() / (mu * together.sum()) if mu * together.sum() else math.inf
        if least < most:
            rho = min(math.sqrt(least * most), 2 * least) if least else min(most / 2, 1.0)
            yield apart + rho * together
            # Rounded data may leave the dissimilar pairs just outside these pairs' span.
            spare = (min(most, 2 * rho) - rho) * together.sum() / (2 * max(similar.sum(), 1))
            yield apart + rho * together + spare * similar
    if least < most * NEAR_MISS or pairs.precisions(10 * size)[-1] is Precision.EXACT:
        yield given


def _root(pairs: Pairs, weights: Array) -> Array:
    """R with R'R = sum_p w_p B_p. QR keeps the digits that forming the sum would lose."""
    used, root = np.flatnonzero(weights), np.zeros((1, pairs.side))
    for part in chunks(len(used), len(pairs.views) * pairs.side, least=pairs.side):
        roots = np.sqrt(weights[used[part]])[:, None]
        root = np.vstack([root, *(pairs.differences(X, used[part]) * roots for X in pairs.views)])
        if len(root) > pairs.side:
            checkpoint(2 * root.size * pairs.side)
            root = np.asarray(np.linalg.qr(root, mode="r"))
    return root


def _least_multiple(above: Array, below: Array) -> float:
    """The least rho with above'above <= rho below'below."""
    if not above.any():
        return 0.0
    peaks = np.abs(np.vstack([above, below])).max(axis=0)
    above, below = (root[:, peaks > 0] / peaks[peaks > 0] for root in (above, below))
    checkpoint(10 * below.size * min(below.shape))
    _, singular, right = linalg.svd(below, full_matrices=False, lapack_driver="gesvd")
    spanned = singular > RANK_CUTOFF
    within = above @ right[spanned].T
    if not spanned.any() or np.linalg.norm(above - within @ right[spanned]) > 100 * RANK_CUTOFF:
        return np.inf
    return float(np.linalg.norm(within / singular[spanned], 2) ** 2)

"""The search for a proof that no metric keeps similar pairs within mu and others beyond beta.

A proof is a lam >= 0 with sum_p y_p lam_p A_p PSD and beta sum_dis lam > mu sum_sim lam. A
feasible M would make the inner product of that sum with M negative (Farkas).
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array
from cvxmetric.proof.deadline import checkpoint, chunks
from cvxmetric.proof.definite import is_psd
from cvxmetric.proof.pairs import Pairs, Precision
from cvxmetric.proof.step import Step

RANK_CUTOFF = 1e-13  # directions this much shorter than the longest are rounding
# Small multipliers are mostly noise, and short proofs read better.
CUTOFFS = (1e-2, 1e-5, 1e-9, 0.0)
NEAR_MISS = 1 + 1e-9  # of the factor that a proof needs, within which the guess is tried as it is


def conflict_guesses(step: Step, lam: Array) -> Iterator[Array]:
    """Multipliers for the kernel to check, made from an admissible dual point."""
    # The search takes one threshold a kind, so it is given their means.
    mu, beta = (_mean(step.b(), lam * (step.labels == y)) for y in (1, -1))
    for guess in _plausible(step.pairs, step.labels > 0, mu, beta, lam):
        yield guess * step.counts()


def worth_trying(step: Step, lam: Array) -> Iterator[Precision]:
    """Only a sum that is singular to rounding is worth more than plain precision."""
    yield Precision.PLAIN
    if not np.isfinite(lam).all():
        return
    near, far = (step.pairs.scatter(lam * (step.labels == y), Precision.PLAIN) for y in (1, -1))
    sizes = np.diagonal((near + far).mid)
    floor = np.diag(1e-9 * sizes + (sizes == 0))  # a constant feature is no obstacle
    if is_psd(near * (1 + 1e-6) - far + floor):
        yield from (Precision.SPLIT, Precision.EXACT)


def _mean(values: Array, weights: Array) -> float:
    """Exact where the values are all the same."""
    used = values[weights > 0]
    if not len(used):
        return 0.0
    return float(np.clip(values @ weights / weights.sum(), used.min(), used.max()))


def _plausible(pairs: Pairs, similar: Array, mu: float, beta: float, lam: Array) -> Iterator[Array]:
    """Multipliers that float64 takes for a proof.

    Let S and D sum lam_p A_p over similar and dissimilar pairs, and let rho be least with
    D <= rho S. The similar part times anything from rho up to beta sum_dis / (mu sum_sim) is one.
    """
    if not beta * lam[~similar].sum() > 0.5 * mu * lam[similar].sum():
        return
    given = lam
    size = -1
    lam = lam / lam.max()
    for cutoff in CUTOFFS:
        kept = np.where(lam > cutoff, lam, 0.0)
        if np.count_nonzero(kept) == size:
            continue
        size = int(np.count_nonzero(kept))
        apart = kept * ~similar
        together = kept * similar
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
    used = np.flatnonzero(weights)
    root = np.zeros((1, pairs.side))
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

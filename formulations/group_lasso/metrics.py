"""Moving coefficients a until a view's metric D = sum_i a_i u_i u_i' can be proved PSD."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.definite import is_psd
from cvxmetric.proof.doublets import ViewMetric, weighted_gram

RANK_CUTOFF = 1e-9  # a direction this much shorter than the longest is lost to rounding in a proof
HEADROOMS = (1e-13, 1e-11, 1e-9, 1e-7)  # of the largest a_i, tried in turn above a singular D


def span(vectors: Array) -> Array:
    """A T for which `vectors` T has orthonormal columns and the same span, rounding aside."""
    scale = np.abs(vectors).max(axis=0, initial=0.0)
    if not scale.any():
        return np.zeros((len(scale), 0))
    scale[scale == 0] = np.inf
    checkpoint(10 * vectors.size * min(vectors.shape))
    _, lengths, right = linalg.svd(vectors / scale, full_matrices=False, lapack_driver="gesvd")
    kept = lengths > RANK_CUTOFF * lengths[0]
    return right[kept].T / lengths[kept] / scale[:, None]


def basis_for(metric: ViewMetric, a: Array) -> Array | None:
    """That of the doublets in use, unless D is plainly PSD."""
    rows = metric.support(a)
    return span(metric.vectors(rows).mid) if (a[rows] < 0).any() else None


def made_psd(metric: ViewMetric, a: Array) -> Array:
    """The nearer of two repairs: dropping what is negative, and raising the whole support."""
    rows = metric.support(a)
    basis = basis_for(metric, a)
    if basis is None:
        return a
    clipped = a.copy()
    clipped[rows] = np.maximum(a[rows], 0)
    rank = basis.shape[1]
    if rank == len(rows):  # independent doublets allow nothing negative
        return clipped
    Q = metric.vectors(rows) @ basis
    lowest = np.linalg.eigvalsh((Q.mid.T * a[rows]) @ Q.mid)[0]
    is_provable = metric.rank_is_at_most(rank, rows)
    if lowest > 0 and (not is_provable or is_psd(weighted_gram(Q, a[rows]))):
        return a
    raised = a.copy()
    for headroom in HEADROOMS:
        raised[rows] = a[rows] + (max(-lowest, 0.0) + headroom * np.abs(a[rows]).max())
        if not is_provable or is_psd(weighted_gram(Q, raised[rows])):
            break
    return min(clipped, raised, key=lambda b: float(np.abs(b - a).sum()))

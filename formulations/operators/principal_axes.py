"""Fewer columns for wide data: the sample's span, and principal components beyond that."""

from __future__ import annotations

import numpy as np

from cvxmetric.formulations.checks import Array

NOISE = 1e-12  # share of the largest variance below which a direction counts as absent
SKETCH_SIDE = 1000  # from here on, a few leading axes come from a seeded sketch


def principal_axes(centred: Array, most: int | None = None, by_svd: bool = False) -> Array:
    """Orthonormal columns that span the rows, by falling variance: all, or the first `most`.

    There is always one column at least, even for constant data. `by_svd` is slower, and gives
    the axes the SVD's signs, by which the named instances are defined.
    """
    n, width = centred.shape
    if most is not None and min(n, width) >= max(SKETCH_SIDE, 4 * most):
        from sklearn.utils.extmath import randomized_svd  # scikit-learn is slow to import

        return _spanning(*randomized_svd(centred, most, n_iter=4, random_state=0)[1:])
    if by_svd:
        return _spanning(*np.linalg.svd(centred, full_matrices=False)[1:])[:, :most]
    values, vectors = np.linalg.eigh(centred @ centred.T if n < width else centred.T @ centred)
    order = np.flatnonzero(values > NOISE * values[-1])[::-1][:most]
    if order.size == 0:
        return np.eye(width, 1)
    if n < width:
        return centred.T @ (vectors[:, order] / np.sqrt(values[order]))
    return vectors[:, order]


def _spanning(singular: Array, axes: Array) -> Array:
    kept = singular**2 > NOISE * singular[0] ** 2
    return axes[kept].T if kept.any() else np.eye(axes.shape[1], 1)

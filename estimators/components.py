"""Principal components of views, dense or sparse. Sparse ones are centred only implicitly."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse
from sklearn.utils.extmath import randomized_range_finder

from cvxmetric.estimators.inputs import Matrix, stored_entries
from cvxmetric.estimators.scaling import ViewScaling, density
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.principal_axes import SKETCH_SIDE, principal_axes

DENSE_ENTRY_LIMIT = 400_000_000  # of an array that we would make dense: 3 GiB
THIN = 0.1  # the share of nonzeros below which sparse products are the faster
SPARE_AXES = 10  # scikit-learn's oversampling; one of them goes to the mean
POWER_STEPS = 4  # as for dense views


def is_sketched(shape: tuple[int, int], most: int | None) -> bool:
    """Whether `most` axes come from a randomised SVD, by the rule of `principal_axes`."""
    return most is not None and min(shape) >= max(SKETCH_SIDE, 4 * most)


def stays_sparse(views: Sequence[Matrix]) -> bool:
    """Whether these views are reduced as sparse matrices.

    Their values decide, not their storage, so a sparse and a dense copy get the same axes.
    """
    sizes = [view.shape[0] * view.shape[1] for view in views]
    if sum(sizes) - sum(map(stored_entries, views)) > DENSE_ENTRY_LIMIT:
        return True
    return bool(np.average([density(view) for view in views], weights=sizes) < THIN)


def leading_axes(views: Sequence[Matrix], scalings: Sequence[ViewScaling], most: int) -> Array:
    """The first `most` principal axes of the scaled views side by side, as columns."""
    if stays_sparse(views):
        return np.ascontiguousarray(_sparse_axes(views, scalings, most))
    parts = [scaling.apply(view) for view, scaling in zip(views, scalings, strict=True)]
    return np.ascontiguousarray(principal_axes(np.hstack(parts) if parts[1:] else parts[0], most))


def _sparse_axes(views: Sequence[Matrix], scalings: Sequence[ViewScaling], most: int) -> Array:
    parts = [scaling.implicit(view) for view, scaling in zip(views, scalings, strict=True)]
    matrix = sparse.hstack([sparse.csr_array(part) for part, _ in parts], format="csr")
    offset = np.concatenate([offset for _, offset in parts])
    n, width = matrix.shape
    if is_sketched((n, width), most):
        # Centring is a change of rank one, so the uncentred axes span the centred ones.
        # This is the first half of `TruncatedSVD`; the last line here is the second, centred.
        size = most + SPARE_AXES
        span = randomized_range_finder(matrix.T, size=size, n_iter=POWER_STEPS, random_state=0)
    elif n < width:
        along = matrix @ offset
        gram = (matrix @ matrix.T).toarray() - np.add.outer(along, along) + offset @ offset
        weights = _leading(gram, most)
        span = linalg.qr(matrix.T @ weights - np.outer(offset, weights.sum(0)), mode="economic")[0]
    else:
        cross = np.outer(matrix.sum(axis=0) - n / 2 * offset, offset)
        span = _leading((matrix.T @ matrix).toarray() - cross - cross.T, most)
    return span @ principal_axes(matrix @ span - offset @ span, most)


def _leading(gram: Array, most: int) -> Array:
    return np.linalg.eigh(gram)[1][:, -most:]

"""A start for HM3L that already knows the classes.

Each view offers two maps: the ridge regression of the classes on it, and its principal axes. The
first serves classes that are one cloud each; the second keeps what the first cannot see. Their
2K weights are fitted to distances from which the query's own label has been left out.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize

from cvxmetric.estimators.budget import FLOPS_AN_ENTRY
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.principal_axes import SKETCH_SIDE, principal_axes

# The ridge, the first weights and the two priors were chosen for held-out accuracy on the nine data
# sets of docs/results.md.
RIDGE = 0.8  # times the mean squared length of a centred sample, so it has no unit
FIRST_WEIGHTS = (10.0, 2.0)  # of all regressions together, and of all principal maps
SPREAD_PRECISION = (
    2.0  # of the prior on a log weight about its kind's mean: few queries, many views
)
FIRST_PRECISION = (
    0.04  # about its first value: weak, but it keeps separable classes' weights finite
)

AXES = 20  # principal axes per view, beside the regression: `HierarchicalMetric`'s default
MOST_CODES = 100  # rows spent on the classes; a random projection keeps more classes apart
QUERIES, NEIGHBOURS = 400, 2000  # the most samples that weigh the maps: ample for 2K numbers
MOST_DISTANCES = 30_000_000  # 240 MB
OUTLIER = 0.02  # a query that is right with less than this probability hardly counts
LEAST_EXPONENT = -50  # smaller probabilities change no sum, and would underflow slowly


def code_length(y: Indices) -> int:
    return min(int(y.max()), MOST_CODES)


def start_flops(n: int, width: int) -> float:
    """About the work for one view: two Gram matrices, their factors, and the distances."""
    tables = 100 * FLOPS_AN_ENTRY * min(n, QUERIES) * min(n, NEIGHBOURS) / 4
    return 3.0 * n * width**2 + width**3 + 10.0 * min(width, SKETCH_SIDE) ** 3 + tables


def discriminant_start(
    views: Sequence[Array], y: Indices, d: int, rng: np.random.Generator
) -> list[Array]:
    """One width x d factor a view."""
    targets = _class_codes(y, rng)
    rows = rng.permutation(len(y))[:NEIGHBOURS]
    queries = min(QUERIES, len(rows), max(MOST_DISTANCES // (2 * len(views) * len(rows)), 1))
    distances = np.empty((2, len(views), queries, len(rows)))
    maps = []
    for k, view in enumerate(views):
        centred = view - view.mean(axis=0)
        size = np.sqrt(np.vdot(centred, centred) / len(y)) or 1.0
        centred /= size
        regression, distances[0, k] = left_out_regression(centred, targets, rows, queries)
        axes = principal_axes(centred, max(d - targets.shape[1], 1)) / np.sqrt(2)
        distances[1, k] = _squared_distances((centred @ axes)[rows], queries)
        maps.append((regression / size, axes / size))
    roots = np.sqrt(map_weights(distances, y[rows]))
    return [
        _with_columns(np.hstack([a * regression, b * axes]), view, d)
        for view, (regression, axes), (a, b) in zip(views, maps, roots.T, strict=True)
    ]


def left_out_regression(
    centred: Array, targets: Array, rows: Indices, queries: int
) -> tuple[Array, Array]:
    """The ridge map, and squared distances from the first `queries` of `rows` to all of them.

    Query i's distances are those of the map fitted without it. That moves prediction j by
    -H_ji e_i, where H is the hat matrix and e_i = residual_i / (1 - H_ii), so nothing is refitted.
    """
    asked, own = rows[:queries], np.arange(queries)
    gram = centred.T @ centred
    gram[np.diag_indices_from(gram)] += RIDGE
    factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
    regression = linalg.cho_solve(factor, centred.T @ targets, check_finite=False)
    samples = centred[rows]
    points = samples @ regression
    hat = linalg.cho_solve(factor, samples[own].T, check_finite=False).T @ samples.T
    hat += 1 / len(centred)  # the intercept
    leverage = hat[own, own, None]
    errors = (targets[asked] - points[own]) / (1 - leverage)
    shift = leverage - hat
    along = np.vecdot(points[own], errors)[:, None] - errors @ points.T
    change = shift * (shift * np.vecdot(errors, errors)[:, None] - 2 * along)
    return regression, _squared_distances(points, queries) + change


def map_weights(distances: Array, y: Indices) -> Array:
    """Weights, 2 x views, under which a query's soft nearest neighbour is likely of its class.

    This is the likelihood of neighbourhood components analysis (Goldberger et al., 2004).
    """
    kinds, K, queries, _ = distances.shape
    flat = distances.reshape(kinds * K, -1)
    own = np.arange(queries)
    same = y[own, None] == y
    first = np.log(np.outer(FIRST_WEIGHTS, np.full(K, 1 / K)))

    def cost(position: Array) -> tuple[float, Array]:
        logs = position.reshape(kinds, K)
        weights = np.exp(position)
        mixed = (weights @ flat).reshape(same.shape)
        mixed[own, own] = np.inf
        probabilities = np.exp(np.maximum(mixed.min(axis=1, keepdims=True) - mixed, LEAST_EXPONENT))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        right = np.vecdot(probabilities, same)[:, None]
        gradient = weights * (flat @ (probabilities * (same - right) / (right + OUTLIER)).ravel())
        apart, moved = logs - logs.mean(axis=1, keepdims=True), logs - first
        prior = SPREAD_PRECISION * np.vdot(apart, apart) + FIRST_PRECISION * np.vdot(moved, moved)
        prior_gradient = SPREAD_PRECISION * apart + FIRST_PRECISION * moved
        return float(prior / 2 - np.log(right + OUTLIER).sum()), gradient + prior_gradient.ravel()

    options = {"maxiter": 25, "ftol": 1e-3}  # a weight matters only to a few percent
    found = optimize.minimize(cost, first.ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.exp(found.x).reshape(kinds, K)


def _class_codes(y: Indices, rng: np.random.Generator) -> Array:
    """The corners of a regular simplex, one per class, randomly projected if they are very many."""
    draws = rng.standard_normal((int(y.max()) + 1, code_length(y)))
    corners = np.linalg.qr(draws - draws.mean(axis=0))[0] * np.sqrt(y.max() / code_length(y))
    codes = corners[y]
    return codes - codes.mean(axis=0)


def _squared_distances(points: Array, queries: int) -> Array:
    lengths = np.vecdot(points, points)
    return lengths[:queries, None] + lengths - 2 * points[:queries] @ points.T


def _with_columns(factor: Array, view: Array, d: int) -> Array:
    """Pad with zeros, or keep the d directions in which the mapped samples spread most."""
    if factor.shape[1] > d:
        points = view @ factor
        factor = factor @ principal_axes(points - points.mean(axis=0), d)
    return np.pad(factor, ((0, 0), (0, d - factor.shape[1])))

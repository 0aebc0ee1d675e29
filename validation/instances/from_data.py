"""The two convex problems, posed on a labelled data set."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cvxmetric.datasets import Dataset
from cvxmetric.estimators.inputs import dense
from cvxmetric.estimators.missing import ViewImputer, absent_rows
from cvxmetric.estimators.pairs import MOST_DOUBLETS, MOST_PAIRS, random_pairs
from cvxmetric.estimators.preparation import fitted_scalings
from cvxmetric.estimators.scaling import ViewScaling
from cvxmetric.formulations.checks import LARGEST_SIDE, Array, as_count, as_number
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.operators.principal_axes import principal_axes

SVD_SIDE = 500  # beyond this, a full SVD takes seconds
MOST_ENTRIES = 300_000_000  # of the projected views together


def step_from_data(
    data: Dataset, d: int, n_pairs: int, seed: int = 0, **settings: float
) -> MetricStep:
    """HM3L's first M-step: d principal components per view and random pairs, half similar."""
    widest = min(LARGEST_SIDE, MOST_ENTRIES // (len(data.y) * len(data.views)))
    d = _at_most(widest, d, "d")
    count = _at_most(MOST_PAIRS, n_pairs, "pairs")
    pairs, labels = random_pairs(data.y, count, np.random.default_rng(seed))
    views = [_principal_components(view, d) for view in scaled_views(data)]
    return MetricStep(views, pairs, labels, **settings)


def lasso_from_data(data: Dataset, n_doublets: int, lam_ratio: float, seed: int = 0) -> GroupLasso:
    """MT-SRML on random doublets, with z = -1 for the same class and lam = lam_ratio lam_max."""
    lam_ratio = as_number(lam_ratio, "lam_ratio")
    count = _at_most(MOST_DOUBLETS, n_doublets, "doublets")
    pairs, labels = random_pairs(data.y, count, np.random.default_rng(seed))
    problem = GroupLasso.from_doublets(scaled_views(data), pairs, -labels, 1.0)
    return problem.at(lam_ratio * problem.lam_max)


def completed(data: Dataset) -> Dataset:
    """With each missing view predicted from the sample's others, as the estimators do."""
    if not any(absent_rows(view).any() for view in data.views):
        return data
    scalings = fitted_scalings(data.views, [True] * len(data.views), data.view_names)
    return replace(data, views=ViewImputer.fit(data.views, scalings).completed(data.views))


def scaled_views(data: Dataset) -> list[Array]:
    return [ViewScaling.fit(view).apply(view) for view in map(dense, data.views)]


def _at_most(limit: int, value: int, name: str) -> int:
    if (count := as_count(value, name)) > limit:
        raise ValueError(f"{name} = {count:,} is past the limit of {limit:,}")
    return count


def _principal_components(centred: Array, d: int) -> Array:
    """Zero-padded to d columns, then scaled to a mean squared distance of 1."""
    components = centred @ principal_axes(centred, d, by_svd=min(centred.shape) <= SVD_SIDE)
    padded = np.pad(components, ((0, 0), (0, d - components.shape[1])))
    return padded / np.sqrt(2 * padded.var(axis=0).sum() or 1.0)

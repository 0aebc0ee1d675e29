"""Small seeded instances, made awkward on purpose."""

from __future__ import annotations

import math

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep


def hostile_step(seed: int) -> MetricStep:
    """An M-step with awkward data, C from 1e-6 to 1e6 or infinite, and extreme thresholds."""
    rng = np.random.default_rng([seed, 0])
    d = int(rng.choice([1, 2, 3, 5, 8]))
    views, pairs, labels = _awkward_data(rng, [d] * rng.integers(1, 4), [1, 2, 5, 20, 80, 400])
    C = math.inf if rng.random() < 0.25 else 10 ** rng.uniform(-6, 6)
    mu, beta = [(0.5, 1.5), (0.5, 1.5), (0.0, 1.0), (1.0, 1.0), (2.0, 1.0), (1e-3, 1e3)][
        rng.integers(6)
    ]
    return MetricStep(views, pairs, labels, mu, beta, C, rng.choice([0, 0.1, 0.5, 0.5, 0.9, 1]))


def hostile_lasso(seed: int) -> GroupLasso:
    """A group lasso with awkward data and lam from 1e-6 to 10 times lam_max."""
    rng = np.random.default_rng([seed, 1])
    widths = rng.choice([1, 2, 3, 5, 12], size=rng.integers(1, 4)).tolist()
    views, pairs, labels = _awkward_data(rng, widths, [1, 2, 5, 20, 60])
    z = -labels if rng.random() < 0.7 else (1 - labels) / 2
    problem = GroupLasso.from_doublets(views, pairs, z, 1.0)
    return problem.at(10 ** rng.uniform(-6, 1) * (problem.lam_max or 1.0))


def _awkward_data(
    rng: np.random.Generator, widths: list[int], pair_counts: list[int]
) -> tuple[list[Array], Indices, Array]:
    n = int(rng.choice([2, 6, 30, 60]))
    classes = rng.integers(3, size=n)
    separation = rng.choice([0.0, 2.0, 20.0])
    views = [
        _spoiled(rng, separation * rng.normal(size=(3, w))[classes] + rng.normal(size=(n, w)))
        for w in widths
    ]
    if rng.random() < 0.25:  # duplicate rows, whatever their class
        copies = rng.integers(n // 2, size=n)
        views = [view[copies] for view in views]
    scaling = rng.choice(["none", "all", "each view"], p=[0.3, 0.5, 0.2])
    exponents = rng.uniform(-6, 6, size=len(views) if scaling == "each view" else 1)
    scales = np.resize(10**exponents if scaling != "none" else 1.0, len(views))

    first = rng.integers(n, size=rng.choice(pair_counts))
    pairs = np.column_stack([first, (first + rng.integers(1, n, size=len(first))) % n])
    labels = np.where(classes[pairs[:, 0]] == classes[pairs[:, 1]], 1.0, -1.0)
    if rng.random() < 0.2:  # the same pairs again, with the opposite label
        again = rng.integers(len(pairs), size=1 + len(pairs) // 10)
        pairs, labels = np.r_[pairs, pairs[again]], np.r_[labels, -labels[again]]
    return [view * scale for view, scale in zip(views, scales, strict=True)], pairs, labels


def _spoiled(rng: np.random.Generator, view: Array) -> Array:
    width = view.shape[1]
    if rng.random() < 0.2:  # rank-deficient
        rank = max(width // 2, 1)
        view = view[:, :rank] @ rng.normal(size=(rank, width))
    if rng.random() < 0.2:
        view[:, rng.integers(width)] = 0
    if rng.random() < 0.15:  # columns in different units
        view = view * 10 ** rng.uniform(-2, 2, size=width)
    return view

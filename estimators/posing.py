"""A method's problem on a small part of the data, posed but not solved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cvxmetric.estimators.inputs import Matrix, class_numbers, generator
from cvxmetric.estimators.methods import method_class
from cvxmetric.formulations.problem import Problem

# At these sizes a conic reference takes about a second on any of the methods.
CLASSES, ROWS_PER_CLASS = 4, 10
FEATURES_PER_VIEW, JOINT_FEATURES, PAIRS = 4, 10, 100


def small_problem(method: str, views: Sequence[Matrix], y: Any, seed: int = 0) -> Problem:
    """The problem that the method's `fit` poses, at a size that suits a conic reference.

    It takes a few samples of the largest classes, and their leading principal components.
    """
    classes = class_numbers(y, views[0].shape[0])
    rng = generator(seed)
    largest = np.argsort(-np.bincount(classes), kind="stable")[:CLASSES]
    members = [rng.permutation(np.flatnonzero(classes == c))[:ROWS_PER_CLASS] for c in largest]
    members = members[:2] + [rows for rows in members[2:] if len(rows) > 1]
    rows = np.concatenate(members)

    parts = [view[rows] for view in views]
    model = method_class(method)(random_state=seed)
    width = JOINT_FEATURES if model._joint else FEATURES_PER_VIEW
    small = {"max_features": width, "n_pairs": PAIRS, "n_components": FEATURES_PER_VIEW}
    small["C"] = 1  # HM3L's default is sized for thousands of pairs
    fewest = min(len(rows) for rows in members if len(rows) > 1)
    small["n_neighbors"] = min(model.get_params()["n_neighbors"], fewest - 1)
    model.set_params(**{name: small[name] for name in small.keys() & model.get_params().keys()})
    return model._pose(model._prepare(parts, y=classes[rows])).problem

"""Seeded hostile instances for `solve_exactly`, from six families in turn."""

import math

import numpy as np
from hard_instances import hard_lasso, hard_step

import cvxmetric as cm
from cvxmetric.validation.instances.hostile import hostile_lasso, hostile_step


def degenerate_step(seed):
    rng = np.random.default_rng([seed, 20])
    hard = rng.random() < 0.3
    return cm.planted_step(
        int(rng.choice([2, 3, 5])),
        int(rng.choice([8, 20, 50])),
        views=int(rng.integers(1, 4)),
        condition=10 ** rng.uniform(0, 6),
        degeneracy=rng.choice([0.2, 0.5, 1]),
        C=math.inf if hard else None,
        seed=seed,
    ).problem


def degenerate_lasso(seed):
    rng = np.random.default_rng([seed, 21])
    return cm.planted_lasso(
        int(rng.choice([3, 8, 20])),
        views=int(rng.integers(1, 4)),
        condition=10 ** rng.uniform(0, 6),
        degeneracy=rng.choice([0.2, 0.5, 1]),
        seed=seed,
    ).problem


FAMILIES = {
    "awkward steps": hostile_step,
    "awkward lassos": hostile_lasso,
    "steps beyond float64": lambda seed: hard_step(seed)[1],
    "lassos beyond float64": lambda seed: hard_lasso(seed)[1],
    "degenerate planted steps": degenerate_step,
    "degenerate planted lassos": degenerate_lasso,
}


def hostile(number):
    """(the family's name, the problem)."""
    seed, family = divmod(number, len(FAMILIES))
    name = list(FAMILIES)[family]
    return name, FAMILIES[name](seed)

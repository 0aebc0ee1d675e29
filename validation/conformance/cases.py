"""The instances that a solver must solve."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from cvxmetric.datasets import load
from cvxmetric.estimators.methods import COMPARISON
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Problem
from cvxmetric.validation.conformance import edits
from cvxmetric.validation.instances.from_data import lasso_from_data, step_from_data
from cvxmetric.validation.instances.hostile import hostile_lasso, hostile_step
from cvxmetric.validation.instances.planted import planted_lasso, planted_step

PLANTED_STEPS: dict[str, dict[str, Any]] = {
    "small": {"d": 3, "pairs": 24, "rank": 2},
    "other thresholds, one view": {"d": 4, "pairs": 40, "views": 1, "mu": 0.8, "beta": 1.1},
    "full rank": {"d": 3, "pairs": 40, "views": 2},
    "degenerate": {"d": 4, "pairs": 40, "rank": 2, "degeneracy": 0.5},
    "ill-conditioned": {"d": 5, "pairs": 60, "condition": 10},
    "larger": {"d": 8, "pairs": 300},
}
PLANTED_HARD_STEPS: dict[str, dict[str, Any]] = {
    "eq. 3": {"d": 4, "pairs": 40, "rank": 2, "C": math.inf},
    "eq. 3, infeasible": {"d": 3, "pairs": 20, "infeasible": True},
}
PLANTED_LASSOS: dict[str, dict[str, Any]] = {
    "small": {"doublets": 12, "support": 4, "condition": 3},
    "one view": {"doublets": 20, "views": 1, "condition": 3},
    "full support": {"doublets": 16, "support": 16, "condition": 3},
    "degenerate": {"doublets": 24, "degeneracy": 0.5, "condition": 3},
    "ill-conditioned": {"doublets": 30, "condition": 30},
    "larger": {"doublets": 100, "condition": 3},
}
# The method whose `fit` poses each of the other problems, or one that it is part of.
METHODS = {f"{name}Problem": name for name in COMPARISON} | {
    "HierarchicalMetric": "HM3L",
    "LM3LStep": "LM3L",
    "WeightedGMMLProblem": "EMGMML",
}


@dataclass(frozen=True, eq=False)
class Case:
    group: str
    name: str
    problem: Problem
    dual: Array | None = None  # the planted one; otherwise our solver finds it


def step_cases(seed: int, eq3: bool, extreme: int) -> Iterator[Case]:
    for name, settings in (PLANTED_STEPS | (PLANTED_HARD_STEPS if eq3 else {})).items():
        planted = planted_step(**settings, seed=seed)
        yield Case("planted", name, planted.problem, planted.dual)
    real = _real_step(seed)
    yield Case("real", "handwritten digits", real)
    yield from _awkward_data(real)
    yield Case("hostile", "only similar pairs", edits.rebuilt(real, labels=np.abs(real.labels)))
    yield Case("hostile", "alpha = 0", edits.rebuilt(real, alpha=0.0))
    yield Case("hostile", "C so small that M = 0", real.at(real.C / 1e4))
    yield from _invariances(real, seed)
    for k in range(seed, seed + extreme):
        step = hostile_step(k)
        if eq3 or math.isfinite(step.C):
            yield Case("extreme", f"seed {k}", step)


def lasso_cases(seed: int, doublets: bool, extreme: int) -> Iterator[Case]:
    """With `doublets` every case has views and pairs; without, every case has kernels."""
    for name, settings in () if doublets else PLANTED_LASSOS.items():
        planted = planted_lasso(**settings, seed=seed)
        yield Case("planted", name, planted.problem, planted.dual)
    real = _real_lasso(seed)
    binary = GroupLasso.from_doublets(edits.arrays(real), real.pairs, real.z > 0, real.lam)
    cases = [
        Case("real", "handwritten digits", real),
        *_awkward_data(real),
        Case("hostile", "targets 0 and 1", binary),
        Case("hostile", "lam above lam_max", real.at(2 * real.lam_max)),
        *_invariances(real, seed),
        *(Case("extreme", f"seed {k}", hostile_lasso(k)) for k in range(seed, seed + extreme)),
    ]
    for case in cases:
        problem = case.problem if doublets else edits.with_kernels(case.problem)
        yield Case(case.group, case.name, problem)


def method_cases(kind: type[Problem], seed: int) -> Iterator[Case]:
    """For the problems that have no planted instances."""
    from cvxmetric.estimators.posing import small_problem

    data = load("handwritten")
    real = small_problem(METHODS[kind.__name__], data.views[:2], data.y, seed)
    if not isinstance(real, kind):
        shared = inspect.signature(kind).parameters.keys() & real.arguments().keys()
        real = kind(**{name: real.arguments()[name] for name in shared})
    yield Case("real", "handwritten digits", real)
    yield from _awkward_data(real)
    yield from _invariances(real, seed)


@lru_cache(maxsize=4)
def _real_step(seed: int) -> Any:
    step: MetricStep = step_from_data(load("handwritten"), 4, 60, seed, C=2.0, alpha=0.4)
    return edits.with_pairs(step, np.arange(edits.n_pairs(step)))


@lru_cache(maxsize=4)
def _real_lasso(seed: int) -> Any:
    lasso = lasso_from_data(load("handwritten"), 24, 0.2, seed)
    return edits.with_pairs(lasso, np.arange(edits.n_pairs(lasso)))


def _awkward_data(base: Any) -> Iterator[Case]:
    """What real data does to solvers, at ordinary scales."""
    views = edits.arrays(base)
    again = np.r_[: edits.n_pairs(base), :4]
    changes: dict[str, Callable[[], Problem]] = {
        "one feature": lambda: edits.reweighted(
            edits.with_arrays(base, [v[:, :1] for v in views]), base
        ),
        "repeated pairs": lambda: edits.with_pairs(base, again),
        "a zero column": lambda: edits.with_arrays(
            base, [np.pad(v, ((0, 0), (0, 1))) for v in views]
        ),
        "a constant view": lambda: edits.with_arrays(base, [*views, np.ones_like(views[0])]),
    }
    if (pairs := base.arguments().get("pairs")) is not None:
        name, dissimilar = ("z", 1) if isinstance(base, GroupLasso) else ("labels", -1)
        relations = base.arguments()[name]
        apart = np.flatnonzero(relations == dissimilar)[:1]
        collapsed = pairs.copy()
        collapsed[apart, 1] = collapsed[apart, 0]
        contradicted = {"pairs": pairs[again], name: np.r_[relations, -relations[:4]]}
        changes |= {
            "one pair": lambda: edits.reweighted(edits.with_pairs(base, apart), base),
            "pairs with both labels": lambda: edits.rebuilt(base, **contradicted),
            "a pair at distance zero": lambda: edits.rebuilt(base, pairs=collapsed),
        }
    for title, change in changes.items():
        with suppress(ValueError):  # no solver ever meets what the class refuses
            yield Case("hostile", title, change())


def _invariances(base: Problem, seed: int) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    yield Case("invariance", "pairs and views reordered", edits.reordered(base, rng))
    yield Case("invariance", "features rotated and shifted", edits.rotated(base, rng))
    # Only the first two problems have a weight that makes up for the units.
    group = "invariance" if isinstance(base, MetricStep | GroupLasso) else "hostile"
    for factor in (0.1, 10):
        yield Case(group, f"features times {factor:g}", edits.rescaled(base, factor))

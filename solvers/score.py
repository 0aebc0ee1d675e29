"""What a point is worth, recomputed from the problem's data."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from cvxmetric.formulations.problem import Point, Problem, flatten

ROUNDING = 1e-12  # a bound may pass an objective by this much, relatively


def relative_gap(problem: Problem, objective: float, lower_bound: float) -> float:
    """(objective - bound) / objective, and 0 where the two agree to rounding."""
    if objective == lower_bound:
        return 0.0
    unit = max(abs(objective), problem.gap_floor)
    if unit == 0:
        return math.copysign(math.inf, objective - lower_bound)
    gap = (objective - lower_bound) / unit
    return 0.0 if -ROUNDING < gap < 0 else gap


@dataclass(frozen=True, eq=False)
class Score:
    """A point moved into the domain, and what it is worth there."""

    x: Point
    objective: float
    excess: float  # the largest violation of a hard constraint, after the move
    moved: float  # the length of the move
    repair: float  # the same, relative to the point
    rounding: float = 0.0  # the exact objective is within this of `objective`

    @classmethod
    def of(cls, problem: Problem, given: Point) -> Score:
        x = problem.project(given)
        numbers = flatten(given)
        moved = float(np.linalg.norm(flatten(x) - numbers))
        repair = moved and moved / (
            max(float(np.linalg.norm(numbers)), problem.point_floor) or moved
        )
        return cls(x, float(problem.objective(x)), float(problem.violation(x)), moved, repair)

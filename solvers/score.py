"""What a point is worth, recomputed from the problem's data."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from cvxmetric.formulations.problem import ACCURACY, Point, Problem, flatten
from cvxmetric.formulations.verified.cone import Factored


def relative_gap(problem: Problem, objective: float, lower_bound: float) -> float:
    """(objective - bound) / |objective|, or over the problem's unit if its optimum may be zero."""
    if objective == lower_bound:
        return 0.0
    unit = problem.gap_unit(objective, lower_bound)
    if not 0 < unit < math.inf:
        return math.copysign(math.inf, objective - lower_bound)
    return (objective - lower_bound) / unit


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
    def of(cls, problem: Problem, given: Point, accuracy: float = ACCURACY) -> Score:
        x = problem.project(given)
        objective, excess, rounding = problem.evaluate(x, accuracy)
        moved = repair = 0.0
        if not isinstance(given, Factored) and (moved := _length(flatten(x) - flatten(given))):
            repair = moved / (max(_length(flatten(given)), problem.point_floor) or moved)
        return cls(x, objective, excess, moved, repair, rounding)

    @property
    def ceiling(self) -> float:
        """What the exact objective cannot exceed."""
        return math.inf if math.isnan(self.objective) else self.objective + self.rounding


def _length(numbers: np.ndarray) -> float:
    """SciPy's norm, unlike NumPy's, does not overflow."""
    return float(linalg.norm(numbers, check_finite=False)) if numbers.size else 0.0

"""Whether `to_cvxpy` declares the problem that `objective` and `violation` describe.

A backend's point is inexact, and a large weight can magnify that without limit. So no margin tells
a wrong declaration from a right one. But inexactness does not repeat, and a wrong declaration
does: a discrepancy counts only if a second backend, run for the purpose, finds it again.
"""

from __future__ import annotations

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.judge import Score
from cvxmetric.solvers.reference import Reference
from cvxmetric.solvers.solver import Request, SolverError

if TYPE_CHECKING:
    import cvxpy as cp

SUSPICIOUS = 10  # times the tolerance: a right declaration's discrepancy is seldom more
FINEST = 1e-7  # of that tolerance, since SCS could not confirm a smaller discrepancy
AGREEMENT = 0.02  # of a discrepancy, within which the second backend must find it again
RESOLUTION = 1e-5  # of a discrepancy, to solve for: SCS's error can be 1,000 times its tolerance


@dataclass(frozen=True)
class Reading:
    """A backend's last point, in the units of the rescaled problem."""

    declared: float  # CVXPY's own value of it
    objective: float
    violation: float  # relative
    unit: float


class Recorder:
    """As a reference's `declare`, it keeps the declaration, which holds the backend's answer."""

    def __init__(self) -> None:
        self.kept: tuple[Problem, cp.Problem] | None = None

    def __call__(self, problem: Problem) -> cp.Problem:
        self.kept = problem, problem.to_cvxpy()
        return self.kept[1]

    @np.errstate(all="ignore")
    def read(self) -> Reading | None:
        """None unless the backend believes that it solved the declaration, which is let go."""
        kept, self.kept = self.kept, None
        if kept is None or kept[1].status not in ("optimal", "optimal_inaccurate"):
            return None
        problem, solved = kept
        try:
            score = Score.of(problem, problem.from_cvxpy(solved)[0])
        except ValueError:
            return None
        value = float(solved.value) * (-1 if solved.objective.NAME == "maximize" else 1)
        unit = max(abs(value), abs(score.objective), problem.gap_floor) or 1.0
        violation = score.relative_violation
        reading = Reading(value, score.objective, violation, unit)
        return reading if math.isfinite(value - score.objective) else None


def declaration_fault(
    problem: Problem, backend: str, first: Reading, gap: float, tol: float, seconds: float
) -> str:
    """What is wrong with the declaration, if anything. `gap` is that of the backend's point."""
    mismatch = first.declared - first.objective
    noise = SUSPICIOUS * max(tol, FINEST)
    sizes = abs(mismatch) / first.unit, first.violation, abs(gap)
    if not (doubts := [min(size, 1.0) for size in sizes if size > noise]):
        return ""
    other = "scs" if backend == "clarabel" else "clarabel"
    second = _second_reading(problem, other, RESOLUTION * min(doubts), seconds)
    if second is None:
        return ""
    name, both = type(problem).__name__, f"{backend} and {other}"
    again = second.declared - second.objective
    if sizes[0] > noise and abs(again - mismatch) <= AGREEMENT * abs(mismatch):
        return (
            f"the declaration of {name} is wrong: at the point that {both} find, to_cvxpy has the "
            f"value {first.declared:.9g}, and objective {first.objective:.9g}"
        )
    if sizes[1] > noise and abs(second.violation - first.violation) <= AGREEMENT * first.violation:
        return (
            f"the declaration of {name} lacks a constraint: the point that {both} find for "
            f"to_cvxpy has the relative violation {first.violation:.2g}"
        )
    values = first.declared, first.objective, second.declared, second.objective
    if sizes[2] > noise and np.ptp(values) <= AGREEMENT * min(sizes[2], 1.0) * first.unit:
        return (
            f"{both} agree on the optimum of to_cvxpy, yet its gap is {gap:.2g}: the declaration "
            f"of {name} has other constraints than the problem, or its bound is weak"
        )
    return ""


@np.errstate(all="ignore")
def _second_reading(problem: Problem, backend: str, tol: float, seconds: float) -> Reading | None:
    recorder = Recorder()
    request = Request(tol, deadline=time.perf_counter() + seconds)
    with suppress(SolverError):
        next(Reference(backend, declare=recorder).iterates(problem, request))
    return recorder.read()
